"""The user's folder, as a restore reads and changes it. No link is ever followed."""

import contextlib
import os
import stat
from collections.abc import Callable

from appserver.snapshots.entries import Difference, PathEntry, alike, has_bytes, is_folder
from appserver.snapshots.git import SnapshotError
from appserver.support.disk import State, legible, opened_folder, read_state, write_state

MAX_REPLACED = 256 << 20  # What a restore replaces it must keep, for a redo.


class Workspace:
    """Paths are relative to a real path, `root`."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._names: dict[str, set[str]] = {}

    def look(self, path: str) -> tuple[PathEntry | None, bytes | None]:
        """What lies beyond a link is not here. What cannot be kept is "left out"."""
        parent, name = self._split(path)
        try:
            if not self._is_listed(path):
                return None, None
            with opened_folder(parent) as folder:
                return _look(name, folder)[:2]
        except (FileNotFoundError, NotADirectoryError):
            return None, None
        except OSError:
            return PathEntry("left out"), None

    def names_in(self, path: str) -> list[str]:
        return os.listdir(f"{self._root}/{path}")

    def apply(self, changes: list[Difference], read: Callable[[str], bytes], draft: str) -> None:
        """All of them, or none. `draft` is the name of the one temporary file."""
        done: list[Difference] = []
        try:
            for step in _steps(changes):
                self._perform(step, read, draft)
                done.append(step)
        except (OSError, SnapshotError) as error:
            fault = f"{legible(step.path)} could not be written: {getattr(error, 'strerror', None) or error}"
            try:
                for earlier in reversed(done):
                    self._perform(earlier.reversed(), read, draft)
            except (OSError, SnapshotError):
                raise HalfDone(f"{fault}. Some files were changed: try again, or take that back with a redo") from None
            raise SnapshotError(f"{fault}. Nothing was changed") from None

    def remove_drafts(self, changes: list[Difference], draft: str) -> None:
        """A kill may have left one."""
        for parent in {self._split(change.path)[0] for change in changes}:
            with contextlib.suppress(OSError), opened_folder(parent) as folder:
                os.unlink(draft, dir_fd=folder)

    def _perform(self, step: Difference, read: Callable[[str], bytes], draft: str) -> None:
        parent, name = self._split(step.path)
        with opened_folder(parent, on_made=lambda path: None) as folder:
            found, _, owner = _look(name, folder)
            if not alike(found, step.before):
                raise OSError("it has changed just now")
            if step.after is None:
                (os.rmdir if is_folder(found) else os.unlink)(name, dir_fd=folder)
            elif step.after.kind == "folder":
                os.mkdir(name, step.after.access | stat.S_IRWXU, dir_fd=folder)
            else:
                kind = stat.S_IFLNK if step.after.kind == "link" else stat.S_IFREG
                write_state(name, folder, State(read(step.after.id), kind | step.after.access, owner), draft)

    def _is_listed(self, path: str) -> bool:
        """Where case does not count, `Notes` opens `notes`. Undoing that rename must not take it to be there."""
        folder = self._root
        for name in path.split("/"):
            if os.path.islink(folder):
                return False
            if folder not in self._names:
                self._names[folder] = set(os.listdir(folder))
            if name not in self._names[folder]:
                return False
            folder += "/" + name
        return True

    def _split(self, path: str) -> tuple[str, str]:
        return os.path.split(f"{self._root}/{path}")


class HalfDone(SnapshotError):
    """Writing failed, and so did putting back what had been written."""


def _steps(changes: list[Difference]) -> list[Difference]:
    """Removals from the inside out, then additions from the outside in. One file replaces another in one step."""
    removals, additions = [], []
    for change in sorted(changes, key=lambda change: change.path):
        if has_bytes(change.before) and has_bytes(change.after):
            additions.append(change)
            continue
        if change.before:
            removals.append(change._replace(after=None))
        if change.after:
            additions.append(change._replace(before=None))
    return removals[::-1] + additions


def _look(name: str, folder: int) -> tuple[PathEntry | None, bytes | None, tuple[int, int] | None]:
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISDIR(mode := os.lstat(name, dir_fd=folder).st_mode):
            return PathEntry("folder", access=stat.S_IMODE(mode)), None, None
        if state := read_state(name, MAX_REPLACED, folder):
            return PathEntry.of(state), state.data, state.owner
    return None, None, None
