"""Permissions, to and from the members of a settings record in which the reference keeps them."""

import os
from dataclasses import replace

from appserver.config.permissions import SYSTEM_FOLDERS, Permissions, from_mode, from_paths, tmpdir
from appserver.config.protected_paths import PROTECTED
from appserver.rollout.format.records import MALFORMED
from appserver.support.jsons import Json

_ACCESS = {"write": "write", "read": "read", "deny": "deny", "none": "deny"}


def store_permissions(permissions: Permissions, cwd: str) -> Json:
    roots = permissions.workspace_roots
    return {
        "permission_profile": _store_profile(permissions, cwd),
        "active_permission_profile": permissions.profile,
        "runtime_workspace_roots": None if roots is None else list(roots),
        "appserver_follow_links": None if permissions.follow_links else False,
    }


def load_permissions(settings: Json) -> Permissions:
    """What is not understood may be a restriction, so it is marked as unenforceable rather than passed over."""
    stored = settings["permission_profile"]
    cwd = settings["cwd"]
    try:
        named = settings.get("runtime_workspace_roots")
        workspace = (cwd,) if named is None else tuple(map(_absolute, named))
        active = settings.get("active_permission_profile")
        return replace(
            _load_profile(stored, workspace),
            profile={"id": active["id"], "extends": active.get("extends")} if active else None,
            workspace_roots=None if workspace == (cwd,) else workspace,
            follow_links="appserver_follow_links" not in settings,
        )
    except MALFORMED as error:
        cause = str(error) if isinstance(error, ValueError) else "a damaged permission profile"
        return replace(from_mode("read-only"), unenforceable=cause)


def _store_profile(permissions: Permissions, cwd: str) -> Json:
    policy = permissions.policy
    if policy["type"] == "dangerFullAccess":
        return {"type": "disabled"}
    if policy["type"] == "externalSandbox":
        return {"type": "external", "network": policy.get("networkAccess", "restricted")}
    paths = dict(permissions.paths)
    specials = {"root": paths.pop("/", "read")}
    if policy["type"] == "workspaceWrite":
        roots = [*permissions.workspace(cwd), *policy["writableRoots"]]
        protected = {os.path.join(root, name): "read" for root in roots for name in PROTECTED}
        paths = dict.fromkeys(roots, "write") | protected | paths
        specials |= {} if policy["excludeSlashTmp"] else {"slash_tmp": "write"}
        specials |= {} if policy["excludeTmpdirEnvVar"] else {"tmpdir": "write"}
    entries = [{"path": {"type": "special", "value": {"kind": kind}}, "access": how} for kind, how in specials.items()]
    for path, how in paths.items():
        optional = {"missing_path_behavior": "skip"} if how == "read" else {}
        entries.append({"path": {"type": "path", "path": path}, "access": how, **optional})
    for glob in permissions.denied_globs:
        entries.append({"path": {"type": "glob_pattern", "pattern": glob}, "access": "deny"})
    depth = {"glob_scan_max_depth": permissions.scan_depth} if permissions.scan_depth else {}
    network = "enabled" if permissions.network else "restricted"
    return {"type": "managed", "file_system": {"type": "restricted", "entries": entries, **depth}, "network": network}


def _load_profile(stored: Json, workspace: tuple[str, ...]) -> Permissions:
    match stored:
        case {"type": "disabled"}:
            return Permissions({"type": "dangerFullAccess"})
        case {"type": "external", "network": "restricted" | "enabled"}:
            return Permissions({"type": "externalSandbox", "networkAccess": stored["network"]})
        case {"type": "managed", "file_system": {"type": "unrestricted"}}:
            return from_paths({"/": "write"}, workspace, stored["network"] == "enabled")
        case {"type": "managed", "file_system": {"type": "restricted"}}:
            return _load_entries(stored["file_system"], workspace, stored["network"] == "enabled")
    raise ValueError("an unknown kind of permission profile")


def _load_entries(file_system: Json, workspace: tuple[str, ...], network: bool) -> Permissions:
    specials = {"root": ("/",), "minimal": SYSTEM_FOLDERS, "project_roots": workspace}
    specials |= {"slash_tmp": ("/tmp",), "tmpdir": tmpdir()}
    paths = {"/": "deny"}  # Only what the entries open is readable.
    globs = []
    temporary = set()
    for entry in file_system["entries"]:
        access = _ACCESS[entry["access"]]
        match entry["path"]:
            case {"type": "path", "path": path}:
                paths[_absolute(path)] = access
            case {"type": "glob_pattern", "pattern": pattern} if access == "deny":
                globs.append(_absolute(pattern))
            case {"type": "special", "value": {"kind": "slash_tmp" | "tmpdir" as kind}} if access == "write":
                temporary.add(kind)
            case {"type": "special", "value": {"kind": kind} as value} if kind in specials:
                for folder in specials[kind]:
                    paths[_absolute(os.path.join(folder, value.get("subpath") or ""))] = access
            case unknown if access != "write":  # Leaving out a grant is safe.
                raise ValueError(f'"{access}" for {str(unknown)[:200]}')
    depth = file_system.get("glob_scan_max_depth")
    permissions = from_paths(paths, workspace, network, "slash_tmp" in temporary, "tmpdir" in temporary)
    return replace(permissions, denied_globs=tuple(globs), scan_depth=depth if isinstance(depth, int) else None)


def _absolute(path: str) -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise ValueError(f"the path {path[:200]!r}, which is not absolute")
    return os.path.normpath(path)
