"""Taking one change back out of a file that may have been edited since: a three-way merge."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from appserver.snapshots.entries import Difference, PathEntry, alike, blob_id, has_bytes, is_folder, is_left_out
from appserver.snapshots.git import Git

_MOST_CONFLICTS = 127  # `git merge-file` exits with their number, and with more than this if a file is binary.


class Merged(NamedTuple):
    """What is to be at a path. After a conflict, it is what forcing would put there."""

    entry: PathEntry | None
    conflict: bool = False


class Merger:
    """Holds in `fresh` the bytes that it makes, by their ids."""

    def __init__(self, git: Git, read: Callable[[str], bytes], fresh: dict[str, bytes]) -> None:
        self._git = git
        self._read = read
        self._fresh = fresh

    def take_back(self, change: Difference, now: PathEntry | None) -> Merged:
        _, before, after = change
        if before and after and now and before.kind == after.kind == now.kind and now.kind in ("file", "folder"):
            return self._merge(before, after, now)
        if is_left_out(before) or alike(now, before):
            return Merged(now)
        if is_left_out(after):  # What the change made of it is not known, so only a gap can be filled safely.
            if before is None or (now and is_folder(before)):
                return Merged(now)
            return Merged(before, conflict=now is not None)
        if alike(now, after):
            return Merged(before)
        if now is None and before and after and is_folder(before) != is_folder(after):
            return Merged(before)  # A restore that swaps a file and a folder may be cut off between the two.
        if not (has_bytes(before) or has_bytes(after)):  # Only a folder came or went, and something else is there.
            return Merged(now)
        return Merged(before, conflict=True)

    def _merge(self, before: PathEntry, after: PathEntry, now: PathEntry) -> Merged:
        access = now.access ^ ((before.access ^ after.access) & ~(now.access ^ after.access))  # Bit by bit.
        if now.id in (after.id, before.id):
            return Merged(PathEntry(now.kind, before.id, access))
        if before.id == after.id:
            return Merged(PathEntry("file", now.id, access))
        with tempfile.TemporaryDirectory(".tmp", dir=self._git.path) as scratch:
            paths = [str(Path(scratch, name)) for name in ("now", "after", "before")]
            for path, entry in zip(paths, (now, after, before), strict=True):
                Path(path).write_bytes(self._read(entry.id))
            merged = self._git.run("merge-file", "--stdout", *paths, most_status=255)
            if merged.returncode > _MOST_CONFLICTS:
                return Merged(PathEntry("file", before.id, access), conflict=True)
            forced = self._git.run("merge-file", "--stdout", "--theirs", *paths) if merged.returncode else merged
        self._fresh[blob := blob_id(forced.stdout)] = forced.stdout
        return Merged(PathEntry("file", blob, access), conflict=merged.returncode > 0)
