"""Which entries of a folder go into its snapshots."""

import os
import stat
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from appserver.snapshots.git import Git
from appserver.support.git_folders import git_folder, is_repository, repository_of
from appserver.support.ignore_rules import IgnoreFiles, Rules, below, ignored, ignores_itself

MAX_SNAPSHOT_FILE = 32 << 20
MAX_IGNORED_FILE = 1 << 20


class Inherited(NamedTuple):
    """What a folder takes over from the one that holds it."""

    rules: Rules
    repository: Path | None
    ignored: bool = False  # It is entered only for the sake of the files in it that git tracks.


class Selection(NamedTuple):
    """What is decided about the entries of one folder."""

    left_out: set[str]
    ignored: set[str]
    own: Inherited

    def inherited_by(self, name: str) -> Inherited:
        return Inherited(below(self.own.rules, name), self.own.repository, name in self.ignored)


class TrackedPaths(NamedTuple):
    """Those of one repository's index. They stay one string, which takes a third of the memory of a list."""

    listed: bytes

    def include(self, path: str) -> bool:
        """The path itself, or anything below it."""
        name = os.fsencode(path)
        return self._first_from(name) == name or self._first_from(name + b"/").startswith(name + b"/")

    def _first_from(self, name: bytes) -> bytes:
        return self._around(bisect_left(range(len(self.listed)), name, key=self._around))

    def _around(self, offset: int) -> bytes:
        return self.listed[self.listed.rfind(b"\0", 0, offset) + 1 : self.listed.find(b"\0", offset)]


class Coverage:
    """Judges the folders of one tree, and knows which files outside it the judgements rest on."""

    def __init__(self, root: str, home: str, variables: Mapping[str, str]) -> None:
        """`home` is left out if it lies in the tree."""
        self.repositories: set[Path] = set()
        self._root = root
        self._home = home
        self._ignore_files = IgnoreFiles(variables=variables)
        self._tracked: dict[Path, TrackedPaths] = {}
        self._asked_by = defaultdict[Path, set[str]](set)  # For each repository, the folders that went by its index.
        self._stamps: dict[Path, int] = {}

    def at_root(self) -> Inherited:
        self.repositories.update(filter(None, [repository := repository_of(self._root)]))
        return Inherited(self._ignore_files.above(self._root), repository)

    def outdated(self, git: Git) -> set[str] | None:
        """The folders to judge again, as git tracks other files than it did. None stands for all of them."""
        folders: set[str] = set()
        for repository, tracked in list(self._tracked.items()):
            if self._has_changed(git_folder(repository) / "index") and self._read_index(git, repository) != tracked:
                folders |= self._asked_by.pop(repository, set())
        if [path for path in self._ignore_files.consulted if self._has_changed(path)]:
            self._ignore_files.forget()
            return None
        return folders

    def select(self, git: Git, folder: str, found: Mapping[str, os.stat_result], inherited: Inherited) -> Selection:
        """`folder` is "" for the root, and otherwise ends in a slash."""
        path = f"{self._root}/{folder}"
        if ".git" in found and is_repository(path):
            inherited = Inherited([], Path(path))
            self.repositories.add(Path(path))
        own = inherited._replace(rules=self._ignore_files.inside(path, found, inherited.rules))
        for consulted in self._ignore_files.consulted - self._stamps.keys():
            self._has_changed(consulted)
        folders = {name for name, status in found.items() if stat.S_ISDIR(status.st_mode)}
        if own.ignored:
            unwanted = set(found)
        else:
            unwanted = ignored(list(folders), True, own.rules) | ignored(list(found.keys() - folders), False, own.rules)
            unwanted.update([name for name in folders - unwanted if ignores_itself(path + name)])
        tracked = self._tracked_among(git, folder, unwanted, own.repository)
        left_out = {name for name, status in found.items() if not self._can_keep(path, name, status)}
        for name in unwanted - tracked:
            if own.ignored or name in folders or found[name].st_size > MAX_IGNORED_FILE:
                left_out.add(name)
        return Selection(left_out, unwanted - (tracked - folders), own)

    def is_opaque(self, path: str) -> bool:
        """Of a repository's own folder and of our home, a snapshot says only that they are there."""
        return path.endswith("/.git") or path == self._home

    def _tracked_among(self, git: Git, folder: str, names: set[str], repository: Path | None) -> set[str]:
        if not (names and repository):
            return set()
        if repository not in self._tracked:
            self._has_changed(git_folder(repository) / "index")
            self._read_index(git, repository)
        self._asked_by[repository].add(folder)
        prefix = f"{self._root}/{folder}".removeprefix(str(repository)).lstrip("/")
        return {name for name in names if self._tracked[repository].include(prefix + name)}

    def _read_index(self, git: Git, repository: Path) -> TrackedPaths:
        theirs = git_folder(repository)
        self._tracked[repository] = TrackedPaths(git.tracked_in(theirs) if os.path.isfile(theirs / "index") else b"")
        return self._tracked[repository]

    def _has_changed(self, path: Path) -> bool:
        """Since this was last asked."""
        try:
            now = signature(os.stat(path))
        except (OSError, ValueError):
            now = 0
        earlier, self._stamps[path] = self._stamps.get(path, now), now
        return earlier != now

    def _can_keep(self, path: str, name: str, status: os.stat_result) -> bool:
        """Git refuses two kinds of name in a tree."""
        if name.lower() == ".git":
            return False
        if stat.S_ISDIR(status.st_mode):
            return path + name != self._home and os.access(path + name, os.R_OK | os.X_OK)
        if stat.S_ISLNK(status.st_mode):
            return name.lower() != ".gitmodules"
        return stat.S_ISREG(status.st_mode) and status.st_size <= MAX_SNAPSHOT_FILE


def signature(status: os.stat_result) -> int:
    """It changes when the entry does. Python hashes numbers alike in every process."""
    return hash((status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
