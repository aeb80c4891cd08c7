"""Roles that a sub-agent can be given: `[agents.<role>]` tables, and files in `agents` folders."""

from pathlib import Path
from typing import NamedTuple

from appserver.config.layers import Config, ConfigError, read_table
from appserver.support.jsons import Json
from appserver.support.log import log

# Instructions written for the reference ask for these. Unless they are defined, they change nothing.
PLAIN_ROLES = ("default", "explorer", "worker")


class Role(NamedTuple):
    description: str = ""
    instructions: str | None = None
    model: str | None = None
    effort: str | None = None


def find_roles(config: Config) -> dict[str, Role]:
    tables: Json = {}
    for path in (path for folder in config.layer_folders for path in sorted(folder.glob("agents/*.toml"))):
        if table := _read(path):
            tables[str(table.get("name", path.stem))] = table
    declared = config.values.agents.model_extra if config.values.agents else None
    for name, table in (declared or {}).items():
        if isinstance(table, dict):
            file = table.get("config_file")
            more = _read(Path(config.path(file, "agents", name, "config_file"))) if isinstance(file, str) else {}
            tables[name] = tables.get(name, {}) | more | table
    return {name: _role(table) for name, table in tables.items()}


def _read(path: Path) -> Json:
    try:
        return read_table(path)
    except ConfigError as error:
        log("warning", "a role cannot be read", cause=error.message)
        return {}


def _role(table: Json) -> Role:
    texts = {key: value for key, value in table.items() if isinstance(value, str)}
    keys = ("developer_instructions", "model", "model_reasoning_effort")
    return Role(texts.get("description", ""), *map(texts.get, keys))
