"""What two snapshots cannot say of a change: whether the tools made it, and where new bytes came from.

An inode that is older than the tools' start was moved to its place, not made there. A change of which inotify knew
nothing came through a memory map or a hard link that was there before.
"""

import contextlib
import ctypes
import os
import stat
import struct
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from appserver.snapshots.entries import Move, outermost, parents

_COARSE_CLOCK = 5  # Linux's CLOCK_REALTIME_COARSE.
_STATX_BTIME = 0x800
_SECOND = 1_000_000_000
_TELLING_SIZE = 8  # Smaller files are too often of equal size by chance.
_ARCHIVES = (".7z", ".bz2", ".gz", ".lz4", ".rar", ".tar", ".tgz", ".xz", ".zip", ".zst")


class Former(NamedTuple):
    """What used to be at a path."""

    inode: int
    covered: bool
    size: int | None = None  # Known only for a file that was left out.


@dataclass(eq=False)
class Trail:
    """What the scans of a folder have noticed since some moment."""

    paths: set[str] = field(default_factory=set)  # Where something is new or has changed.
    former: dict[str, Former] = field(default_factory=dict)
    announced: set[str] | None = field(default_factory=set)  # What inotify has named. None if it may have missed some.
    stirred: set[str] = field(default_factory=set)  # Paths deep in left-out folders, which have had an event.

    def extend(self, later: "Trail") -> None:
        for path in later.former.keys() - self.paths:
            self.former.setdefault(path, later.former[path])
        self.paths |= later.paths
        self.stirred |= later.stirred
        if self.announced is None or later.announced is None:
            self.announced = None
        else:
            self.announced |= later.announced


class Moments(NamedTuple):
    """Of one stretch, in nanoseconds. Tools ran from `began` to `ended`, and a snapshot was taken on either side."""

    scanned: int
    began: int
    ended: int
    earlier: Callable[[int], bool]  # Whether the same turn's tools were running at a time before these.


@dataclass
class Findings:
    """Paths are relative to the folder."""

    foreign: list[str] = field(default_factory=list)  # Changes that are not the tools'.
    disputed: list[str] = field(default_factory=list)  # Changes that may not be.
    moves: list[Move] = field(default_factory=list)  # Those of which a snapshot lacks one end.
    brought: list[str] = field(default_factory=list)  # What may be the only copy of bytes that the tools did not make.
    altered: list[str] = field(default_factory=list)  # Left-out paths that changed, though the snapshots do not say so.


def file_clock() -> int:
    """No file that is changed from now on gets an earlier time. The clock that stamps them moves in ticks."""
    return time.clock_gettime_ns(_COARSE_CLOCK) if sys.platform == "linux" else time.time_ns()


def examine(root: str, trail: Trail, moments: Moments, left_out_at: Callable[[str], str | None]) -> Findings:
    """`left_out_at` gives the left-out entry that a path is, or lies in."""
    return _Examination(root, trail, moments, left_out_at).findings()


class _Examination:
    """Works out, for one trail of changes, what was moved and what was made."""

    def __init__(self, root: str, trail: Trail, moments: Moments, left_out_at: Callable[[str], str | None]) -> None:
        self._root = root
        self._trail = trail
        self._moments = moments
        self._left_out_at = left_out_at
        self._found = Findings()
        self._status = cache(self._look)
        self._sources = {former.inode: path for path, former in trail.former.items()}
        self._carried: set[str] = set()  # Folders that were moved. What is in them keeps its times.
        self._moved: dict[str, str] = {}  # The source of each target.
        self._made: dict[str, int] = {}  # Covered files with new bytes, and their sizes.

    def findings(self) -> Findings:
        some_have_gone = not all(map(self._status, self._trail.former))  # Perhaps deep into a left-out folder.
        for path in sorted(self._trail.paths.union(self._trail.stirred if some_have_gone else ())):
            if status := self._status(path):
                self._note_author(path, status)
                self._note_origin(path, status)
        self._note_losses()
        self._found.moves = [Move(source, target) for target, source in self._moved.items()]
        self._found.brought = outermost(self._found.brought)
        self._found.altered += filter(None, set(map(self._left_out_at, self._trail.stirred)))
        return self._found

    def _note_author(self, path: str, status: os.stat_result) -> None:
        if stat.S_ISDIR(status.st_mode) or self._left_out_at(path):
            return
        scanned, began, ended, _ = self._moments
        announced, changed = self._trail.announced, status.st_ctime_ns
        # A tool may have written through another name of the file, and so made no event for this one.
        unseen = announced is not None and path not in announced and (status.st_nlink == 1 or changed < began)
        if unseen and self._stayed(path, status) and not any(parent in self._trail.paths for parent in parents(path)):
            self._found.foreign.append(path)
        elif scanned <= changed < began or ended < changed <= time.time_ns():
            self._found.disputed.append(path)

    def _note_origin(self, path: str, status: os.stat_result) -> None:
        is_folder, hidden_by = stat.S_ISDIR(status.st_mode), self._left_out_at(path)
        born = _birth(f"{self._root}/{path}", status)
        carried = os.path.dirname(path) in self._carried
        placed = carried or status.st_ctime_ns >= self._moments.began
        is_old = born < self._moments.began and placed
        if holder := next(filter(self._moved.__contains__, parents(path)), None):
            self._carried.update([path] if is_old else ())
            if not is_old or status.st_mtime_ns >= self._moments.began:
                self._found.altered.append(self._moved[holder])
        elif is_old and not self._stayed(path, status):
            self._carried.add(path)
            if (source := self._sources.get(status.st_ino)) is not None:
                self._note_move(source, path, hidden_by)
                if path in self._moved and status.st_mtime_ns >= self._moments.began:
                    self._found.altered.append(source)
            elif hidden_by in (None, path) and not self._made_earlier(born, status):
                self._found.brought.append(path)
        elif not (is_folder or hidden_by):
            self._made[path] = status.st_size
            # A move from another disk is a copy that keeps the time of its last change. Archives keep whole seconds.
            written = status.st_mtime_ns
            kept_time = placed and written < self._moments.began <= born and written % _SECOND
            if kept_time and not self._moments.earlier(written):
                self._found.brought.append(path)

    def _note_move(self, source: str, target: str, hidden_by: str | None) -> None:
        former, still = self._trail.former[source], self._status(source)
        is_link = still and still.st_ino == former.inode
        in_one_folder = hidden_by and hidden_by != target and hidden_by == self._left_out_at(source)
        if (hidden_by or not former.covered) and not (is_link or in_one_folder):
            self._moved[target] = source

    def _note_losses(self) -> None:
        """What was left out and has gone may live on only in a copy or an archive."""
        targets = {source: target for target, source in self._moved.items()}
        lost: dict[str, int | None] = {}
        for path, former in self._trail.former.items():
            if former.covered or path in targets:
                continue
            if holder := next(filter(targets.__contains__, parents(path)), None):
                now = self._status(targets[holder] + path.removeprefix(holder))
                if not now or former.size not in (None, now.st_size):
                    self._found.altered.append(holder)
            elif not self._status(path):
                lost[path] = former.size
        names, sizes = set(map(os.path.basename, lost)), set(lost.values())
        for path, size in self._made.items() if lost else ():
            name = os.path.basename(path)
            named_after = not names.isdisjoint([name, os.path.splitext(name)[0]]) or name.endswith(_ARCHIVES)
            if (size in sizes and size >= _TELLING_SIZE) or (named_after and path not in self._trail.former):
                self._found.brought.append(path)

    def _stayed(self, path: str, status: os.stat_result) -> bool:
        return (former := self._trail.former.get(path)) is not None and former.inode == status.st_ino

    def _made_earlier(self, born: int, status: os.stat_result) -> bool:
        return self._moments.earlier(born) and self._moments.earlier(status.st_mtime_ns)

    def _look(self, path: str) -> os.stat_result | None:
        with contextlib.suppress(OSError):
            return os.lstat(f"{self._root}/{path}")
        return None


def _birth(path: str, status: os.stat_result) -> int:
    """When the inode was made. Where that is not kept, the time of its last change stands in."""
    if (seconds := getattr(status, "st_birthtime", None)) is not None:
        return int(seconds * _SECOND)
    found = ctypes.create_string_buffer(256)  # A `struct statx`, which Python does not offer.
    statx = _statx()
    if statx and not statx(-100, os.fsencode(path), 0x100, _STATX_BTIME, found):  # AT_FDCWD, AT_SYMLINK_NOFOLLOW
        (mask,), (seconds, nanoseconds) = struct.unpack_from("I", found), struct.unpack_from("qI", found, 80)
        if mask & _STATX_BTIME and seconds:
            return int(seconds * _SECOND + nanoseconds)
    return status.st_mtime_ns


@cache
def _statx() -> Callable[..., int] | None:
    return getattr(ctypes.CDLL(None), "statx", None)
