"""The user's folder, as a restore reads and changes it. No link is ever followed."""

import contextlib
import os
import stat
from collections.abc import Callable, Sequence

from appserver.snapshots.entries import Difference, Move, PathEntry, Stage, alike, has_bytes, is_folder
from appserver.snapshots.git import SnapshotError
from appserver.support.text import legible
from appserver.support.user_files import State, opened_folder, read_state, write_state

MAX_REPLACED = 256 << 20  # What a restore replaces it must keep, for a redo.


class Workspace:
    """Paths are relative to a real path, `root`."""

    def __init__(self, root: str, stale_draft: str | None = None) -> None:
        self._root = root
        self._stale_draft = stale_draft  # Ours, left by a kill. It goes before any restore, so it is not in the way.
        self._names: dict[str, set[str]] = {}

    def look(self, path: str, read: bool = True) -> tuple[PathEntry | None, bytes | None]:
        """What lies beyond a link is not here. What cannot be kept, or is not to be `read`, is "left out"."""
        parent, name = self._split(path)
        try:
            if not self._is_listed(path):
                return None, None
            with opened_folder(parent) as folder:
                return _look(name, folder, MAX_REPLACED if read else 0)[:2]
        except (FileNotFoundError, NotADirectoryError):
            return None, None
        except OSError:
            return PathEntry("left out"), None

    def names_in(self, path: str) -> list[str]:
        names = os.listdir(f"{self._root}/{path}") if is_folder(self.look(path, read=False)[0]) else []
        return [name for name in names if name != self._stale_draft]

    def apply(self, stages: Sequence[Stage], read: Callable[[str], bytes], draft: str) -> None:
        """All of them, or none. `draft` is the name of the one temporary file."""
        steps: list[Difference | Move] = []
        for stage in stages:
            steps += [stage] if isinstance(stage, Move) else _steps(stage)
        done: list[Difference | Move] = []
        try:
            for step in steps:
                self._perform(step, read, draft)
                done.append(step)
        except (OSError, SnapshotError) as error:
            path = step.target if isinstance(step, Move) else step.path
            fault = f"{legible(path)} could not be written: {getattr(error, 'strerror', None) or error}"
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

    def _perform(self, step: Difference | Move, read: Callable[[str], bytes], draft: str) -> None:
        if isinstance(step, Move):
            self._move(step)
            return
        parent, name = self._split(step.path)
        with opened_folder(parent, on_made=lambda path: None) as folder:
            found, _, owner = _look(name, folder, MAX_REPLACED)
            if not alike(found, step.before):
                raise OSError("it has changed just now")
            if step.after is None:
                (os.rmdir if is_folder(found) else os.unlink)(name, dir_fd=folder)
            elif step.after.kind == "folder":
                if not found:
                    os.mkdir(name, step.after.access | stat.S_IRWXU, dir_fd=folder)
                _set_access(name, folder, step.after.access)  # The umask has a say in `mkdir`.
            else:
                kind = stat.S_IFLNK if step.after.kind == "link" else stat.S_IFREG
                write_state(name, folder, State(read(step.after.id), kind | step.after.access, owner), draft)

    def _move(self, move: Move) -> None:
        (old_parent, old_name), (new_parent, new_name) = map(self._split, move)
        with opened_folder(old_parent) as old, opened_folder(new_parent) as new:
            with contextlib.suppress(FileNotFoundError):
                there = os.lstat(new_name, dir_fd=new)
                if not os.path.samestat(there, os.lstat(old_name, dir_fd=old)):  # As where case does not count.
                    raise OSError("it has changed just now")
            os.rename(old_name, new_name, src_dir_fd=old, dst_dir_fd=new)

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
    """Removals from the inside out, then additions from the outside in. One file replaces another in one step.

    A folder that its owner may not write is opened up first, and gets its own permissions last.
    """
    opening, removals, additions, closing = [], [], [], []
    for path, before, after in sorted(changes, key=lambda change: change.path):
        opening.append(Difference(path, before, before := _opened_up(before)))
        closing.append(Difference(path, _opened_up(after), after))
        after = _opened_up(after)
        if (has_bytes(before) and has_bytes(after)) or (is_folder(before) and is_folder(after)):
            additions.append(Difference(path, before, after))
        else:
            removals.append(Difference(path, before, None))
            additions.append(Difference(path, None, after))
    return [step for step in opening + removals[::-1] + additions + closing[::-1] if step.before != step.after]


def _opened_up(entry: PathEntry | None) -> PathEntry | None:
    return PathEntry("folder", access=entry.access | stat.S_IRWXU) if entry and is_folder(entry) else entry


def _set_access(name: str, folder: int, access: int) -> None:
    if stat.S_IMODE(os.lstat(name, dir_fd=folder).st_mode) != access:
        fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            os.fchmod(fd, access)
        finally:
            os.close(fd)


def _look(name: str, folder: int, limit: int) -> tuple[PathEntry | None, bytes | None, tuple[int, int] | None]:
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISDIR(mode := os.lstat(name, dir_fd=folder).st_mode):
            return PathEntry("folder", access=stat.S_IMODE(mode)), None, None
        if state := read_state(name, limit, folder):
            return PathEntry.of(state), state.data, state.owner
    return None, None, None
