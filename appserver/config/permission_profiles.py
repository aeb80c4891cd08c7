"""Permissions from named profiles, and which permissions the configuration chooses."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from appserver.config.layers import SESSION, Config, ConfigError, expand
from appserver.config.permissions import (
    BUILT_IN,
    SYSTEM_FOLDERS,
    Permissions,
    WorkspaceRoots,
    from_mode,
    from_paths,
    keeping_limits,
    tmpdir,
)
from appserver.config.schema.keys_and_defaults import ProfileConfig
from appserver.support.jsons import Json

# These set up the reference's filtering proxy. We have none, and they limit nothing by themselves.
PROXY_KEYS = (
    "proxy_url", "socks_url", "enable_socks5", "enable_socks5_udp", "allow_upstream_proxy",
    "dangerously_allow_non_loopback_proxy", "transparent_tcp",
)  # fmt: skip
# These limit an open network, which takes such a proxy. Each has the values with which it limits nothing.
NETWORK_LIMITS: dict[str, tuple[object, ...]] = {
    "mode": ("full",),
    "domains": ({}, {"*": "allow"}),
    "unix_sockets": ({},),
    "allow_local_binding": (True,),
    "dangerously_allow_all_unix_sockets": (True,),
    "mitm": ({},),
}
_ACCESS = {"write": "write", "read": "read", "deny": "deny", "none": "deny"}


def configured(config: Config, cwd: str | None = None, roots: WorkspaceRoots = None) -> Permissions:
    """The strongest layer that chooses decides, and within a layer a profile beats a mode."""
    requested = expand((config.overrides or {}).items())
    for layer in reversed(config.active_layers):
        table = layer.table
        # A request shares its layer with the server's flags, so its mode has to beat a profile that a flag names.
        overruled = "sandbox_mode" in requested and "default_permissions" not in requested and layer.path == SESSION
        if "default_permissions" in table and not overruled:
            return from_profile(table["default_permissions"], config, cwd or str(config.cwd), roots)
        if "sandbox_mode" in table:
            return replace(from_mode(table["sandbox_mode"], config), workspace_roots=roots)
    return replace(from_mode("workspace-write" if config.trust else "read-only", config), workspace_roots=roots)


def from_profile(name: str, config: Config, cwd: str, roots: WorkspaceRoots = None) -> Permissions:
    base, chain = _ancestry(name, config)
    built_in = replace(from_mode(BUILT_IN[base or ":read-only"]), workspace_roots=roots)
    try:
        permissions = _extended(built_in, chain, cwd, open_ended=base is None) if chain else built_in
    except ValueError as error:
        raise ConfigError(f"permission profile `{name}` cannot enforce {error}") from None
    return replace(permissions, profile={"id": name, "extends": chain[-1].extends if chain else None})


def with_limits(chosen: Permissions, before: Permissions | None, config: Config, cwd: str) -> Permissions:
    """A mode or a policy cannot hide a path, so it keeps what the last sandbox hid, or else the configured profile."""
    if chosen.profile or not chosen.sandboxed:
        return chosen
    if not (before and before.sandboxed):
        before = _default_files(config, cwd, chosen.workspace_roots)
    return keeping_limits(before, chosen, cwd) if before else chosen


def _default_files(config: Config, cwd: str, roots: WorkspaceRoots) -> Permissions | None:
    """What the configured profile says of files. The network is for the mode to decide."""
    name = config.values.default_permissions
    if name is None or name in BUILT_IN:
        return None
    profiles = {key: profile.model_copy(update={"network": {}}) for key, profile in config.values.permissions.items()}
    values = config.values.model_copy(update={"permissions": profiles})
    return from_profile(name, replace(config, values=values), cwd, roots)


def _ancestry(name: str, config: Config) -> tuple[str | None, list[ProfileConfig]]:
    """The built-in profile at the bottom, if there is one, and the custom ones from there up."""
    chain: dict[str, ProfileConfig] = {}
    current: str | None = name
    while current is not None and current not in BUILT_IN:
        if current in chain:
            raise ConfigError(f"permission profile `{current}` extends itself")
        if current not in config.values.permissions:
            raise ConfigError(f"permission profile `{current}` is not defined")
        chain[current] = config.values.permissions[current]
        current = chain[current].extends or None
    return current, list(reversed(chain.values()))


def _extended(base: Permissions, chain: list[ProfileConfig], cwd: str, open_ended: bool) -> Permissions:
    """Raises ValueError, which names what cannot be enforced."""
    if credential := next((key for profile in chain for key in profile.credentials), None):
        raise ValueError(f"`credentials.{credential}`: the table takes no members; remove it")
    network = {key: value for profile in chain for key, value in profile.network.items()}
    if not base.sandboxed:
        _check_unsandboxed(chain, network)
        return base
    workspace = base.workspace(cwd)
    listed = {root: enabled for profile in chain for root, enabled in profile.workspace_roots.items()}
    roots = [*workspace, *(_absolute(root, cwd) for root, enabled in listed.items() if enabled)]
    writes = base.policy["type"] == "workspaceWrite"
    paths = dict.fromkeys(roots if writes else (), "write")
    if open_ended and any(":minimal" in profile.filesystem for profile in chain):
        paths["/"] = "deny"  # It lists what may be read. An entry for `:root` replaces this one.
    globs = []
    depth = None
    for profile in chain:
        depth = profile.filesystem.get("glob_scan_max_depth", depth)
        for path, access, is_glob in _entries(profile.filesystem, cwd, roots):
            if is_glob:
                globs.append(path)
            else:
                paths[path] = access
    if depth is not None and not (isinstance(depth, int) and depth > 0):
        raise ValueError("`glob_scan_max_depth`: give a whole number from 1 up")
    permissions = from_paths(paths, workspace, _opens_network(network), writes, writes)
    denied = tuple(dict.fromkeys(globs))
    return replace(permissions, denied_globs=denied, scan_depth=depth, workspace_roots=base.workspace_roots)


def _check_unsandboxed(chain: list[ProfileConfig], network: Json) -> None:
    limits = [key for profile in chain for key in profile.filesystem if key != "glob_scan_max_depth"]
    if not _opens_network({"enabled": True} | network):
        limits.append("network.enabled")
    if limits:
        raise ValueError(f"`{limits[0]}` without a sandbox: extend `:workspace` or `:read-only`")


def _opens_network(network: Json) -> bool:
    enabled = network.get("enabled", False)
    if not isinstance(enabled, bool):
        raise ValueError("`network.enabled`: give true or false")
    for key, value in network.items():
        if enabled and key not in ("enabled", *PROXY_KEYS) and value not in NETWORK_LIMITS.get(key, ()):
            raise ValueError(
                f"`network.{key}`: the network is either open or closed. Remove it, or set `network.enabled = false`"
            )
    return enabled


def _entries(filesystem: Json, cwd: str, roots: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    """Each path, its access and whether it is a glob. A table in place of the access holds paths below that one."""
    specials = {
        ":root": ("/",),
        ":minimal": SYSTEM_FOLDERS,
        ":workspace_roots": roots,
        ":project_roots": roots,
        ":slash_tmp": ("/tmp",),
        ":tmpdir": tmpdir(),
    }
    for key, value in filesystem.items():
        if key == "glob_scan_max_depth":
            continue
        if key.startswith(":") and key not in specials:
            raise ValueError(f"`{key}`: the special paths are {', '.join(specials)}")
        for below, access in value.items() if isinstance(value, dict) else [(".", value)]:
            if not (isinstance(access, str) and access in _ACCESS):
                raise ValueError(f'`{key}`: give "write", "read" or "deny"')
            if key in specials:
                yield from (_entry(folder, below, _ACCESS[access]) for folder in specials[key])
            else:
                yield _entry(cwd, os.path.join(key, below), _ACCESS[access])


def _entry(folder: str, written: str, access: str) -> tuple[str, str, bool]:
    from appserver.support import globs

    written = os.path.normpath(written)
    written = os.path.dirname(written) if os.path.basename(written) == "**" else written
    if access == "deny" and globs.is_glob(written):
        pattern = _absolute(written, globs.escape(folder))
        try:
            re.compile(globs.to_regex(pattern))
        except re.error as error:
            raise ValueError(f"`{written}`: {error.msg}") from None
        return pattern, access, True
    if "*" in written:
        raise ValueError(f'`{written}`: a glob can only "deny". Give a plain path for "{access}"')
    return _absolute(written, folder), access, False


def _absolute(written: str, folder: str) -> str:
    if "\0" in written:
        raise ValueError("a path that holds a NUL character")
    return os.path.normpath(os.path.join(folder, os.path.expanduser(written)))
