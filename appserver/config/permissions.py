"""What a thread's commands and file tools may touch, and the ways in which a client changes that."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from appserver.config.layers import Config
from appserver.config.protected_paths import PROTECTED
from appserver.config.schema.keys_and_defaults import WorkspaceWriteConfig
from appserver.protocol.errors import RpcError
from appserver.protocol.policies import ActivePermissionProfile, SandboxMode, SandboxPolicy

BUILT_IN: dict[str, SandboxMode] = {
    ":read-only": "read-only",
    ":workspace": "workspace-write",
    ":danger-full-access": "danger-full-access",
}
# What `:minimal` stands for: the folders without which no program starts.
SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr", "/etc") + (
    (
        *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot", "/Library", "/var/db", "/var/select"),
        *("/dev", "/Applications"),  # With Xcode, `/usr/bin/git` runs a program in its folder.
        *(f"/opt/homebrew/{name}" for name in ("bin", "lib", "opt", "Cellar")),  # The first three link into the last.
    )
    if sys.platform == "darwin"
    else ("/lib", "/lib64", "/nix/store", "/run/current-system/sw", "/run/systemd/resolve")
)

WorkspaceRoots = tuple[str, ...] | None  # None stands for the thread's cwd alone.


@dataclass(frozen=True)
class Permissions:
    """A sandbox policy, with what a profile or a role adds to it."""

    policy: SandboxPolicy
    profile: ActivePermissionProfile | None = None
    paths: tuple[tuple[str, str], ...] = ()  # Each path, and "write", "read" or "deny".
    denied_globs: tuple[str, ...] = ()
    scan_depth: int | None = None  # How deep `**` is searched before a command.
    workspace_roots: WorkspaceRoots = None
    follow_links: bool = True  # If false, a writable root that has become a symbolic link is left out.
    unenforceable: str | None = None  # A stored restriction that we do not understand. No thread opens with one.

    def __post_init__(self) -> None:
        for name in ("denied_globs", "workspace_roots"):
            if isinstance(value := getattr(self, name), list):  # As a checkpoint's JSON gives them back.
                object.__setattr__(self, name, tuple(value))

    @property
    def sandboxed(self) -> bool:
        return self.policy["type"] in ("readOnly", "workspaceWrite")

    @property
    def network(self) -> bool:
        return not self.sandboxed or self.policy.get("networkAccess") is True

    @property
    def hides(self) -> bool:
        return bool(self.denied_globs or self.with_access("deny"))

    def with_access(self, access: str) -> list[str]:
        return [path for path, given in self.paths if given == access]

    def workspace(self, cwd: str) -> tuple[str, ...]:
        return (cwd,) if self.workspace_roots is None else self.workspace_roots

    def writable_roots(self, cwd: str) -> list[str]:
        roots = self.with_access("write")
        if self.policy["type"] == "workspaceWrite":
            roots += [*self.workspace(cwd), *self.policy.get("writableRoots", ())]
            if not self.policy.get("excludeSlashTmp"):
                roots.append("/tmp")
            if not self.policy.get("excludeTmpdirEnvVar"):
                roots += tmpdir()
        return list(dict.fromkeys(roots))


def tmpdir() -> tuple[str, ...]:
    """`$TMPDIR`, if it is usable."""
    folder = os.environ.get("TMPDIR", "")  # noqa: TID251  Like `~`, it is the same for all callers of a server.
    return (folder,) if os.path.isabs(folder) else ()


def check_required(permissions: Permissions, config: Config) -> None:
    """Raises RpcError if the administrator's requirements rule these permissions out."""
    if config.requirements:
        profile = permissions.profile["id"] if permissions.profile else None
        config.requirements.check_sandbox(permissions.policy["type"], profile)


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
    plain = from_policy({"type": "workspaceWrite"})
    return with_table(plain, config, WorkspaceWriteConfig.model_fields) if config else plain


def with_table(permissions: Permissions, config: Config, keys: Mapping[str, object]) -> Permissions:
    """With these keys of `[sandbox_workspace_write]` applied. They mean nothing to any other kind of policy."""
    table = config.values.sandbox_workspace_write
    if permissions.policy["type"] != "workspaceWrite" or not table:
        return permissions
    policy = permissions.policy.copy()
    if "writable_roots" in keys:
        where = ("sandbox_workspace_write", "writable_roots")
        policy["writableRoots"] = [config.path(root, *where) for root in table.writable_roots]
    if "network_access" in keys:
        policy["networkAccess"] = table.network_access
    if "exclude_tmpdir_env_var" in keys:
        policy["excludeTmpdirEnvVar"] = table.exclude_tmpdir_env_var
    if "exclude_slash_tmp" in keys:
        policy["excludeSlashTmp"] = table.exclude_slash_tmp
    return replace(permissions, policy=policy, profile=None)


def from_paths(
    paths: Mapping[str, str], workspace: Sequence[str], network: bool, slash_tmp: bool = False, tmp_dir: bool = False
) -> Permissions:
    """The policy that comes nearest to these paths, with whatever it cannot say kept beside it."""
    paths = {path: access for path, access in paths.items() if (path, access) != ("/", "read")}  # It goes unsaid.
    writable = all(paths.get(root) == "write" for root in workspace) if workspace else slash_tmp or tmp_dir
    if not writable:
        temporary = [*(["/tmp"] if slash_tmp else ()), *(tmpdir() if tmp_dir else ())]
        paths = {**dict.fromkeys(temporary, "write"), **paths}
        return Permissions({"type": "readOnly", "networkAccess": network}, paths=tuple(paths.items()))
    roots = [path for path, access in paths.items() if access == "write"]
    implied = {os.path.join(root, name): "read" for root in roots for name in PROTECTED}
    return Permissions(
        {
            "type": "workspaceWrite",
            "writableRoots": [root for root in roots if root not in workspace],
            "networkAccess": network,
            "excludeTmpdirEnvVar": not tmp_dir,
            "excludeSlashTmp": not slash_tmp,
        },
        paths=tuple((path, access) for path, access in paths.items() if access not in ("write", implied.get(path))),
    )


def keeping_limits(before: Permissions, chosen: Permissions, cwd: str) -> Permissions:
    """`chosen` is a mode or a policy. Neither can say what is hidden or read-only, so that stays as it was before."""
    if not chosen.sandboxed:
        return chosen
    paths = {path: how for path, how in before.paths if how != "write"}
    if "deny" in paths.values():  # The workspace may lie in a hidden folder, and be readable only as a writable root.
        workspace = [root for root in before.workspace(cwd) if root in before.writable_roots(cwd)]
        paths = dict.fromkeys(workspace, "read") | paths
    opened = chosen.writable_roots(cwd)
    kept = tuple((path, how) for path, how in paths.items() if how == "deny" or path not in opened)
    return replace(chosen, paths=kept, denied_globs=before.denied_globs, scan_depth=before.scan_depth)


def lifted(permissions: Permissions, cwd: str) -> Permissions:
    """For a command that is let out of the sandbox: it may do anything but reach what is hidden."""
    hidden = permissions.with_access("deny")
    paths = dict.fromkeys(hidden, "deny")
    for path in permissions.with_access("read"):
        if any(PurePath(path).is_relative_to(folder) for folder in hidden):
            paths[path] = "read"
    paths = dict.fromkeys(permissions.writable_roots(cwd), "write") | paths
    return replace(permissions, policy={"type": "dangerFullAccess"}, profile=None, paths=tuple(paths.items()))


def carried_over(permissions: Permissions, old: Sequence[str], new: Sequence[str]) -> Permissions:
    """What is hidden or read-only inside the old folders becomes so inside the new ones too."""
    from appserver.support.globs import escape

    paths = dict(permissions.paths)
    globs = list(permissions.denied_globs)
    for before in old:
        for after in (folder for folder in new if folder not in old):
            for path, how in permissions.paths:
                if how != "write" and path.startswith(before + "/"):
                    paths.setdefault(after + path.removeprefix(before), how)
            for glob in permissions.denied_globs:
                if glob.startswith(escape(before) + "/"):
                    globs.append(escape(after) + glob.removeprefix(escape(before)))
    return replace(permissions, paths=tuple(paths.items()), denied_globs=tuple(dict.fromkeys(globs)))
