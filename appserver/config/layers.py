"""Finding the config layers for a folder, and loading them as one `Config`."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from appserver.config.caller import Caller
from appserver.config.git_info import main_checkout
from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.table import lookup
from appserver.config.schema.unknown_keys import find_unknown, known_keys
from appserver.config.shared_home import without_foreign_models
from appserver.config.text_files import read_prose
from appserver.config.toml_tables import (
    ConfigError,
    Layer,
    culprit,
    expand,
    merged,
    parse_flags,
    place,
    read_table,
    split_key,
    validate,
)
from appserver.support.jsons import Json
from appserver.support.mount_placeholders import is_placeholder
from appserver.support.server_resources import ServerResources
from appserver.support.text import legible

if TYPE_CHECKING:  # Few machines have any.
    from appserver.config.requirements import Requirements

# Whoever loads a config also needs these of `toml_tables.py`.
__all__ = [
    "Config", "ConfigError", "ConfigSource", "Layer", "expand", "lookup", "merged", "parse_flags", "place",
    "read_table", "split_key", "validate",
]  # fmt: skip

SYSTEM = Path("/etc/codex")
DEVICE_PROFILE = Path("/Library/Managed Preferences/com.openai.codex.plist")  # Where macOS device management writes.
SESSION = Path("/<session-flags>/config.toml")

LEADS_OUTSIDE = "it links out of the project's own files, and the project is not trusted"

# These are about the whole server, so no thread can have its own.
SERVER_ONLY = ("store", "store_lease_secs", "shutdown_drain_secs", "recover_turns")
# A repository must not be able to send the user's prompts and keys elsewhere, or to vouch for itself.
USER_ONLY = (
    "model_provider", "model_providers", "openai_base_url", "chatgpt_base_url", "notify", "otel",
    "profile", "profiles", "projects", "bypass_hook_trust", "dump_model_requests", "mcp_oauth_callback_url",
    "cli_auth_credentials_store", "undo.max_megabytes", "undo.max_days", *SERVER_ONLY,
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Config:
    """What the layers said for one folder, at the moment when they were read."""

    source: "ConfigSource"  # Whoever has this config loads it again from there.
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
    remote: bool = False  # `cwd` is on another machine, so nothing was read from it.

    @property
    def caller(self) -> Caller:
        return self.source.caller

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

    def leads_outside(self, path: str | Path) -> bool:
        """Whether a file of a project that is not trusted is a link to something that did not come with it."""
        if self.trust == "trusted":
            return False
        real, root, home = (Path(os.path.realpath(one)) for one in (path, self.folders[0], self.home))
        return is_not_of_project(real, root) or (real.is_relative_to(home) and not root.is_relative_to(home))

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
            return read_prose(Path(self.path(written, key))).strip()
        except (OSError, ValueError) as error:
            raise ConfigError(f"{culprit(self.active_layers, [key])}: `{key}`: {written}: {error}") from None


@dataclass(frozen=True)
class ConfigSource:
    """What is fixed for one connection. The files are read afresh at every load."""

    home: Path
    flags: Json = field(default_factory=dict)
    profile: str | None = None  # Lays `<profile>.config.toml` of the home over the user's config.
    ignore_user_config: bool = False
    ignore_rules: bool = False  # The user's and the project's.
    system: Path = SYSTEM
    device_profile: Path = DEVICE_PROFILE
    skill_roots: list[Path] = field(default_factory=list)  # What `skills/extraRoots/set` last said.
    caller: Caller = field(default_factory=Caller.of_this_process)
    resources: ServerResources = field(default_factory=ServerResources)  # Of the server that the caller is on.

    @property
    def user_file(self) -> Path:
        return self.home / "config.toml"

    @property
    def own_file(self) -> Path:
        """The user's second file, which the reference does not read."""
        return self.home / "appserver" / "config.toml"

    def load(
        self,
        cwd: str | None = None,
        overrides: Json | None = None,
        drafts: dict[Path, Json] | None = None,
        remote: bool = False,
    ) -> Config:
        """`drafts` stand in for the user's files, to try an edit before it is written.

        If `cwd` is `remote`, whatever this machine has at that path is not the project.
        """
        below = self._layers_below_projects(drafts or {})
        requested = expand((overrides or {}).items())
        warnings = [f"`{key}` is ignored in a thread's overrides" for key in SERVER_ONLY if key in requested]
        session = merged([self.flags, {key: value for key, value in requested.items() if key not in SERVER_ONLY}])
        above = [Layer("sessionFlags", SESSION, session)] if session else []
        if (managed := self._managed_config()).table:
            above.append(managed)
        values = validate(below + above)

        folder = Path(os.path.normpath(os.path.join(self.caller.folder, cwd or ".")))
        folders = [folder] if remote else project_folders(folder, values.project_root_markers)
        projects = [
            _project_layer(dot, trust_level(folders[:depth], values), warnings)
            for depth, dot in enumerate((path / ".codex" for path in folders), 1)
            if not remote and os.path.isdir(dot) and is_there(dot) and dot.resolve() != self.home.resolve()
        ]
        trust = _distrust(folder, values) if remote else trust_level(folders, values)
        layers = below + projects + above
        if any(layer.table for layer in projects):
            values = validate(layers)
        requirements = None
        required = self._managed_layer("requirements.toml", "requirements_toml_base64")
        if required.table or managed.table:
            from appserver.config.requirements import read_requirements, within_requirements

            requirements = read_requirements(required, managed)
            layers.append(required._replace(table=requirements.pins(values, trust)))
            values = within_requirements(requirements, layers, values, trust, warnings)
        values, remarks = without_foreign_models(values, {layer.path: layer.table for layer in layers}, self.own_file)
        return Config(
            source=self,
            home=self.home,
            cwd=folder,
            folders=folders,
            trust=trust,
            layers=layers,
            values=values,
            warnings=[legible(text) for text in warnings + remarks],
            overrides=overrides,
            ignore_rules=self.ignore_rules,
            requirements=requirements,
            skill_roots=self.skill_roots,
            remote=remote,
        )

    def server_value(self, key: str) -> Any:
        """Of a key in `SERVER_ONLY`. Few homes set one, and then the config as a whole need not be checked."""
        files = [*self._layers_below_projects({}), self._managed_config()]
        if key in self.flags or any(key in layer.table for layer in files):
            return getattr(self.load("/").values, key)
        return ConfigValues.model_fields[key].default

    def _layers_below_projects(self, drafts: dict[Path, Json]) -> list[Layer]:
        return [_file_layer("system", self.system / "config.toml"), *self._user_layers(drafts)]

    def _managed_config(self) -> Layer:
        return self._managed_layer("managed_config.toml", "config_toml_base64")

    def _managed_layer(self, name: str, preference: str) -> Layer:
        layer = _file_layer("system", self.system / name)
        if not os.path.isdir(self.device_profile.parent):
            return layer
        from appserver.config.requirements import from_device_profile

        return layer._replace(table=merged([layer.table, *from_device_profile(self.device_profile, preference)]))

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


def _file_layer(kind: Literal["system", "user"], path: Path) -> Layer:
    return Layer(kind, path, read_table(path))


def _project_layer(dot: Path, trust: str | None, warnings: list[str]) -> Layer:
    path = dot / "config.toml"
    if trust != "trusted":
        reason = f'{dot} is ignored until [projects."{dot.parent}"] has trust_level = "trusted" in your config.toml'
        if any(os.path.exists(dot / name) for name in ("config.toml", "hooks.json", "rules", "agents")):
            warnings.append(reason)
        return Layer("project", path, {}, legible(reason))
    table = read_table(path)
    for key in USER_ONLY:
        *parents, name = key.split(".")
        if isinstance(holder := lookup(table, parents), dict) and holder.pop(name, None) is not None:
            warnings.append(f"`{key}` in {path} is ignored: only your own config may set it")
    return Layer("project", path, table)


def is_not_of_project(real_path: Path, real_root: Path) -> bool:
    if not real_path.is_relative_to(real_root):
        return True
    # These come from the user, not with the project, and often hold tokens.
    return ".git" in real_path.relative_to(real_root).parts or real_path.name.split(".")[:2] == ["", "env"]


def _distrust(folder: Path, values: ConfigValues) -> str | None:
    """For a folder on another machine. The user's word against its path holds there too, but not that in favour."""
    levels = {os.path.normpath(path): entry.trust_level for path, entry in values.projects.items()}
    nearest = next(filter(None, (levels.get(str(each)) for each in (folder, *folder.parents))), None)
    return "untrusted" if nearest == "untrusted" else None


def project_folders(cwd: Path, markers: list[str]) -> list[Path]:
    """From the project's root down to cwd."""
    upwards = [cwd, *cwd.parents]
    for depth, folder in enumerate(upwards):
        if any(is_there(folder / marker) for marker in markers):
            return upwards[depth::-1]
    return [cwd]


def trust_level(folders: list[Path], values: ConfigValues) -> str | None:
    """The word on the last folder, or else on the nearest above it, or on the repository of which it is a worktree."""
    if not values.projects:
        return None
    levels = {os.path.normpath(path): entry.trust_level for path, entry in values.projects.items()}
    for folder in (*reversed(folders), main_checkout(folders[0])):
        if level := levels.get(str(folder)) or levels.get(str(folder.resolve())):
            return level
    return None


def is_there(path: Path) -> bool:
    """A folder that only holds a name's place for a running sandbox does not count."""
    return os.path.exists(path) and not is_placeholder(str(path))
