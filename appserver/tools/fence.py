"""What a sandbox policy lets be read and written. The sandbox and our own file tools go by the same answers."""

import os
from pathlib import PurePath

from appserver.config.permissions import PROTECTED, Permissions


def access_rules(permissions: Permissions, cwd: str) -> dict[str, str]:
    """Real paths with "write", "read" or "deny", outermost first. The innermost that holds a path decides."""
    roots = [os.path.realpath(root) for root in permissions.writable_roots(cwd)]
    rules = {os.path.realpath(f"{root}/{name}"): "read" for root in roots for name in PROTECTED}
    rules |= dict.fromkeys(roots, "write")
    rules |= {os.path.realpath(path): access for path, access in permissions.paths if access != "write"}
    return dict(sorted(rules.items(), key=lambda rule: PurePath(rule[0]).parts))


def writable(permissions: Permissions, cwd: str, real_path: str) -> bool:
    return not permissions.fenced or access(access_rules(permissions, cwd), real_path) == "write"


def readable(permissions: Permissions, path: str) -> bool:
    return access(access_rules(permissions, "/dev/null"), os.path.realpath(path)) != "deny"


def access(rules: dict[str, str], real_path: str) -> str:
    return next((how for root, how in reversed(rules.items()) if PurePath(real_path).is_relative_to(root)), "read")
