"""Finding the roles that a sub-agent can be given: `[agents.<role>]` tables, and files under `agents` folders."""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from appserver.config.layers import Config
from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.unknown_keys import ROLE_KEYS, find_unknown, role_keys
from appserver.config.toml_tables import ConfigError, Layer, merged, place, read_table, validate
from appserver.support.jsons import Json
from appserver.support.text import legible

# Instructions written for the reference ask for these. Unless they are defined, they change nothing.
PLAIN_ROLES = ("default", "explorer", "worker")

# What a role may say. The first are choices for a new child, and the others are stored with it as its limits.
CHOICES = (
    "developer_instructions",
    "model",
    "model_reasoning_effort",
    "model_reasoning_summary",
    "personality",
    "service_tier",
)
TUNING = (
    "compact_prompt", "edit_tools", "model_auto_compact_token_limit", "model_context_window", "model_max_output_tokens",
    "model_temperature", "model_verbosity", "tool_calling", "tool_output_token_limit", "tool_set",
)  # fmt: skip
LIMITS = (
    "agents", "allow_login_shell", "approval_policy", "approvals_reviewer", "auto_review", "default_permissions",
    "features", "goals", "max_turn_requests", "max_turn_tokens", "mcp_servers", "permissions", "sandbox_mode",
    "sandbox_workspace_write", "shell_environment_policy", "skills", "tools", "web_search",
)  # fmt: skip
_SERVER_LIMITS = (
    "enabled",
    "enabled_tools",
    "disabled_tools",
    "omit_tools_from",
    "default_tools_approval_mode",
    "tools",
)


class Role(NamedTuple):
    """What a kind of sub-agent is for, and how it differs from its parent."""

    description: str = ""
    instructions: str | None = None
    model: str | None = None
    effort: str | None = None
    table: Json = {}


class Roles:
    """A config's roles, as its files were when first asked for."""

    def __init__(self, config: Config) -> None:
        self.usable: dict[str, Role] = {}
        self.broken: dict[str, str] = {}  # With the cause. None of these may start, as it would lack its limits.
        self.warnings: list[str] = []
        self._config = config
        sources: dict[str, list[Layer]] = {}
        for folder in config.layer_folders:
            sources |= self._files(folder / "agents")
        declared = config.values.agents.model_extra if config.values.agents else None
        for name, table in (declared or {}).items():
            if isinstance(table, dict):
                self._declare(name, table, sources)
        for name, layers in sources.items():
            try:
                if name not in self.broken:
                    self.usable[name] = self._role(name, layers)
            except ConfigError as error:
                self.broken[name] = error.cause
        self.warnings += [f"The role `{name}` cannot be used: {cause}" for name, cause in self.broken.items()]
        del self._config  # The cache must not keep its own key alive.

    def _files(self, folder: Path) -> dict[str, list[Layer]]:
        found: dict[str, list[Layer]] = {}
        for path in _role_files(folder, set()):
            try:
                layer = self._read(path)
            except ConfigError as error:
                self.broken[_name_in(path)] = error.cause
                continue
            name = legible(layer.table.get("name", path.stem)).strip()
            if name in found:
                self.warnings.append(f"{found[name][0].path} is left out: {path} defines the role `{name}` too")
            found[name] = [layer]
        return found

    def _declare(self, name: str, table: Json, sources: dict[str, list[Layer]]) -> None:
        owner = next(layer for layer in reversed(self._config.active_layers) if name in layer.table.get("agents", ()))
        layers = sources.setdefault(name, [])
        try:
            if (file := table.get("config_file")) is not None:
                path = Path(self._config.path(str(file), "agents", name, "config_file"))
                layers.append(self._read(path))
        except ConfigError as error:
            self.broken[name] = error.cause
        layers.append(Layer(owner.kind, owner.path, table))

    def _read(self, path: Path) -> Layer:
        if not os.path.isfile(path):
            raise ConfigError(f"{path}: there is no such file")
        layer = Layer("user", path, read_table(path))
        self.warnings += [f"{place(layer, keys)}: {remark}" for keys, remark in find_unknown(layer.table, role_keys())]
        return layer

    def _role(self, name: str, layers: list[Layer]) -> Role:
        values = validate(layers)
        table = merged(_with_absolute_paths(layer, self._config.cwd) for layer in layers)
        where = layers[0].path
        if table.get("hooks"):
            raise ConfigError(f"{where}: a role cannot have `hooks`; declare them in config.toml")
        for key in sorted(table.keys() & ConfigValues.model_fields.keys() - {*CHOICES, *TUNING, *LIMITS, *ROLE_KEYS}):
            self.warnings.append(f"`{key}` in the role `{name}` ({where}) is ignored: a role cannot set it")
        for server, own in values.mcp_servers.items():
            if own.enabled and server not in self._config.values.mcp_servers:
                self.warnings.append(
                    f"The MCP server `{server}` in the role `{name}` ({where}) is not started: "
                    "a role cannot add tools, so add it to config.toml"
                )
            # The rest may hold secrets, and limits are stored with the child.
            table["mcp_servers"][server] = {
                k: v for k, v in table["mcp_servers"][server].items() if k in _SERVER_LIMITS
            }
        table.get("shell_environment_policy", {}).pop("set", None)
        kept = {key: value for key, value in table.items() if key in (*CHOICES, *TUNING, *LIMITS)}
        description = " ".join(str(table.get("description", "")).split())
        return Role(description, values.developer_instructions, values.model, values.model_reasoning_effort, kept)


_read_already: "WeakKeyDictionary[Config, Roles]" = WeakKeyDictionary()


def roles_of(config: Config) -> Roles:
    """The files are read once for each config, so a reload takes up changes and a turn reads nothing."""
    if config not in _read_already:
        _read_already[config] = Roles(config)
    return _read_already[config]


def find_roles(config: Config) -> dict[str, Role]:
    return roles_of(config).usable


def _role_files(folder: Path, seen: set[str]) -> list[Path]:
    """Follows links, since roles are often linked in, but enters each folder once."""
    if not os.path.isdir(folder) or not os.access(folder, os.R_OK) or (real := os.path.realpath(folder)) in seen:
        return []
    seen.add(real)
    files = []
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            files += [path] if path.suffix == ".toml" and not os.path.isdir(path) else _role_files(path, seen)
    return files


def _name_in(path: Path) -> str:
    """Which role a file that cannot be parsed was meant to limit."""
    with contextlib.suppress(OSError):
        text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
        if found := re.search(r"""^[ \t]*name[ \t]*=[ \t]*["']([^"'\n]+)""", text, re.MULTILINE):
            return found[1].strip()
    return legible(path.stem)


def _with_absolute_paths(layer: Layer, cwd: Path) -> Json:
    """A relative path starts from the role's own file, of which the child's config knows nothing."""
    folder = cwd if layer.kind == "sessionFlags" else layer.path.parent

    def absolute(path: str) -> str:
        return legible(os.path.normpath(folder / os.path.expanduser(path)))

    table = merged([layer.table])
    if roots := table.get("sandbox_workspace_write", {}).get("writable_roots"):
        table["sandbox_workspace_write"]["writable_roots"] = [absolute(root) for root in roots]
    if switches := table.get("skills", {}).get("config"):
        table["skills"]["config"] = [
            one | {"path": absolute(one["path"])} if "path" in one else one for one in switches
        ]
    return table
