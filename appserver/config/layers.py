"""Finding the config layers for a folder, and merging them."""

import contextlib
import os
import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from appserver.config.projects import is_there, project_folders, trust_level
from appserver.config.schema.values import KNOWN_KEYS, ConfigValues
from appserver.protocol.base import error_path, explain
from appserver.protocol.errors import RpcError
from appserver.support.files import read_text
from appserver.support.jsons import Json

SYSTEM = Path("/etc/codex/config.toml")
SESSION = Path("/<session-flags>/config.toml")

# These are about the whole server, so no thread can have its own.
SERVER_ONLY = ("store", "store_lease_secs", "shutdown_drain_secs")
# A repository must not be able to send the user's prompts and keys elsewhere, or to vouch for itself.
USER_ONLY = (
    "model_provider", "model_providers", "openai_base_url", "chatgpt_base_url", "notify", "otel",
    "profile", "profiles", "projects", "bypass_hook_trust", *SERVER_ONLY,
)  # fmt: skip


class ConfigError(RpcError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"failed to load configuration: {cause}")
        self.cause = cause


@dataclass(frozen=True)
class Layer:
    kind: Literal["system", "user", "project", "sessionFlags"]
    path: Path
    table: Json
    disabled_reason: str | None = None


@dataclass(frozen=True)
class Config:
    home: Path
    cwd: Path
    folders: list[Path]  # From the project's root down to cwd.
    trust: str | None
    layers: list[Layer]  # Weakest first.
    values: ConfigValues
    warnings: list[str]
    overrides: Json | None  # What a request added, kept for a reload.
    ignore_rules: bool = False

    @property
    def active_layers(self) -> list[Layer]:
        return [layer for layer in self.layers if not layer.disabled_reason]

    @property
    def layer_folders(self) -> list[Path]:
        """Where rules and roles are kept, weakest first: beside the system's config, the user's and a trusted one."""
        projects = [layer.path.parent for layer in self.active_layers if layer.kind == "project"]
        return [SYSTEM.parent, self.home, *projects]

    @property
    def rule_folders(self) -> list[Path]:
        """Where the rules in force are kept. The administrator's cannot be ignored."""
        return [SYSTEM.parent] if self.ignore_rules else self.layer_folders

    @property
    def unknown_keys(self) -> list[str]:
        """Top-level keys that neither we nor the reference know, each with its place."""
        unknown = [(layer, key) for layer in self.layers for key in layer.table if key not in KNOWN_KEYS]
        return [f"{_place(layer, [key])}: unknown key `{key}`" for layer, key in unknown]

    def path(self, written: str, *keys: str) -> str:
        """A path as written under these keys, made absolute from the folder of the file that sets them."""
        layer = next((layer for layer in reversed(self.active_layers) if lookup(layer.table, keys) is not None), None)
        if "\0" in written:
            raise ConfigError(f"`{'.'.join(keys)}` holds a NUL character")
        folder = layer.path.parent if layer and layer.kind != "sessionFlags" else self.cwd
        return os.path.normpath(folder / os.path.expanduser(written))

    def file_text(self, key: str) -> str | None:
        """The contents of the file that a key names."""
        if (written := getattr(self.values, key)) is None:
            return None
        try:
            return read_text(Path(self.path(written, key))).strip()
        except OSError as error:
            raise ConfigError(f"{_culprit(self.active_layers, [key])}: `{key}`: {error}") from None


@dataclass(frozen=True)
class ConfigSource:
    """What is fixed when the server starts. The files are read afresh at every load."""

    home: Path
    flags: Json = field(default_factory=dict)
    profile: str | None = None  # Lays `<profile>.config.toml` of the home over the user's config.
    ignore_user_config: bool = False
    ignore_rules: bool = False  # The user's and the project's.

    @property
    def user_file(self) -> Path:
        return self.home / "config.toml"

    def load(self, cwd: str | None = None, overrides: Json | None = None, user: Json | None = None) -> Config:
        """`user` stands in for the user's file, to try an edit before it is written."""
        below = [Layer("system", SYSTEM, read_table(SYSTEM)), *self._user_layers(user)]
        requested = expand((overrides or {}).items())
        warnings = [f"`{key}` is ignored in a thread's overrides" for key in SERVER_ONLY if key in requested]
        session = merged([self.flags, {key: value for key, value in requested.items() if key not in SERVER_ONLY}])
        above = [Layer("sessionFlags", SESSION, session)] if session else []
        values = _validate(below + above)

        folder = Path(os.path.abspath(cwd or "."))
        folders = project_folders(folder, values.project_root_markers)
        projects = [
            _project_layer(dot, trust_level(folders[:depth], values), warnings)
            for depth, dot in enumerate((path / ".codex" for path in folders), 1)
            if os.path.isdir(dot) and is_there(dot) and dot.resolve() != self.home.resolve()
        ]
        trust = trust_level(folders, values)
        layers = below + projects + above
        if any(layer.table for layer in projects):
            values = _validate(layers)
        return Config(self.home, folder, folders, trust, layers, values, warnings, overrides, self.ignore_rules)

    def _user_layers(self, user: Json | None) -> list[Layer]:
        if self.ignore_user_config:
            layers = [Layer("user", self.user_file, {})]
        else:
            layers = [Layer("user", self.user_file, read_table(self.user_file) if user is None else user)]
            if table := read_table(own := self.home / "appserver" / "config.toml"):
                layers.append(Layer("user", own, table))
        if self.profile is not None:
            path = self.home / f"{self.profile}.config.toml"
            if "/" in self.profile or not os.path.isfile(path):
                raise ConfigError(f"unknown profile `{self.profile}`: there is no such file as {path}")
            layers.append(Layer("user", path, read_table(path)))
        return layers


def parse_flags(flags: Iterable[str]) -> Json:
    """`-c KEY=VALUE` flags as one table. A value is TOML if it parses, and otherwise a string."""
    pairs = []
    for flag in flags:
        key, equals, text = flag.partition("=")
        if not equals or not key.strip():
            raise ConfigError("an override must have the form KEY=VALUE")
        try:
            pairs.append((key.strip(), tomllib.loads(f"value = {text}")["value"]))
        except tomllib.TOMLDecodeError:
            pairs.append((key.strip(), text.strip()))
    return expand(pairs)


def split_key(key: str) -> list[str]:
    """The segments of a dotted key. A quoted segment may hold dots."""
    segments = re.findall(r'(?:^|\.)(?:"((?:[^"\\]|\\.)*)"(?=\.|$)|([^.]*))', key)
    return [re.sub(r"\\(.)", r"\1", quoted) or bare for quoted, bare in segments]


def expand(pairs: Iterable[tuple[str, object]]) -> Json:
    tables = []
    for key, value in pairs:
        for segment in reversed(split_key(key)):
            value = {segment: value}
        assert isinstance(value, dict)
        tables.append(value)
    return merged(tables)


def merged(tables: Iterable[Json]) -> Json:
    """Later tables win, key by key. Null, which only JSON can say, sets nothing."""
    result: Json = {}
    for table in tables:
        for key, value in table.items():
            if isinstance(value, dict):
                result[key] = merged([result[key], value] if isinstance(result.get(key), dict) else [value])
            elif value is not None:
                result[key] = value
    return result


def lookup(table: object, path: Sequence[str | int]) -> object:
    for step in path:
        table = table.get(step) if isinstance(table, dict) else None
    return table


def read_table(path: Path) -> Json:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ConfigError(f"{path}: not UTF-8 (at line {line}); save it as UTF-8") from None
    except (OSError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}") from None


def _project_layer(dot: Path, trust: str | None, warnings: list[str]) -> Layer:
    path = dot / "config.toml"
    if trust != "trusted":
        reason = f'{dot} is ignored until [projects."{dot.parent}"] has trust_level = "trusted" in your config.toml'
        if any(os.path.exists(dot / name) for name in ("config.toml", "hooks.json", "rules", "agents")):
            warnings.append(reason)
        return Layer("project", path, {}, reason)
    table = read_table(path)
    warnings += [f"`{key}` in {path} is ignored: only your own config may set it" for key in USER_ONLY if key in table]
    return Layer("project", path, {key: value for key, value in table.items() if key not in USER_ONLY})


def _validate(layers: list[Layer]) -> ConfigValues:
    table = merged(layer.table for layer in layers)
    try:
        return ConfigValues.model_validate(table)
    except ValidationError as error:
        keys = [step for step in error_path(error, table) if isinstance(step, str)]
        raise ConfigError(f"{_culprit(layers, keys)}: {explain(error, table)}") from None


def _culprit(layers: list[Layer], keys: list[str]) -> str:
    return _place(next((one for one in reversed(layers) if lookup(one.table, keys) is not None), layers[-1]), keys)


def _place(layer: Layer, keys: list[str]) -> str:
    """File and line of a key. tomllib keeps no positions, so this is the last mention before which it is unset."""
    if layer.kind == "sessionFlags":
        return "in an override"
    if lookup(layer.table, keys) is None or not keys or not layer.path.exists():
        return str(layer.path)
    lines = read_text(layer.path).split("\n")
    mentions = [index for index, line in enumerate(lines) if keys[-1] in line and not line.lstrip().startswith("#")]
    for index in reversed(mentions):
        with contextlib.suppress(tomllib.TOMLDecodeError):
            if lookup(tomllib.loads("\n".join(lines[:index])), keys) is None:
                return f"{layer.path}:{index + 1}"
    return str(layer.path)
