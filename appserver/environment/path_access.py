"""What a sandbox policy lets be read and written. The sandbox and our own file tools go by the same answers."""

import contextlib
import os
import pwd
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path, PurePath

from appserver.config.home import find_home
from appserver.config.permissions import Permissions, tmpdir
from appserver.config.protected_paths import (
    CREDENTIALS,
    MAY_LINK_OUT_OF_HOME,
    OPEN_IN_CREDENTIALS,
    OPEN_IN_HOME,
    PROTECTED,
)
from appserver.support import globs
from appserver.support.git_folders import git_folder, repository_of
from appserver.support.text import normalized

Rules = dict[str, str]  # Real paths, each with "write", "read" or "deny". The innermost that holds a path decides.

IGNORES_CASE = sys.platform == "darwin"  # There, `.GIT` is another spelling of `.git`.
MAX_MATCHES = 1000  # Each is a mount, and bubblewrap takes only so many arguments.
_MAX_STEPS = 1000  # An end to links that lead in a circle.


def access_rules(permissions: Permissions, cwd: str) -> Rules:
    """Outermost first. Globs are not among them: see `glob_matches` and `readable`."""
    roots = _real_roots(permissions, cwd)
    rules = dict.fromkeys(roots if permissions.sandboxed else ["/", *roots], "write")
    for how in ("read", "deny"):
        rules |= {os.path.realpath(path): how for path in permissions.with_access(how)}
    workspace = [os.path.realpath(folder) for folder in dict.fromkeys((cwd, *permissions.workspace(cwd)))]
    if permissions.sandboxed:
        rules |= _private_rules(permissions, rules, workspace)
    folders = dict.fromkeys([*roots, *workspace, *project_above(rules, workspace[0])] if permissions.sandboxed else ())
    protected = [path for folder in folders for path in _protected(folder, roots) if access(rules, path) == "write"]
    snapshots = os.path.realpath(find_home() / "appserver" / "snapshots")
    if permissions.hides and access(rules, snapshots) != "deny":
        rules[snapshots] = "deny"  # They hold copies of the workspace's files, hidden ones included.
    elif access(rules, snapshots) == "write":
        rules[snapshots] = "read"
    return outermost_first(dict.fromkeys(protected, "read") | rules)


def remote_rules(permissions: Permissions, cwd: str, real: Callable[[str], str] = str) -> Rules:
    """For another machine, so this one's disk has no say. `real` resolves links there, if the caller knows them."""
    roots = [root for root in permissions.writable_roots(cwd) if root in (cwd, "/tmp") or root not in tmpdir()]
    # Any other root that is a link may have been made one by a command.
    rules = {real(root) if root in (cwd, "/tmp") else root: "write" for root in roots}
    rules |= {} if permissions.sandboxed else {"/": "write"}
    for how in ("read", "deny"):
        rules |= {spelling: how for path in permissions.with_access(how) for spelling in (path, real(path))}
    names = [os.path.join(folder, name) for folder in (cwd, *roots) for name in PROTECTED if permissions.sandboxed]
    protected = [spelling for path in names for spelling in (path, real(path)) if access(rules, spelling) == "write"]
    return outermost_first(dict.fromkeys(protected, "read") | rules)


def project_above(rules: Rules, real_cwd: str) -> list[str]:
    """The folders above cwd in its repository, if they are writable, as under `/tmp`. Config is read from them too."""
    if access(rules, os.path.dirname(real_cwd)) != "write" or not (top := repository_of(real_cwd)):
        return []
    return [str(folder) for folder in PurePath(real_cwd).parents if folder.is_relative_to(top)]


def private_places() -> list[str]:
    """The real paths that a sandbox hides unless it names them: the home, hooks' outputs and the credentials."""
    home = str(find_home())
    found = [home, *filter(os.path.islink, (f"{home}/{name}" for name in MAY_LINK_OUT_OF_HOME))]
    found += [path for path in _in_user_folders(CREDENTIALS) if os.access(path, os.F_OK)]
    if os.path.isdir(spilt := hook_outputs()) and not os.path.islink(spilt):  # A command could have made such a link.
        found.append(spilt)
    return list(dict.fromkeys(map(os.path.realpath, found)))


def hook_outputs() -> str:
    """Where hooks' long outputs go, in a folder for each thread."""
    return os.path.join(tempfile.gettempdir(), "hook_outputs")


def left_open() -> list[str]:
    """What stays readable in the private places, as it is spelt."""
    home = find_home()
    paths = [*(f"{home}/{name}" for name in OPEN_IN_HOME), *_in_user_folders(OPEN_IN_CREDENTIALS)]
    return [path for path in paths if os.access(path, os.F_OK)]


def outermost_first(rules: Rules) -> Rules:
    return dict(sorted(rules.items(), key=lambda rule: rule[0].split("/")))


def access(rules: Rules, real_path: str) -> str:
    # Only what closes a path is compared without case, since some volumes do tell the spellings apart.
    closed = {_folded(path): how for path, how in rules.items() if how != "write"} if IGNORES_CASE else {}
    while True:
        if how := rules.get(real_path) or (closed and closed.get(_folded(real_path))):
            return how
        if real_path == (parent := os.path.dirname(real_path)):
            return "read"
        real_path = parent


def readable(permissions: Permissions, cwd: str, path: str) -> bool:
    return read_check(permissions, cwd)(path)


def read_check(permissions: Permissions, cwd: str) -> Callable[[str], bool]:
    """`readable`, for many paths. What may not be read may not be written either."""
    if not (permissions.sandboxed or permissions.hides):
        return lambda path: True
    rules = access_rules(permissions, cwd)
    patterns = {*permissions.denied_globs, *map(globs.resolved, permissions.denied_globs)}
    denied = [re.compile(globs.to_regex(pattern, IGNORES_CASE), re.DOTALL) for pattern in patterns]

    def check(path: str) -> bool:
        if access(rules, os.path.realpath(path)) == "deny":
            return False
        return not any(regex.match(step) for regex in denied for step in steps(path))

    return check


def glob_matches(permissions: Permissions) -> list[str]:
    """The paths that the denied globs match now. It may walk a large tree. Raises OSError if there are too many."""
    found: list[str] = []
    for pattern in permissions.denied_globs:
        for path in globs.scan(globs.resolved(pattern), permissions.scan_depth, IGNORES_CASE):
            found.append(path)
            if len(found) > MAX_MATCHES:
                raise OSError(f"the sandbox cannot hide over {MAX_MATCHES} paths. Deny folders in place of {pattern}")
    return found


def steps(path: str) -> Iterator[str]:
    """Each folder, link and file that the system passes on its way to the path, by its real place."""
    here = "/"
    ahead = list(reversed(Path(path).absolute().parts))
    for _ in range(_MAX_STEPS):
        if not ahead:
            return
        step = os.path.normpath(os.path.join(here, ahead.pop()))
        yield step
        if os.path.islink(step):
            ahead += reversed(PurePath(os.readlink(step)).parts)
        else:
            here = step


def writable_link(rules: Rules, path: str) -> str | None:
    """A symbolic link on the way to the path that a command could replace."""
    links = filter(os.path.islink, steps(path))
    return next((link for link in links if access(rules, os.path.dirname(link)) == "write"), None)


def _private_rules(permissions: Permissions, rules: Rules, workspace: list[str]) -> Rules:
    """To be the workspace does not open a private place. A folder inside one, such as a worktree, is open."""
    named = {os.path.realpath(path) for path, _ in permissions.paths}
    if permissions.policy["type"] == "workspaceWrite":
        named |= {os.path.realpath(root) for root in permissions.policy.get("writableRoots", ())} & rules.keys()
    hidden = {path: "deny" for path in private_places() if path not in named and access(rules, path) != "deny"}
    inside = [path for path in (*workspace, *map(os.path.realpath, left_open())) if path not in rules]
    return {path: "read" for path in inside if access(rules | hidden, path) == "deny" != access(rules, path)} | hidden


def _in_user_folders(names: tuple[str, ...]) -> list[str]:
    """Most programs go by `$HOME`, and ssh goes by the account's own folder."""
    folders = filter(os.path.isabs, dict.fromkeys((os.path.expanduser("~"), _account_folder())))
    return [f"{folder.rstrip('/')}/{name}" for folder in folders for name in names]


@cache
def _account_folder() -> str:
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_dir
    return ""


def _real_roots(permissions: Permissions, cwd: str) -> list[str]:
    named = {root: os.path.realpath(root) for root in permissions.writable_roots(cwd)}
    widest = dict.fromkeys(named.values(), "write")
    roots = []
    for root, real in named.items():
        # A link in a writable place may have been put there by a command, to point the next one's root anywhere.
        if root in (cwd, real) or (permissions.follow_links and not writable_link(widest, root)):
            roots.append(real)
    return roots


def _protected(folder: str, roots: list[str]) -> Iterator[str]:
    for path in (os.path.join(folder, name) for name in PROTECTED):
        yield from (path, os.path.realpath(path)) if os.path.islink(path) else (path,)
    if not os.path.isfile(os.path.join(folder, ".git")):
        return
    # A worktree or a submodule keeps its state inside the main repository, and is as writable as that has been made.
    state = os.path.realpath(git_folder(Path(folder)))
    inside = tuple(f"{root}/{name}/" for root in roots if root != folder for name in ("worktrees", "modules"))
    if not any(state.startswith(place) and os.path.isfile(f"{place}../HEAD") for place in inside):
        yield state


def _folded(path: str) -> str:
    return normalized("NFD", path).casefold()
