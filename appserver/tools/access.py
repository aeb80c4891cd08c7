"""What a sandbox policy lets be read and written. The sandbox and our own file tools go by the same answers."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePath

from appserver.config.git import git_folder
from appserver.config.permissions import PROTECTED, Permissions

Rules = dict[str, str]  # Real paths, each with "write", "read" or "deny". The innermost that holds a path decides.


def access_rules(permissions: Permissions, cwd: str) -> Rules:
    """Outermost first."""
    named = {root: os.path.realpath(root) for root in permissions.writable_roots(cwd)}
    widest = dict.fromkeys(named.values(), "write")
    # A link in a writable place may have been put there by a command, to point the next one's root anywhere.
    roots = [real for root, real in named.items() if root in (cwd, real) or not writable_link(widest, root)]
    rules = dict.fromkeys(roots, "write")
    rules |= {os.path.realpath(path): how for path, how in permissions.paths if how != "write"}
    protected = {path: "read" for root in roots for path in _protected(root) if access(rules, path) == "write"}
    return dict(sorted((protected | rules).items(), key=lambda rule: PurePath(rule[0]).parts))


def access(rules: Rules, real_path: str) -> str:
    while real_path not in rules and real_path != (parent := os.path.dirname(real_path)):
        real_path = parent
    return rules.get(real_path, "read")


def readable(permissions: Permissions, cwd: str, path: str) -> bool:
    return not permissions.paths or access(access_rules(permissions, cwd), os.path.realpath(path)) != "deny"


def writable_link(rules: Rules, path: str) -> str | None:
    """A symbolic link on the way to the path that a command could replace."""
    links = (str(step) for step in (Path(path), *Path(path).parents) if os.path.islink(step))
    return next((link for link in links if access(rules, os.path.realpath(os.path.dirname(link))) == "write"), None)


def _protected(root: str) -> Iterator[str]:
    for path in (os.path.join(root, name) for name in PROTECTED):
        yield from (path, os.path.realpath(path))
    yield os.path.realpath(git_folder(Path(root)))
