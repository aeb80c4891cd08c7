"""From a patch to the files that it changes: all of them, or none."""

import contextlib
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from appserver.tools.call import ToolError
from appserver.tools.patch.matching import patched
from appserver.tools.patch.syntax import Section

MAX_FILE = 32 << 20


class State(NamedTuple):
    """What is at a path: a file's bytes, or a symbolic link's target."""

    data: bytes
    mode: int | None  # None for a new file, which gets the usual one.
    owner: tuple[int, int] | None = None

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class Edit(NamedTuple):
    real_path: str  # Free of links, so that the place that was approved is the place that is written.
    before: State | None
    after: State | None


class Change(NamedTuple):
    section: Section
    path: str
    moved_to: str | None
    edits: list[Edit]


def plan(sections: list[Section], cwd: str, readable: Callable[[str], bool]) -> list[Change]:
    changes = []
    for section in sections:
        try:
            changes.append(_plan(section, cwd, readable))
        except UnicodeDecodeError:
            raise ToolError(f"Nothing was changed: {section.path} is not UTF-8 text.") from None
        except OSError as error:
            raise ToolError(f"Nothing was changed: {section.path}: {error.strerror or error}") from None
    counts = Counter(edit.real_path for change in changes for edit in change.edits)
    if twice := next((path for path, count in counts.items() if count > 1), None):
        raise ToolError(
            f"Nothing was changed: {twice} may appear only once in a patch. "
            "Put all of its chunks under one header, or replace it whole with `*** Add File`."
        )
    return changes


def apply(changes: list[Change]) -> None:
    """Raises ToolError, after undoing what was done."""
    undo = contextlib.ExitStack()
    try:
        for path, before, after in (edit for change in changes for edit in change.edits):
            _swap(path, before, after, undo)
            undo.callback(_swap, path, after, before, contextlib.ExitStack())
    except OSError as error:
        fault = f"{path} could not be written: {error.strerror or error}."
        try:
            undo.close()
        except OSError as second:
            raise ToolError(f"{fault} Undoing the patch failed too, so check its files: {second}") from None
        raise ToolError(f"Nothing was changed: {fault}") from None


def summary(changes: list[Change]) -> str:
    sections = [change.section for change in changes]
    letters = {"add": "A", "update": "M", "delete": "D"}
    lines = [
        f"{letter} {s.move_to or s.path}\n" for kind, letter in letters.items() for s in sections if s.kind == kind
    ]
    return "Success. The patch changed these files:\n" + "".join(lines)


def _swap(real_path: str, before: State | None, after: State | None, undo: contextlib.ExitStack) -> None:
    with _folder(real_path, undo) as folder:
        found = _read(name := os.path.basename(real_path), folder)
        if (found and found.data) != (before and before.data):
            raise OSError("it has changed since the patch was read")
        _write(name, folder, after)


def _plan(section: Section, cwd: str, readable: Callable[[str], bool]) -> Change:
    path = os.path.normpath(os.path.join(cwd, section.path))
    moved_to = os.path.normpath(os.path.join(cwd, section.move_to or path))
    if not (readable(path) and readable(moved_to)):
        raise OSError("the permission profile denies it")
    # A link is written through, but is itself what a delete or a move removes.
    target = os.path.realpath(path)
    entry = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    before = _read(entry if section.kind == "delete" else target)
    if section.kind == "add":
        text = "".join(line + "\n" for chunk in section.chunks for _, line in chunk.lines).encode()
        return Change(section, path, None, [Edit(target, before, (before or State(b"", None))._replace(data=text))])
    if before is None:
        raise OSError("there is no such file")
    if section.kind == "delete":
        return Change(section, path, None, [Edit(entry, before, None)])
    after = before._replace(data=patched(before.data.decode(), section.chunks, section.path).encode())
    if (destination := os.path.realpath(moved_to)) == target:
        return Change(section, path, None, [Edit(target, before, after)])
    edits = [Edit(entry, _read(entry), None), Edit(destination, _read(destination), after)]
    return Change(section, path, moved_to, edits)


@contextlib.contextmanager
def _folder(real_path: str, undo: contextlib.ExitStack) -> Iterator[int]:
    """The file's folder, made if need be. No link is followed: a command may have swapped one in since the check."""
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    fd, reached = os.open("/", flags), ""
    try:
        for name in filter(None, os.path.dirname(real_path).split("/")):
            reached += "/" + name
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=fd)
                undo.callback(os.rmdir, reached)
            parent, fd = fd, os.open(name, flags, dir_fd=fd)
            os.close(parent)
        yield fd
    finally:
        os.close(fd)


def _read(name: str, folder: int | None = None) -> State | None:
    try:
        found = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(found.st_mode):
        return State(os.fsencode(os.readlink(name, dir_fd=folder)), found.st_mode)
    if not stat.S_ISREG(found.st_mode) or found.st_size > MAX_FILE:
        raise OSError(f"it is not a regular file of at most {MAX_FILE >> 20} MiB")
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        return State(file.read(), found.st_mode, (found.st_uid, found.st_gid))


def _write(name: str, folder: int, state: State | None) -> None:
    """By renaming, so that a full disk leaves the old file whole and a hard link carries nothing out of the sandbox."""
    if state is None:
        os.unlink(name, dir_fd=folder)
        return
    draft = f".{os.urandom(6).hex()}.tmp"
    try:
        if state.mode and stat.S_ISLNK(state.mode):
            os.symlink(state.data, draft, dir_fd=folder)
        else:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
                if state.owner:
                    with contextlib.suppress(OSError):  # Only root may give a file away.
                        os.fchown(file.fileno(), *state.owner)
                if state.mode:
                    os.fchmod(file.fileno(), stat.S_IMODE(state.mode))
                file.write(state.data)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
