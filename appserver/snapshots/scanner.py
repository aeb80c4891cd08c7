"""Finding what has changed in a folder since it was last looked at, by the sizes and times of its entries."""

import contextlib
import heapq
import itertools
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from appserver.snapshots.covered_files import Coverage, Inherited, signature
from appserver.snapshots.entries import PathEntry
from appserver.snapshots.git import Git, SnapshotError
from appserver.snapshots.provenance import Former, Trail
from appserver.support.ignore_rules import ignores_itself
from appserver.support.mount_placeholders import is_placeholder
from appserver.support.watcher import Watcher

GLANCE = 256  # How many entries of a left-out folder are looked at. Changes beyond those are heard of from inotify.
NARROW_GLANCE = 16  # The same within an ignored folder, which may hold thousands of others.
WORTH_WATCHING = 1000  # Entries. A smaller tree is walked in a few milliseconds.
TRUST_SECONDS = 300  # After that even a watched tree is walked, for what makes no event, such as a new mount.
RECENT = 64  # So many of the newest files are looked at each time, as a write through a memory map makes no event.
MOST_DEEP_WATCHES = 20_000
DEEP_WATCH_SECONDS = 0.3  # Of each scan, for adding them.
_INODE = (1 << 64) - 1
_UNREAD = PathEntry("file")  # Or a link.


class TooLarge(SnapshotError):
    """The folder is past a limit, so trying again soon is of no use."""


class Limits(NamedTuple):
    """What one folder may hold, of what snapshots cover."""

    files: int
    size: int


class FolderListing(NamedTuple):
    """One folder as it was last seen.

    A name's mark has its inode in the low 64 bits, and above those a signature that changes when the entry does. A
    file that could change again and keep its times has no signature.
    """

    marks: dict[str, int]
    left_out: list[str]
    size: int


class Sighting(NamedTuple):
    """A path that is not as it was."""

    path: str
    was_there: bool
    now: PathEntry | None


class Scan(NamedTuple):
    """What one scan found. A folder is sighted before what is in it."""

    sightings: list[Sighting]
    trail: Trail


class Scanner:
    """Remembers a tree. A folder's key is its path and a slash, or "" for the root."""

    def __init__(self, root: str, coverage: Coverage, listings: dict[str, FolderListing]) -> None:
        self.listings = listings
        self.coverage = coverage
        self.count = sum(len(listing.marks) for listing in listings.values())
        self.ignored: set[str] = set()  # What git ignores, or once did: a secret stays one when its rule is deleted.
        self._size = sum(listing.size for listing in listings.values())
        self._root = root
        self._inherited: dict[str, Inherited] = {}
        self._glanced: dict[str, dict[str, Former]] = {}  # For each left-out entry, what was seen of it, by path.
        self._watcher: Watcher | None = None
        self._deep = DeepWatcher(root, coverage.is_opaque)
        self._linked: set[tuple[str, int]] = set()  # Folder and inode of files that can change under another name.
        self._recent: dict[str, tuple[int, int]] = {}  # For each file, when it last changed and its signature.
        self._recent_since = 0
        self._doubted: set[str] = set()  # Folders that moved while they were being read.
        self._root_inode = 0
        self._trusted_until = 0.0

    @property
    def wants_walk(self) -> bool:
        """Whether a watched tree is due to be walked all the same."""
        return self._watcher is not None and not self._watcher.broken and time.monotonic() > self._trusted_until

    def scan(self, git: Git, limits: Limits, renew: bool = False) -> Scan:
        """After an error the scanner is of no more use."""
        events = self._watcher.events() if self._watcher else None
        scan = Scan([], Trail(announced=None if events is None else {folder + name for folder, name in events}))
        root, outdated = _inode(self._root), self.coverage.outdated(git)
        whole = events is None or outdated is None or root != self._root_inode or renew
        if events is not None and outdated is not None and not whole:
            linked, self._linked = self._linked, set()
            changed = {folder for folder, _ in events | linked} | outdated | self._doubted | self._quietly_changed()
            self._doubted = set()
            self._walk(git, [(folder, False) for folder in sorted(changed)], limits, scan)
            whole = not self._linked <= linked  # There is a new hard link, whose other name may be anywhere.
        if whole:
            if root != self._root_inode:
                scan.trail.announced = None
            self._root_inode = root
            self._trusted_until = time.monotonic() + TRUST_SECONDS
            self._inherited = {"": self.coverage.at_root()}
            self._walk(git, [("", True)], limits, scan)
        scan.trail.stirred = self._deep.changed()
        return scan

    def doubt(self, path: str) -> None:
        """The file was not there to be read, so the next scan is to find it again."""
        folder, slash, name = path.rpartition("/")
        if listing := self.listings.get(folder + slash):
            listing.marks[name] = 0
            self._doubted.add(folder + slash)

    def left_out_at(self, path: str) -> str | None:
        """The left-out entry that the path is, or lies in."""
        folder = ""
        for name in path.split("/"):
            if folder + name in self._glanced:
                return folder + name
            folder += name + "/"
        return None

    def _quietly_changed(self) -> set[str]:
        folders = set()
        for path, (_, known) in list(self._recent.items()):
            with contextlib.suppress(OSError):
                if signature(os.lstat(f"{self._root}/{path}")) == known:
                    continue
            del self._recent[path]
            folders.add(_folder_of(path))
        return folders

    def _walk(self, git: Git, folders: list[tuple[str, bool]], limits: Limits, scan: Scan) -> None:
        """Each folder comes with whether to go on into the folders in it that are known already."""
        stack = folders[::-1]
        while stack:
            if self.count >= WORTH_WATCHING and not self._watcher:
                self._watcher = Watcher()
                stack = [("", True)]  # From the top again, so that every folder is watched before it is listed.
            folder, deep = stack.pop()
            if folder in self._inherited:
                stack += self._visit(git, folder, deep, scan)
            if self.count > limits.files:
                raise TooLarge(f"it has more than {limits.files:,} files outside ignored folders")
            if self._size > limits.size:
                raise TooLarge(f"it has more than {limits.size >> 20:,} MiB of files outside ignored folders")

    def _visit(self, git: Git, folder: str, deep: bool, scan: Scan) -> list[tuple[str, bool]]:
        """Returns the folders to visit next, last first."""
        settled = time.time_ns() - 20_000_000  # The clock that stamps files moves in ticks.
        found = dict(self._entries(folder, folder))
        selection = self.coverage.select(git, folder, found, self._inherited[folder])
        old = self.listings.get(folder, FolderListing({}, [], 0)).marks
        changes: dict[str, PathEntry | None] = dict.fromkeys(old.keys() - found.keys())
        marks: dict[str, int] = {}
        glances: dict[str, dict[str, Former]] = {}
        onward, size = [], 0
        for name, status in found.items():
            is_settled = True
            if name in selection.left_out:
                room = NARROW_GLANCE if selection.own.ignored else GLANCE
                signed, glances[name] = self._glance(folder, name, status, room)
                entry = PathEntry("left out", f"{signed & _INODE:016x}")
            elif stat.S_ISDIR(status.st_mode):
                signed = status.st_mode << 1 | (name in selection.ignored)
                entry = PathEntry("folder", access=stat.S_IMODE(status.st_mode))
                onward.append(name)
            else:
                signed, entry, is_settled = signature(status), _UNREAD, _is_settled(status, settled)
                size += status.st_size
                self._note_file(folder, name, status, signed)
            mark = signed << 64 | status.st_ino & _INODE
            marks[name] = mark if is_settled else mark & _INODE
            if old.get(name) != mark:
                changes[name] = entry
        for name, now in changes.items():
            scan.sightings.append(Sighting(folder + name, name in old, now))
            if name in old:
                self._forget(folder + name, old[name], scan.trail)
            if now:
                scan.trail.paths.update(glances.get(name) or [folder + name])
        self.ignored.update(folder + name for name in selection.ignored - selection.left_out)
        self._glanced |= {folder + name: glance for name, glance in glances.items()}
        self._keep(folder, FolderListing(marks, sorted(selection.left_out), size))

        deep = deep or ".gitignore" in changes or ".git" in changes
        heirs = {f"{folder}{name}/": selection.inherited_by(name) for name in onward if deep or name in changes}
        self._inherited |= heirs
        visits = [(heir, True) for heir in sorted(heirs)]
        if folder and ".gitignore" in changes and ignores_itself(f"{self._root}/{folder}") != selection.own.ignored:
            visits.append((_folder_of(folder[:-1]), False))  # That is for its parent to judge.
        return visits

    def _note_file(self, folder: str, name: str, status: os.stat_result, signed: int) -> None:
        if status.st_nlink > 1:
            self._linked.add((folder, status.st_ino))
        if status.st_ctime_ns >= self._recent_since:
            self._recent[folder + name] = status.st_ctime_ns, signed
            if len(self._recent) >= 2 * RECENT:
                newest = heapq.nlargest(RECENT, self._recent.items(), key=lambda each: each[1])
                self._recent, self._recent_since = dict(newest), newest[-1][1][0]

    def _entries(self, folder: str, label: str) -> Iterator[tuple[str, os.stat_result]]:
        path = f"{self._root}/{folder}"
        try:
            fd = os.open(path.rstrip("/"), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except (FileNotFoundError, NotADirectoryError):  # It has gone just now.
            self._doubted.add(label)
            return
        try:
            if self._watcher:
                self._watcher.watch(path, os.fstat(fd).st_dev, label)
            with os.scandir(fd) as entries:
                for entry in entries:
                    try:
                        status = entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    if not (status.st_mode & stat.S_ISVTX and is_placeholder(path + entry.name)):
                        yield entry.name, status
        finally:
            os.close(fd)

    def _glance(self, folder: str, name: str, status: os.stat_result, room: int) -> tuple[int, dict[str, Former]]:
        """A signature for what is left out, and the entries that went into it, shallowest first."""
        path = folder + name
        seen = {path: _left_out(status)}
        if self.coverage.is_opaque(f"{self._root}/{path}"):
            return 1, seen
        signed = ~signature(status)  # So that it differs from that of the same file when it is covered.
        queue = deque([f"{path}/"] if stat.S_ISDIR(status.st_mode) else [])
        while queue and room:
            inner = queue.popleft()
            with contextlib.suppress(OSError):
                for inner_name, inner_status in itertools.islice(self._entries(inner, folder), room):
                    room -= 1
                    seen[inner + inner_name] = _left_out(inner_status)
                    if not self.coverage.is_opaque(f"{self._root}/{inner}{inner_name}"):
                        signed ^= signature(inner_status)
                        if stat.S_ISDIR(inner_status.st_mode):
                            queue.append(f"{inner}{inner_name}/")
        if not room:
            self._deep.add(f"{path}/", status.st_ino)
        return signed, seen

    def _keep(self, folder: str, listing: FolderListing) -> None:
        if old := self.listings.get(folder):
            self.count -= len(old.marks)
            self._size -= old.size
        self.listings[folder] = listing
        self.count += len(listing.marks)
        self._size += listing.size

    def _forget(self, path: str, mark: int, trail: Trail) -> None:
        """The entry and all below it, leaving on the trail what they were."""
        stack = [(path, mark)]
        while stack:
            path, mark = stack.pop()
            for each, former in (self._glanced.pop(path, None) or {path: Former(mark & _INODE, True)}).items():
                if each not in trail.paths:
                    trail.former.setdefault(each, former)
            if listing := self.listings.pop(f"{path}/", None):
                self._inherited.pop(f"{path}/", None)
                self.count -= len(listing.marks)
                self._size -= listing.size
                stack += [(f"{path}/{name}", mark) for name, mark in listing.marks.items()]


class DeepWatcher:
    """Hears of changes anywhere in large left-out folders, by watching the folders in them and reading no file."""

    def __init__(self, root: str, is_opaque: Callable[[str], bool]) -> None:
        self._root = root
        self._is_opaque = is_opaque
        self._watcher: Watcher | None = None  # Its own, as a flood of events here must not cost the scanner's.
        self._tops: dict[str, int] = {}
        self._inodes: dict[str, int] = {}  # Of each folder that is watched, or waits to be.
        self._waiting: deque[str] = deque()

    def add(self, folder: str, inode: int) -> None:
        self._watcher = self._watcher or Watcher()
        self._tops[folder] = inode
        self._expect(folder, inode)

    def changed(self) -> set[str]:
        """The paths that have had an event since the last call."""
        if not self._watcher or self._watcher.broken:
            return set()
        if (events := self._watcher.events()) is None:
            events, self._inodes = {(top, "") for top in self._tops}, dict(self._tops)
        self._waiting += {folder for folder, _ in events}  # They may have new folders in them.
        deadline = time.monotonic() + DEEP_WATCH_SECONDS
        while self._waiting and self._watcher.has_room and time.monotonic() < deadline:
            self._watch(self._watcher, self._waiting.popleft())
        return {(folder + name).rstrip("/") for folder, name in events}

    def _expect(self, folder: str, inode: int) -> None:
        if self._inodes.get(folder) != inode and len(self._inodes) < MOST_DEEP_WATCHES:
            self._inodes[folder] = inode
            self._waiting.append(folder)

    def _watch(self, watcher: Watcher, folder: str) -> None:
        path = f"{self._root}/{folder[:-1]}"
        try:
            watcher.watch(path, os.lstat(path).st_dev, folder)
            with os.scandir(path) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False) and not self._is_opaque(entry.path):
                        self._expect(f"{folder}{entry.name}/", entry.inode())
        except OSError:
            self._inodes.pop(folder, None)


def _left_out(status: os.stat_result) -> Former:
    return Former(status.st_ino, False, status.st_size if stat.S_ISREG(status.st_mode) else None)


def _folder_of(path: str) -> str:
    return "".join(path.rpartition("/")[:2])


def _is_settled(status: os.stat_result, settled_ns: int) -> bool:
    whole_seconds = status.st_ctime_ns % 1_000_000_000 == 0  # Some file systems count in twos.
    return status.st_ctime_ns + (2_000_000_000 if whole_seconds else 0) < settled_ns


def _inode(path: str) -> int:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return 0
