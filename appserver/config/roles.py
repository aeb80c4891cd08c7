"""Roles that a sub-agent can be given: `[agents.<role>]` tables, and files in the home's `agents` folder."""

from typing import NamedTuple

from appserver.config.layers import Config, ConfigError, read_table
from appserver.support.jsons import Json
from appserver.support.log import log


class Role(NamedTuple):
    description: str
    instructions: str | None
    model: str | None
    effort: str | None


def find_roles(config: Config) -> dict[str, Role]:
    tables: Json = {}
    folder = config.home / "agents"
    for path in sorted(folder.glob("*.toml")) if folder.is_dir() else ():
        try:
            table = read_table(path)
            tables[str(table.get("name", path.stem))] = table
        except ConfigError as error:
            log("warning", "a role cannot be read", cause=error.message)
    for name, table in ((config.values.agents and config.values.agents.model_extra) or {}).items():
        if isinstance(table, dict):
            tables[name] = tables.get(name, {}) | table
    return {name: _role(table) for name, table in tables.items()}


def _role(table: Json) -> Role:
    texts = {key: value for key, value in table.items() if isinstance(value, str)}
    keys = ("developer_instructions", "model", "model_reasoning_effort")
    return Role(texts.get("description", ""), *map(texts.get, keys))
