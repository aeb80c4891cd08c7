"""Sandbox policies, from modes and from named profiles."""

import os
from dataclasses import dataclass

from appserver.config.layers import Config, ConfigError
from appserver.config.schema import WorkspaceWriteConfig
from appserver.protocol.errors import RpcError
from appserver.protocol.policies import ActivePermissionProfile, SandboxMode, SandboxPolicy

BUILT_IN: dict[str, SandboxMode] = {
    ":read-only": "read-only",
    ":workspace": "workspace-write",
    ":danger-full-access": "danger-full-access",
}
PROTECTED = (".git", ".codex", ".agents", ".aws")  # Read-only directly under a writable root.


@dataclass(frozen=True)
class Permissions:
    policy: SandboxPolicy
    profile: ActivePermissionProfile | None = None
    # What a custom profile adds to the policy: each path, and "write", "read" or "deny".
    paths: tuple[tuple[str, str], ...] = ()

    @property
    def fenced(self) -> bool:
        return self.policy["type"] in ("readOnly", "workspaceWrite")

    @property
    def network(self) -> bool:
        return not self.fenced or self.policy.get("networkAccess") is True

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
            "writableRoots": [_absolute(root, config) for root in table.writable_roots if config],
            "networkAccess": table.network_access,
            "excludeTmpdirEnvVar": table.exclude_tmpdir_env_var,
            "excludeSlashTmp": table.exclude_slash_tmp,
        }
    )


def from_profile(name: str, config: Config, seen: tuple[str, ...] = ()) -> Permissions:
    if name in BUILT_IN:
        return Permissions(from_mode(BUILT_IN[name]).policy, {"id": name, "extends": None})
    if name in seen or not (profile := config.values.permissions.get(name)):
        raise ConfigError(f"permission profile `{name}` {'extends itself' if name in seen else 'is not defined'}")
    base = from_profile(profile.extends or ":read-only", config, (*seen, name))
    paths = dict(base.paths)
    for path, access in profile.filesystem.items():
        if path in (":root", ":minimal") and access == "read":
            continue  # Everything is readable to begin with.
        if access not in ("write", "read", "deny", "none") or path.startswith(":") or "*" in path or not base.fenced:
            raise ConfigError(
                f"permission profile `{name}` cannot enforce `{path}`: "
                'give a plain path and "write", "read" or "deny", in a profile that has a sandbox'
            )
        paths[_absolute(path, config)] = "deny" if access == "none" else access
    policy = base.policy
    if "enabled" in profile.network and (policy["type"] == "readOnly" or policy["type"] == "workspaceWrite"):
        policy["networkAccess"] = profile.network["enabled"] is True
    if policy["type"] == "workspaceWrite":
        policy["writableRoots"] += [path for path, access in paths.items() if access == "write"]
        paths = {path: access for path, access in paths.items() if access != "write"}
    return Permissions(policy, {"id": name, "extends": profile.extends}, tuple(paths.items()))


def configured(config: Config) -> Permissions:
    """The strongest layer that chooses decides, and within a layer a profile beats a mode."""
    for layer in reversed(config.active_layers):
        if "default_permissions" in layer.table:
            return from_profile(layer.table["default_permissions"], config)
        if "sandbox_mode" in layer.table:
            return from_mode(layer.table["sandbox_mode"], config)
    return from_mode("workspace-write" if config.trust else "read-only", config)


def _absolute(path: str, config: Config) -> str:
    return os.path.normpath(config.cwd / os.path.expanduser(path))
