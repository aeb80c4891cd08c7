"""Finding the config layers for a folder, and merging them."""

import contextlib
import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import ValidationError

from appserver.config.projects import is_there, project_folders, trust_level
from appserver.config.reading import legible, read_utf8
from appserver.config.schema.keys import find_unknown, known_keys
from appserver.config.schema.table import lookup as lookup
from appserver.config.schema.unused import REFUSED
from appserver.config.schema.values import ConfigValues
from appserver.config.shared_home import without_foreign_models
from appserver.protocol.base import error_path, explain
from appserver.protocol.errors import RpcError
from appserver.support.files import read_text
from appserver.support.jsons import Json

if TYPE_CHECKING:  # Few machines have any.
    from appserver.config.schema.requirements import Requirements

SYSTEM = Path("/etc/codex")
SESSION = Path("/<session-flags>/config.toml")

# These are about the whole server, so no thread can have its own.
SERVER_ONLY = ("store", "store_lease_secs", "shutdown_drain_secs")
# A repository must not be able to send the user's prompts and keys elsewhere, or to vouch for itself.
USER_ONLY = (
    "model_provider", "model_providers", "openai_base_url", "chatgpt_base_url", "notify", "otel",
    "profile", "profiles", "projects", "bypass_hook_trust", "dump_model_requests", "mcp_oauth_callback_url",
    "cli_auth_credentials_store", "undo.max_megabytes", "undo.max_days", *SERVER_ONLY,
)  # fmt: skip


class ConfigError(RpcError):
    """A config that cannot be used. Its cause names the file."""

    def __init__(self, cause: str) -> None:
        cause = legible(cause)
        super().__init__(f"failed to load configuration: {cause}")
        self.cause = cause


@dataclass(frozen=True)
class Layer:
    """One config file, or the overrides."""

    kind: Literal["system", "user", "project", "sessionFlags"]
    path: Path
    table: Json
    disabled_reason: str | None = None


@dataclass(frozen=True, eq=False)
class Config:
    """What the layers said for one folder, at the moment when they were read."""

    home: Path
    cwd: Path
    folders: list[Path]  # From the project's root down to cwd.
    trust: str | None
    layers: list[Layer]  # Weakest first.
    values: ConfigValues
    warnings: list[str]
    overrides: Json | None  # What a request added, kept for a reload.
    ignore_rules: bool = False
    requirements: "Requirements | None" = None
    skill_roots: list[Path] = field(default_factory=list)  # The very list of its source, so it is always current.
    role_limits: tuple[Json, ...] = ()  # What the roles of a sub-agent and of its ancestors took away.

    @property
    def system_folder(self) -> Path:
        return self.layers[0].path.parent

    @property
    def active_layers(self) -> list[Layer]:
        return [layer for layer in self.layers if not layer.disabled_reason]

    @property
    def layer_folders(self) -> list[Path]:
        """Where rules and roles are kept, weakest first: beside the system's config, the user's and a trusted one."""
        projects = [layer.path.parent for layer in self.active_layers if layer.kind == "project"]
        return [self.system_folder, self.home, *projects]

    @property
    def rule_folders(self) -> list[Path]:
        """Where the rules in force are kept. The administrator's cannot be ignored."""
        return [self.system_folder] if self.ignore_rules else self.layer_folders

    @property
    def unknown_keys(self) -> list[str]:
        """A warning for each key that neither we nor the reference know."""
        return [
            legible(f"{place(layer, keys)}: {remark}")
            for layer in self.layers
            for keys, remark in find_unknown(layer.table, known_keys())
        ]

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
            return read_utf8(Path(self.path(written, key))).strip()
        except (OSError, ValueError) as error:
            raise ConfigError(f"{_culprit(self.active_layers, [key])}: `{key}`: {written}: {error}") from None


@dataclass(frozen=True)
class ConfigSource:
    """What is fixed when the server starts. The files are read afresh at every load."""

    home: Path
    flags: Json = field(default_factory=dict)
    profile: str | None = None  # Lays `<profile>.config.toml` of the home over the user's config.
    ignore_user_config: bool = False
    ignore_rules: bool = False  # The user's and the project's.
    system: Path = SYSTEM
    skill_roots: list[Path] = field(default_factory=list)  # What `skills/extraRoots/set` last said.

    @property
    def user_file(self) -> Path:
        return self.home / "config.toml"

    @property
    def own_file(self) -> Path:
        """The user's second file, which the reference does not read."""
        return self.home / "appserver" / "config.toml"

    def load(
        self, cwd: str | None = None, overrides: Json | None = None, drafts: dict[Path, Json] | None = None
    ) -> Config:
        """`drafts` stand in for the user's files, to try an edit before it is written."""
        below = [_file_layer("system", self.system / "config.toml"), *self._user_layers(drafts or {})]
        requested = expand((overrides or {}).items())
        warnings = [f"`{key}` is ignored in a thread's overrides" for key in SERVER_ONLY if key in requested]
        session = merged([self.flags, {key: value for key, value in requested.items() if key not in SERVER_ONLY}])
        above = [Layer("sessionFlags", SESSION, session)] if session else []
        if (managed := _file_layer("system", self.system / "managed_config.toml")).table:
            above.append(managed)
        values = validate(below + above)

        folder = Path(os.path.abspath(cwd) if cwd else server_folder())
        folders = project_folders(folder, values.project_root_markers)
        projects = [
            _project_layer(dot, trust_level(folders[:depth], values), warnings)
            for depth, dot in enumerate((path / ".codex" for path in folders), 1)
            if os.path.isdir(dot) and is_there(dot) and dot.resolve() != self.home.resolve()
        ]
        trust = trust_level(folders, values)
        layers = below + projects + above
        if any(layer.table for layer in projects):
            values = validate(layers)
        config = Config(
            self.home,
            folder,
            folders,
            trust,
            layers,
            values,
            warnings,
            overrides,
            self.ignore_rules,
            skill_roots=self.skill_roots,
        )
        required = _file_layer("system", self.system / "requirements.toml")
        if required.table or managed.table:
            config = _within_requirements(config, required, managed)
        tables = {layer.path: layer.table for layer in config.layers}
        values, remarks = without_foreign_models(config.values, tables, self.own_file)
        return replace(config, values=values, warnings=[legible(text) for text in config.warnings + remarks])

    def _user_layers(self, drafts: dict[Path, Json]) -> list[Layer]:
        if self.ignore_user_config:
            layers = [Layer("user", self.user_file, {})]
        else:
            shared, own = (
                Layer("user", path, drafts[path] if path in drafts else read_table(path))
                for path in (self.user_file, self.own_file)
            )
            layers = [shared, own] if own.table else [shared]
        if self.profile is not None:
            path = self.home / f"{self.profile}.config.toml"
            if "/" in self.profile or not os.path.isfile(path):
                raise ConfigError(f"unknown profile `{self.profile}`: there is no such file as {path}")
            layers.append(_file_layer("user", path))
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
    """Later tables win, key by key. Null, which only JSON can say, sets nothing.

    A table that says `inherit = false` replaces the earlier ones of its name.
    """
    result: Json = {}
    for table in tables:
        for key, value in table.items():
            if isinstance(value, dict):
                inherits = isinstance(result.get(key), dict) and value.get("inherit") is not False
                result[key] = merged([result[key], value] if inherits else [value])
            elif value is not None:
                result[key] = value
    return result


def read_table(path: Path) -> Json:
    try:
        return tomllib.loads(read_utf8(path))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}") from None


def server_folder() -> str:
    """The server's working folder, or the root once that has been deleted."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"


def _file_layer(kind: Literal["system", "user"], path: Path) -> Layer:
    return Layer(kind, path, read_table(path))


def _within_requirements(config: Config, required: Layer, managed: Layer) -> Config:
    """A configured value that the administrator forbids gives way to one that is allowed, with a warning."""
    from appserver.config.schema.requirements import Requirements, implied_by

    table = implied_by(managed.table) | required.table
    try:
        requirements = Requirements.model_validate(table)
    except ValidationError as error:
        raise ConfigError(f"{required.path}: {explain(error, table)}") from None
    if keys := Requirements.unenforced(table):
        raise ConfigError(f"{place(required, keys[:1])}: appserver cannot enforce `{keys[0]}`; ask your administrator")
    pins = requirements.pins(config.values, config.trust)
    layers = [*config.layers, replace(required, table=pins)]
    values = validate(layers)
    policy = values.approval_policy or ("untrusted" if config.trust == "untrusted" else "on-request")
    if (allowed := requirements.approval_policies) and policy not in allowed:
        # Not a pin, because a config cannot say "untrusted".
        values = values.model_copy(update={"approval_policy": allowed[0]})
    before = config.values
    changed = [key for key in sorted(before.model_fields_set) if getattr(before, key) != getattr(values, key)]
    warnings = [
        f"`{key}` is overruled by this machine's managed requirements"
        for key in changed
        if key not in ("features", "hooks")
    ]
    return replace(config, layers=layers, values=values, warnings=config.warnings + warnings, requirements=requirements)


def _project_layer(dot: Path, trust: str | None, warnings: list[str]) -> Layer:
    path = dot / "config.toml"
    if trust != "trusted":
        reason = f'{dot} is ignored until [projects."{dot.parent}"] has trust_level = "trusted" in your config.toml'
        if any(os.path.exists(dot / name) for name in ("config.toml", "hooks.json", "rules", "agents")):
            warnings.append(reason)
        return Layer("project", path, {}, reason)
    table = read_table(path)
    for key in USER_ONLY:
        *parents, name = key.split(".")
        if isinstance(holder := lookup(table, parents), dict) and holder.pop(name, None) is not None:
            warnings.append(f"`{key}` in {path} is ignored: only your own config may set it")
    return Layer("project", path, table)


def validate(layers: list[Layer]) -> ConfigValues:
    table = merged(layer.table for layer in layers)
    for key, remedy in REFUSED.items():
        value = lookup(table, keys := key.split("."))
        if value.get("enabled") if isinstance(value, dict) else value:
            raise ConfigError(f"{_culprit(layers, keys)}: `{key}` cannot be enforced: {remedy}")
    try:
        return ConfigValues.model_validate(table)
    except ValidationError as error:
        keys = [step for step in error_path(error, table) if isinstance(step, str)]
        raise ConfigError(f"{_culprit(layers, keys)}: {explain(error, table)}") from None


def _culprit(layers: list[Layer], keys: list[str]) -> str:
    return place(next((one for one in reversed(layers) if lookup(one.table, keys) is not None), layers[-1]), keys)


def place(layer: Layer, keys: list[str]) -> str:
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
