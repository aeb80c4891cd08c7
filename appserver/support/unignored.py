"""The paths under a folder that git would not ignore."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from pathlib import Path

from appserver.support.files import read_text
from appserver.support.ignore_rules import IgnoreRules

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
    queue = deque([("", _inherited(Path(root).resolve()))])
    count, deadline = 0, time.monotonic() + WALK_SECONDS
    while queue and count < limit and time.monotonic() < deadline:
        checkpoint()
        folder, rules = queue.popleft()
        files, folders = _entries(path := os.path.join(root, folder))
        if ".git" in folders:  # A repository inside another has only its own rules.
            rules = _read(Path(path, ".git", "info", "exclude"))
        rules = rules + _own_rules(path, files)
        files, folders = _kept(files, False, rules), _kept(folders, True, rules)
        tree.names[folder] = files + folders
        count += len(files) + len(folders)
        for name in folders:
            tree.folders.add(folder + name)
            queue.append((f"{folder}{name}/", [each.within(name) for each in rules]))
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


def _kept(names: list[str], are_folders: bool, rules: list[IgnoreRules]) -> list[str]:
    """The innermost ignore file that speaks of a name decides."""
    if not names:
        return names
    ignored: dict[str, bool] = {}
    for each in rules:
        ignored |= each.verdicts(names, are_folders)
    ignored[".git"] = True
    return [name for name in names if not ignored.get(name) and (name.isascii() or _is_utf8(name))]


def _is_utf8(name: str) -> bool:
    """JSON cannot carry any other name, so a client could not use it."""
    return name.encode(errors="replace").decode() == name


def _inherited(root: Path) -> list[IgnoreRules]:
    """The rules from the folders between the top of the repository and the root."""
    top = next((folder for folder in (root, *root.parents) if os.path.exists(folder / ".git")), root)
    rules = _read(top / ".git" / "info" / "exclude")
    for name in root.relative_to(top).parts:
        rules += _own_rules(str(top), IGNORE_FILES)
        if not _kept([name], True, rules):
            return []  # The user asked for an ignored folder by name, and so wants what is in it.
        rules = [each.within(name) for each in rules]
        top /= name
    return rules


def _own_rules(folder: str, files: Container[str]) -> list[IgnoreRules]:
    return [rules for name in IGNORE_FILES if name in files for rules in _read(Path(folder, name))]


def _read(path: Path) -> list[IgnoreRules]:
    with contextlib.suppress(OSError):
        if path.is_file():  # Opening a pipe would wait for ever.
            return [IgnoreRules.parse(read_text(path))]
    return []
