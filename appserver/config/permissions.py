"""Sandbox policies, from modes and from named profiles."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from appserver.config.layers import Config, ConfigError
from appserver.config.schema.sandbox import ProfileConfig, WorkspaceWriteConfig
from appserver.protocol.errors import RpcError
from appserver.protocol.policies import ActivePermissionProfile, SandboxMode, SandboxPolicy

BUILT_IN: dict[str, SandboxMode] = {
    ":read-only": "read-only",
    ":workspace": "workspace-write",
    ":danger-full-access": "danger-full-access",
}
PROTECTED = (".git", ".codex", ".agents", ".aws")  # Read-only directly under a writable root.
_ROOTS_KEY = ("sandbox_workspace_write", "writable_roots")
_WORKSPACE_KEYS = (":workspace_roots", ":project_roots")


@dataclass(frozen=True)
class Permissions:
    policy: SandboxPolicy
    profile: ActivePermissionProfile | None = None
    # What a custom profile adds to the policy: each path, and "write", "read" or "deny".
    paths: tuple[tuple[str, str], ...] = ()

    @property
    def sandboxed(self) -> bool:
        return self.policy["type"] in ("readOnly", "workspaceWrite")

    @property
    def network(self) -> bool:
        return not self.sandboxed or self.policy.get("networkAccess") is True

    def with_access(self, access: str) -> list[str]:
        return [path for path, given in self.paths if given == access]

    def writable_roots(self, cwd: str) -> list[str]:
        roots = self.with_access("write")
        if self.policy["type"] == "workspaceWrite":
            roots += [cwd, *self.policy.get("writableRoots", ())]
            if not self.policy.get("excludeSlashTmp"):
                roots.append("/tmp")
            if not self.policy.get("excludeTmpdirEnvVar") and os.path.isabs(tmpdir := os.environ.get("TMPDIR", "")):
                roots.append(tmpdir)
        return list(dict.fromkeys(roots))


def from_policy(policy: SandboxPolicy) -> Permissions:
    """A client's policy, with the members that it left out."""
    if policy["type"] == "workspaceWrite":
        if not all(os.path.isabs(root) and "\0" not in root for root in policy.get("writableRoots", ())):
            raise RpcError("Invalid request: `writableRoots` must be absolute paths")
        return Permissions(
            {
                "writableRoots": [],
                "networkAccess": False,
                "excludeTmpdirEnvVar": False,
                "excludeSlashTmp": False,
                **policy,
            }
        )
    if policy["type"] == "readOnly":
        return Permissions({"networkAccess": False, **policy})
    return Permissions(policy)


def from_mode(mode: SandboxMode, config: Config | None = None) -> Permissions:
    if mode != "workspace-write":
        return from_policy({"type": "readOnly"} if mode == "read-only" else {"type": "dangerFullAccess"})
    table = (config and config.values.sandbox_workspace_write) or WorkspaceWriteConfig.model_construct()
    return Permissions(
        {
            "type": "workspaceWrite",
            "writableRoots": [config.path(root, *_ROOTS_KEY) for root in table.writable_roots if config],
            "networkAccess": table.network_access,
            "excludeTmpdirEnvVar": table.exclude_tmpdir_env_var,
            "excludeSlashTmp": table.exclude_slash_tmp,
        }
    )


def from_profile(name: str, config: Config, cwd: str, seen: tuple[str, ...] = ()) -> Permissions:
    if name in BUILT_IN:
        return Permissions(from_mode(BUILT_IN[name]).policy, {"id": name, "extends": None})
    if name in seen or not (profile := config.values.permissions.get(name)):
        raise ConfigError(f"permission profile `{name}` {'extends itself' if name in seen else 'is not defined'}")
    base = from_profile(profile.extends or ":read-only", config, cwd, (*seen, name))
    paths = dict(base.paths)
    for path, access in _entries(profile):
        if access not in ("write", "read", "deny", "none") or re.search(r"^:|[*\0]", path) or not base.sandboxed:
            raise ConfigError(
                f"permission profile `{name}` cannot enforce `{path}`: "
                'give a plain path and "write", "read" or "deny", in a profile that has a sandbox'
            )
        paths[os.path.normpath(os.path.join(cwd, os.path.expanduser(path)))] = "deny" if access == "none" else access
    policy = base.policy
    if policy["type"] == "readOnly" and paths.get(cwd) == "write":
        policy = {
            "type": "workspaceWrite",
            "writableRoots": [],
            "networkAccess": base.network,
            "excludeTmpdirEnvVar": True,
            "excludeSlashTmp": True,
        }
    if "enabled" in profile.network and (policy["type"] == "readOnly" or policy["type"] == "workspaceWrite"):
        policy["networkAccess"] = profile.network["enabled"] is True
    if policy["type"] == "workspaceWrite":
        policy["writableRoots"] += [path for path, access in paths.items() if access == "write" and path != cwd]
        paths = {path: access for path, access in paths.items() if access != "write"}
    return Permissions(policy, {"id": name, "extends": profile.extends}, tuple(paths.items()))


def moved(permissions: Permissions, config: Config, cwd: str) -> Permissions:
    """The relative paths of a custom profile follow the thread to its new folder."""
    name = permissions.profile["id"] if permissions.profile else ""
    return from_profile(name, config, cwd) if name in config.values.permissions else permissions


def configured(config: Config) -> Permissions:
    """The strongest layer that chooses decides, and within a layer a profile beats a mode."""
    for layer in reversed(config.active_layers):
        if "default_permissions" in layer.table:
            return from_profile(layer.table["default_permissions"], config, str(config.cwd))
        if "sandbox_mode" in layer.table:
            return from_mode(layer.table["sandbox_mode"], config)
    return from_mode("workspace-write" if config.trust else "read-only", config)


def _entries(profile: ProfileConfig) -> Iterator[tuple[str, str]]:
    """Each path and its access. A table in place of the access holds paths below that one."""
    more_roots = [root for root, enabled in profile.workspace_roots.items() if enabled]
    if profile.extends == ":workspace":
        yield from ((root, "write") for root in more_roots)
    specials = dict.fromkeys(_WORKSPACE_KEYS, (".", *more_roots))
    specials[":slash_tmp"] = ("/tmp",)
    specials[":tmpdir"] = (tmpdir,) if os.path.isabs(tmpdir := os.environ.get("TMPDIR", "")) else ()
    for key, access in profile.filesystem.items():
        if key == "glob_scan_max_depth" or (key in (":root", ":minimal") and access == "read"):
            continue  # There are no globs to scan for, and everything is readable to begin with.
        below = access if isinstance(access, dict) else {"": access}
        for folder in specials.get(key, (key,)):
            for path, given in below.items():
                yield (os.path.join(folder, path) if path else folder).removesuffix("/**"), given
