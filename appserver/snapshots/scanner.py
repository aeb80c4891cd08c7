"""Finding what has changed in a folder since it was last looked at, by the sizes and times of its entries."""

import contextlib
import itertools
import os
import stat
import time
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from appserver.snapshots.entries import PathEntry
from appserver.snapshots.git import SnapshotError
from appserver.support.ignore_rules import IgnoreFiles, Rules, below, ignored
from appserver.support.placeholders import is_placeholder

if TYPE_CHECKING:
    from appserver.support.watcher import Watcher

MAX_FILE = 32 << 20
MAX_IGNORED_FILE = 1 << 20
GLANCE = 256  # How many entries of an ignored folder are looked at, to tell whether it has changed.
WORTH_WATCHING = 1000  # Entries. A smaller tree is walked in a few milliseconds.
TRUST_SECONDS = 300  # After that even a watched tree is walked, for what makes no event, such as a new mount.
_UNSETTLED = 0  # The signature of a file that could change again and keep its times.
_UNREAD = PathEntry("file")  # Or a link.


class TooLarge(SnapshotError):
    """The folder is past a limit, so trying again soon is of no use."""


class Limits(NamedTuple):
    """What one folder may hold, of what snapshots cover."""

    files: int
    size: int


class FolderListing(NamedTuple):
    """One folder as it was last seen: a signature for each name, which changes when the entry does."""

    signatures: dict[str, int]
    left_out: list[str]
    size: int


class Sighting(NamedTuple):
    """A path that is not as it was."""

    path: str
    was_there: bool
    now: PathEntry | None


class Scanner:
    """Remembers a tree. A folder's key is its path and a slash, or "" for the root."""

    def __init__(self, root: str, home: str, listings: dict[str, FolderListing]) -> None:
        """`home` is passed over if it lies in the tree."""
        self.listings = listings
        self.count = sum(len(listing.signatures) for listing in listings.values())
        self._size = sum(listing.size for listing in listings.values())
        self._root = root
        self._home = home
        self._inherited: dict[str, Rules] = {}
        self._watcher: Watcher | None = None
        self._linked: set[tuple[str, int]] = set()  # Folder and inode of files that can change under another name.
        self._doubted: set[str] = set()  # Folders that moved while they were being read.
        self._root_inode = 0
        self._trusted_until = 0.0

    @property
    def wants_walk(self) -> bool:
        """Whether a watched tree is due to be walked all the same."""
        return self._watcher is not None and not self._watcher.broken and time.monotonic() > self._trusted_until

    def scan(self, limits: Limits, renew: bool = False) -> list[Sighting]:
        """A folder is found before what is in it. After an error the scanner is of no more use."""
        changed = self._watcher.changed() if self._watcher else None
        root = _inode(self._root)
        sightings: list[Sighting] = []
        if changed is not None and root == self._root_inode and not renew:
            linked, self._linked = self._linked, set()
            changed |= self._doubted | {folder for folder, _ in linked}
            self._doubted = set()
            self._walk([(folder, False) for folder in sorted(changed)], limits, sightings)
            if self._linked <= linked:  # Otherwise there is a new hard link, whose other name may be anywhere.
                return sightings
        self._root_inode = root
        self._trusted_until = time.monotonic() + TRUST_SECONDS
        self._inherited = {"": IgnoreFiles().above(self._root)}
        self._walk([("", True)], limits, sightings)
        return sightings

    def doubt(self, path: str) -> None:
        """The file was not there to be read, so the next scan is to find it again."""
        folder, slash, name = path.rpartition("/")
        if listing := self.listings.get(folder + slash):
            listing.signatures[name] = _UNSETTLED
            self._doubted.add(folder + slash)

    def covers(self, path: str) -> bool:
        """False for what was left out, or lies in a folder that was."""
        folder = ""
        for name in path.split("/"):
            if (listing := self.listings.get(folder)) and name in listing.left_out:
                return False
            folder += name + "/"
        return True

    def _walk(self, folders: list[tuple[str, bool]], limits: Limits, sightings: list[Sighting]) -> None:
        """Each folder comes with whether to go on into the folders in it that are known already."""
        stack = folders[::-1]
        while stack:
            if self.count >= WORTH_WATCHING and not self._watcher:
                from appserver.support.watcher import Watcher

                self._watcher = Watcher()
                stack = [("", True)]  # From the top again, so that every folder is watched before it is listed.
            folder, deep = stack.pop()
            if folder in self._inherited:
                stack += self._visit(folder, deep, sightings)
            if self.count > limits.files:
                raise TooLarge(f"it has more than {limits.files:,} files outside ignored folders")
            if self._size > limits.size:
                raise TooLarge(f"it has more than {limits.size >> 20:,} MiB of files outside ignored folders")

    def _visit(self, folder: str, deep: bool, sightings: list[Sighting]) -> list[tuple[str, bool]]:
        path = f"{self._root}/{folder}"
        settled = time.time_ns() - 20_000_000  # The clock that stamps files moves in ticks.
        found = dict(self._entries(path, folder))
        rules = IgnoreFiles().inside(path, found, self._inherited[folder])
        folders = {name for name, status in found.items() if stat.S_ISDIR(status.st_mode)}
        large = [name for name, status in found.items() if status.st_size > MAX_IGNORED_FILE and name not in folders]
        left_out = ignored(list(folders), True, rules) | ignored(large, False, rules)
        left_out.update(name for name, status in found.items() if not self._can_keep(path, name, status))

        old = self.listings.get(folder, FolderListing({}, [], 0)).signatures
        changes: dict[str, PathEntry | None] = dict.fromkeys(old.keys() - found.keys())
        signatures: dict[str, int] = {}
        size = 0
        for name, status in found.items():
            if name in left_out:
                signature = signatures[name] = self._glance(path, name, status, folder)
                entry = PathEntry("left out", f"{signature % (1 << 64):016x}")
            elif name in folders:
                signature = signatures[name] = hash((status.st_mode, status.st_ino))
                entry = PathEntry("folder", access=stat.S_IMODE(status.st_mode))
            else:
                signature, entry = _signature(status), _UNREAD
                signatures[name] = signature if _is_settled(status, settled) else _UNSETTLED
                size += status.st_size
                if status.st_nlink > 1:
                    self._linked.add((folder, status.st_ino))
            if old.get(name) != signature:
                changes[name] = entry
        for name, now in changes.items():
            sightings.append(Sighting(folder + name, name in old, now))
            self._forget(f"{folder}{name}/")
        self._keep(folder, FolderListing(signatures, sorted(left_out), size))

        deep = deep or ".gitignore" in changes or ".git" in changes
        onward = [name for name in sorted(folders - left_out) if deep or name in changes]
        self._inherited |= {f"{folder}{name}/": below(rules, name) for name in onward}
        return [(f"{folder}{name}/", True) for name in onward]

    def _entries(self, path: str, label: str) -> Iterator[tuple[str, os.stat_result]]:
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

    def _can_keep(self, path: str, name: str, status: os.stat_result) -> bool:
        """Git refuses two kinds of name in a tree."""
        if name.lower() == ".git":
            return False
        if stat.S_ISDIR(status.st_mode):
            return path + name != self._home and os.access(path + name, os.R_OK | os.X_OK)
        if stat.S_ISLNK(status.st_mode):
            return name.lower() != ".gitmodules"
        return stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE

    def _glance(self, path: str, name: str, status: os.stat_result, label: str) -> int:
        """A signature for what is left out. For a repository or our home it says only that they are there."""
        if name == ".git" or path + name == self._home:
            return 1
        signature, room = _signature(status), GLANCE
        queue = deque([f"{path}{name}/"] if stat.S_ISDIR(status.st_mode) else [])
        while queue and room:
            inner = queue.popleft()
            with contextlib.suppress(OSError):
                for inner_name, inner_status in itertools.islice(self._entries(inner, label), room):
                    signature ^= _signature(inner_status)
                    room -= 1
                    if stat.S_ISDIR(inner_status.st_mode):
                        queue.append(f"{inner}{inner_name}/")
        return signature

    def _keep(self, folder: str, listing: FolderListing) -> None:
        if old := self.listings.get(folder):
            self.count -= len(old.signatures)
            self._size -= old.size
        self.listings[folder] = listing
        self.count += len(listing.signatures)
        self._size += listing.size

    def _forget(self, folder: str) -> None:
        stack = [folder]
        while stack:
            if listing := self.listings.pop(folder := stack.pop(), None):
                self._inherited.pop(folder, None)
                self.count -= len(listing.signatures)
                self._size -= listing.size
                stack += [f"{folder}{name}/" for name in listing.signatures]


def _signature(status: os.stat_result) -> int:
    """Python hashes numbers alike in every process."""
    return hash((status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _is_settled(status: os.stat_result, settled_ns: int) -> bool:
    whole_seconds = status.st_ctime_ns % 1_000_000_000 == 0  # Some file systems count in twos.
    return status.st_ctime_ns + (2_000_000_000 if whole_seconds else 0) < settled_ns


def _inode(path: str) -> int:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return 0
