"""What a sandbox has to enforce for one command, worked out from the permissions and the files as they are now."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

from appserver.config.permissions import PROTECTED, Permissions
from appserver.environment.access import (
    Rules,
    access,
    access_rules,
    glob_matches,
    outermost_first,
    steps,
    writable_link,
)
from appserver.support import globs


class SandboxPlan(NamedTuple):
    """Each back end turns this into its own terms. Every path in it is a real one."""

    rules: Rules
    network: bool
    denied_globs: Sequence[str] = ()  # What they match now is among the rules.
    reserved: Sequence[str] = ()  # Closed paths in writable folders. If one is missing, it must not be created.
    fixed_folders: Sequence[str] = ()  # Renaming one would take what is below it out from under its rule.
    fixed_links: Sequence[str] = ()  # Replacing one would point a closed name at something else.
    shown_links: Mapping[str, str] = {}  # Links in hidden folders that lead to what is open, each with its target.


def make_plan(permissions: Permissions, cwd: str) -> SandboxPlan:
    """With globs, it may walk a large tree. Raises OSError if something cannot be protected."""
    matches = [path for path in glob_matches(permissions) if os.path.isfile(path) or os.path.isdir(path)]
    rules = _with_hidden(access_rules(permissions, cwd), map(os.path.realpath, matches))
    folders = dict.fromkeys(map(os.path.realpath, (cwd, *permissions.workspace(cwd))))
    closed = [os.path.join(folder, name) for folder in folders for name in PROTECTED if permissions.sandboxed]
    closed += [path for path, how in permissions.paths if how != "write"]
    for path in closed:
        if not os.path.exists(path) and (link := writable_link(rules, path)):
            raise OSError(
                f"the sandbox cannot protect {path}, which is missing behind the symbolic link {link}. "
                "Create what the link leads to, or remove the link."
            )
    passed = {step for path in (*closed, *matches) for step in steps(path)}
    passed |= {str(folder) for path in rules if os.path.exists(path) for folder in PurePath(path).parents}
    links = set(filter(os.path.islink, passed))
    return SandboxPlan(
        rules,
        permissions.network,
        denied_globs=[globs.resolved(pattern) for pattern in permissions.denied_globs],
        reserved=[real for real in map(os.path.realpath, closed) if _folder_access(rules, real) == "write"],
        fixed_folders=sorted(path for path in passed - links if access(rules, path) == "write" and os.path.isdir(path)),
        fixed_links=sorted(link for link in links if _folder_access(rules, link) == "write"),
        shown_links=_shown_links(permissions, cwd, rules),
    )


def _with_hidden(rules: Rules, paths: Iterable[str]) -> Rules:
    """A glob beats any rule for a path below its match."""
    hidden = dict.fromkeys(paths, "deny")
    outside = {path: how for path, how in rules.items() if access(hidden, path) != "deny"}
    return outermost_first(outside | hidden)


def _shown_links(permissions: Permissions, cwd: str, rules: Rules) -> dict[str, str]:
    if not permissions.with_access("deny"):
        return {}
    opened = [*permissions.with_access("read"), *permissions.writable_roots(cwd)]
    links = (step for path in opened for step in steps(path) if os.path.islink(step))
    return {link: os.readlink(link) for link in links if _folder_access(rules, link) == "deny"}


def _folder_access(rules: Rules, path: str) -> str:
    return access(rules, os.path.dirname(path))
