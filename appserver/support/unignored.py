"""The paths under a folder that git would not ignore."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from appserver.support.ignore_rules import IgnoreFiles, Rules, below, ignored
from appserver.support.text import legible

MAX_PATHS = 1_000_000
WALK_SECONDS = 30
IGNORE_FILES = (".gitignore", ".ignore")  # Weakest first.


@dataclass
class FolderTree:
    """What a walk found. Paths are relative to its root."""

    names: dict[str, list[str]] = field(default_factory=dict)  # By folder, which ends in a slash unless it is the root.
    folders: set[str] = field(default_factory=set)
    whole: bool = True  # False if a limit ended the walk.


def walk(root: str, checkpoint: Callable[[], None], limit: int = MAX_PATHS) -> FolderTree:
    """Shallow folders come first, as a vast tree is cut short. `checkpoint` may raise to end the walk."""
    tree = FolderTree()
    if not os.path.isdir(root):
        return tree
    ignore_files = IgnoreFiles(IGNORE_FILES)
    queue = deque([("", ignore_files.above(os.path.realpath(root)))])
    count, deadline = 0, time.monotonic() + WALK_SECONDS
    while queue and count < limit and time.monotonic() < deadline:
        checkpoint()
        folder, rules = queue.popleft()
        files, folders = _entries(path := os.path.join(root, folder))
        rules = ignore_files.inside(path, files + folders, rules)
        files, folders = _kept(files, False, rules), _kept(folders, True, rules)
        tree.names[folder] = files + folders
        count += len(files) + len(folders)
        for name in folders:
            tree.folders.add(folder + name)
            queue.append((f"{folder}{name}/", below(rules, name)))
    tree.whole = not queue
    return tree


def _entries(path: str) -> tuple[list[str], list[str]]:
    """The names of files and of folders. A link counts as a file, so that no walk goes in circles."""
    files: list[str] = []
    folders: list[str] = []
    with contextlib.suppress(OSError), os.scandir(path) as entries:
        for entry in entries:
            (folders if entry.is_dir(follow_symlinks=False) else files).append(entry.name)
    return files, folders


def _kept(names: list[str], are_folders: bool, rules: Rules) -> list[str]:
    unwanted = ignored(names, are_folders, rules) | {".git"}
    return [name for name in names if name not in unwanted and (name.isascii() or _is_utf8(name))]


def _is_utf8(name: str) -> bool:
    """JSON cannot carry any other name, so a client could not use it."""
    return legible(name) == name
