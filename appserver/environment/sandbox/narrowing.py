"""Permissions for work done on a thread's behalf, as by a sub-agent or a review. They are never wider than its own."""

import os
from collections.abc import Callable
from dataclasses import replace

from appserver.config.layers import Config, Layer, validate
from appserver.config.permission_profiles import configured
from appserver.config.permissions import Permissions, carried_over, from_mode, from_paths, with_table
from appserver.config.protected_paths import PROTECTED
from appserver.config.thread_settings import Settings
from appserver.environment.path_access import Rules, access, access_rules, left_open, private_places, remote_rules
from appserver.support.jsons import Json

_ROLE_KEYS = ("sandbox_mode", "sandbox_workspace_write", "default_permissions", "permissions")
_NARROWEST_FIRST = ("deny", "read", "write")


def for_role(parent: Settings, config: Config, role: Json) -> Permissions:
    """What both the parent and a role's table allow. Raises RpcError for a restriction that cannot be enforced."""
    table = {key: value for key, value in role.items() if key in _ROLE_KEYS}
    own = parent.permissions
    if "sandbox_mode" in table or "default_permissions" in table:
        asked = configured(_with_role(config, table), parent.cwd, own.workspace_roots)
    elif "sandbox_workspace_write" in table:
        asked = with_table(own, _with_role(config, table), table["sandbox_workspace_write"])
    else:
        return own
    return narrowed(own, asked, parent.cwd, bool(parent.remote))


def read_only(settings: Settings) -> Permissions:
    """Reads what the thread may read, writes nowhere and has no network."""
    return narrowed(settings.permissions, from_mode("read-only"), settings.cwd, bool(settings.remote))


def within(own: Settings, limit: Settings) -> Settings:
    """For work that is under way when its thread, or its parent, is given new settings. Only restrictions reach it."""
    permissions, allowed, cwd = own.permissions, limit.permissions, own.cwd
    if limit.cwd != cwd:
        allowed = carried_over(allowed, [limit.cwd], [cwd])
    if exceeds(permissions, cwd, allowed, cwd, remote := bool(own.remote)):
        both = exceeds(allowed, cwd, permissions, cwd, remote)
        permissions = narrowed(permissions, allowed, cwd, remote) if both else allowed
    # With no sandbox, "never" lets more through than any other policy.
    looser = own.approval_policy == "untrusted" or (limit.approval_policy == "never" and not allowed.sandboxed)
    return replace(
        own,
        permissions=permissions,
        approval_policy=own.approval_policy if looser else limit.approval_policy,
        reviewer="user" if limit.reviewer == "user" else own.reviewer,
        has_environment=own.has_environment and limit.has_environment and own.remote == limit.remote,
    )


def exceeds(own: Permissions, own_cwd: str, limit: Permissions, limit_cwd: str, remote: bool = False) -> bool:
    """Whether a command may do anything under `own` that it may not under `limit`."""
    if not limit.sandboxed or (own, own_cwd) == (limit, limit_cwd):
        return False
    if not own.sandboxed or (own.network and not limit.network) or set(limit.denied_globs) - set(own.denied_globs):
        return True
    rules_of = remote_rules if remote else access_rules
    first, second = rules_of(own, own_cwd), rules_of(limit, limit_cwd)
    rank = _NARROWEST_FIRST.index
    return any(rank(access(first, path)) > rank(access(second, path)) for path in first | second)


def narrowed(parent: Permissions, asked: Permissions, cwd: str, remote: bool = False) -> Permissions:
    """What both allow. The result names no profile, since working a profile out again would undo the narrowing."""
    if not asked.sandboxed:
        return parent
    network = parent.network and asked.network and parent.policy.get("networkAccess") != "restricted"
    rules_of = remote_rules if remote else access_rules
    real: Callable[[str], str] = str if remote else os.path.realpath
    first = rules_of(parent, cwd) if parent.sandboxed else {"/": "write"}
    second = rules_of(asked, cwd)
    rules = {
        path: min(access(first, path), access(second, path), key=_NARROWEST_FIRST.index) for path in first | second
    }
    real_cwd = real(cwd)
    # What every sandbox hides goes unsaid: to name it would hide it from approved commands too.
    usual: Rules = {}
    if not remote:
        usual = dict.fromkeys(map(real, left_open()), "read") | dict.fromkeys(private_places(), "deny")
    for path in (*parent.with_access("deny"), *asked.with_access("deny")):
        usual.pop(real(path), None)
    said = [path for path, how in rules.items() if (how != usual[path] if path in usual else _matters(rules, path))]
    paths = {cwd if path == real_cwd else path: rules[path] for path in said}
    workspace = tuple(root if root == cwd else real(root) for root in parent.workspace(cwd))
    depths = [one.scan_depth for one in (parent, asked) if one.denied_globs]
    return replace(
        from_paths(paths, workspace, network),
        denied_globs=tuple(dict.fromkeys(parent.denied_globs + asked.denied_globs)),
        scan_depth=None if None in depths else max(filter(None, depths), default=None),
        workspace_roots=None if parent.workspace_roots is None else workspace,
        follow_links=False,  # The parent's commands could turn one of these roots into a link to anywhere.
    )


def _matters(rules: Rules, path: str) -> bool:
    """Whether leaving this rule out would change anything."""
    folder, name = os.path.split(path)
    if rules[path] == "write" or path == "/":
        return True
    implied = "read" if name in PROTECTED and rules.get(folder) == "write" else access(rules, folder)
    return rules[path] != implied


def _with_role(config: Config, table: Json) -> Config:
    role = Layer("sessionFlags", config.cwd, table)
    values = validate([*config.active_layers, role])
    return replace(config, layers=[*config.layers, role], values=values, overrides=None)
