"""What a sandbox has to enforce for one command, worked out from the permissions and the files as they are now."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from appserver.config.permissions import Permissions
from appserver.config.protected_paths import PROTECTED
from appserver.environment.path_access import (
    Rules,
    access,
    access_rules,
    glob_matches,
    left_open,
    outermost_first,
    project_above,
    steps,
    writable_link,
)
from appserver.support import globs
from appserver.support.mount_placeholders import first_missing


class SandboxPlan(NamedTuple):
    """Each back end turns this into its own terms. Every path in it is a real one."""

    rules: Rules
    network: bool
    denied_globs: Sequence[str] = ()  # What they match now is among the rules.
    matches: Sequence[str] = ()  # Those matches, which for a symbolic link is the link and not its target.
    profile_hides: bool = False  # More is hidden than is by default.
    blank_files: Sequence[str] = ()  # Hidden files that read as empty, since some programs stop at an unreadable one.
    reserved: Sequence[str] = ()  # Closed paths in writable folders. If one is missing, it must not be created.
    fixed_folders: Sequence[str] = ()  # Renaming one would take what is below it out from under its rule.
    fixed_links: Sequence[str] = ()  # Replacing one would point a closed name at something else.
    shown_links: Mapping[str, str] = {}  # Links in hidden folders that lead to what is open, each with its target.
    loopback: Sequence[str] = ()  # From `open_loopback`. Without one, a command with no network is on its own.


def make_plan(permissions: Permissions, cwd: str, own: Rules | None = None) -> SandboxPlan:
    """`own` opens the thread's folder. With globs, it may walk a large tree.

    Raises OSError if something cannot be protected.
    """
    matches = [path for path in glob_matches(permissions) if os.path.isfile(path) or os.path.isdir(path)]
    rules = _with_hidden(access_rules(permissions, cwd) | (own or {}), map(os.path.realpath, matches))
    denied = set(map(os.path.realpath, (*matches, *permissions.with_access("deny"))))
    real_cwd = os.path.realpath(cwd)
    folders = {real_cwd, *map(os.path.realpath, permissions.workspace(cwd)), *project_above(rules, real_cwd)}
    protected = [os.path.join(folder, name) for folder in folders for name in PROTECTED if permissions.sandboxed]
    plain = [path for path in protected if not os.path.islink(path)]  # Real already, which spares each a walk.
    closed = [path for path in protected if path not in plain]
    closed += [path for path, how in permissions.paths if how != "write"]
    for path in closed:
        if not os.path.exists(path) and (link := writable_link(rules, path)):
            raise OSError(
                f"the sandbox cannot protect {path}, which is missing behind the symbolic link {link}. "
                "Create what the link leads to, or remove the link."
            )
    reserved = [*plain]
    for real in map(os.path.realpath, closed):
        if (missing := first_missing(real)) != real and _folder_access(rules, missing) == "write":
            rules = outermost_first(rules | {missing: "read"})  # Else a command could make the folders, and the path.
        reserved.append(missing)
    passed = {step for path in (*closed, *matches) for step in steps(path)}
    links = set(filter(os.path.islink, passed))
    parents = {os.path.dirname(path) for path in (*reserved, *filter(os.path.exists, rules))}
    passed |= {folder for parent in parents for folder in _and_above(parent)}
    return SandboxPlan(
        rules,
        permissions.network,
        denied_globs=[globs.resolved(pattern) for pattern in permissions.denied_globs],
        matches=matches,
        profile_hides=permissions.hides,
        blank_files=[
            path for path, how in rules.items() if how == "deny" and path not in denied and os.path.isfile(path)
        ],
        reserved=[real for real in reserved if _folder_access(rules, real) == "write"],
        fixed_folders=sorted(path for path in passed - links if access(rules, path) == "write" and os.path.isdir(path)),
        fixed_links=sorted(link for link in links if _folder_access(rules, link) == "write"),
        shown_links=_shown_links(permissions, cwd, rules),
    )


def _with_hidden(rules: Rules, paths: Iterable[str]) -> Rules:
    """A glob beats any rule for a path below its match."""
    hidden = dict.fromkeys(paths, "deny")
    outside = {path: how for path, how in rules.items() if not hidden or access(hidden, path) != "deny"}
    return outermost_first(outside | hidden)


def _shown_links(permissions: Permissions, cwd: str, rules: Rules) -> dict[str, str]:
    opened = [*permissions.with_access("read"), *permissions.writable_roots(cwd), cwd, *left_open()]
    indirect = (path for path in set(opened) if path not in rules)  # Each rule's path is free of links.
    links = (step for path in indirect for step in steps(path) if os.path.islink(step))
    return {link: os.readlink(link) for link in links if _folder_access(rules, link) == "deny"}


def _and_above(path: str) -> Iterator[str]:
    yield path
    while path != (path := os.path.dirname(path)):
        yield path


def _folder_access(rules: Rules, path: str) -> str:
    return access(rules, os.path.dirname(path))
