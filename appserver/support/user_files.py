"""Reading and replacing one of the user's files, without following a link on the way."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

# Why a file that may be written cannot be replaced: its folder is read-only, or it is mounted by itself.
_IRREPLACEABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV)


class State(NamedTuple):
    """What is at a path: a file's bytes, or a symbolic link's target."""

    data: bytes
    mode: int | None  # None for a new file, which gets the usual one.
    owner: tuple[int, int] | None = None

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode or 0)

    @property
    def text(self) -> str | None:
        """None for a binary file."""
        try:
            return None if b"\0" in self.data else self.data.decode()
        except UnicodeDecodeError:
            return None


def read_state(name: str, limit: int, folder: int | None = None) -> State | None:
    """Raises OSError for anything but a link or a regular file of at most `limit` bytes."""
    try:
        found = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(found.st_mode):
        return State(os.fsencode(os.readlink(name, dir_fd=folder)), found.st_mode)
    if not stat.S_ISREG(found.st_mode) or found.st_size > limit:
        raise OSError(f"it is not a regular file of at most {limit >> 20} MiB")
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb", buffering=0) as file:
        return State(file.read(), found.st_mode, (found.st_uid, found.st_gid))


def write_state(name: str, folder: int, state: State, draft: str | None = None) -> None:
    """`draft` names the temporary file, for a caller who will look for it after a kill."""
    try:
        _replace(name, folder, state, draft or f".{os.urandom(6).hex()}.tmp")
    except OSError as error:
        if error.errno not in _IRREPLACEABLE or state.is_link or not _is_file(name, folder):
            raise
        _overwrite(name, folder, state.data)


@contextlib.contextmanager
def opened_folder(real_path: str, on_made: Callable[[str], object] | None = None) -> Iterator[int]:
    """No link is followed: a command may have swapped one in. With `on_made`, missing folders are made."""
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    fd, reached = os.open("/", flags), ""
    try:
        for name in filter(None, real_path.split("/")):
            reached += "/" + name
            if on_made:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=fd)
                    on_made(reached)
            parent, fd = fd, os.open(name, flags, dir_fd=fd)
            os.close(parent)
        yield fd
    finally:
        os.close(fd)


def _is_file(name: str, folder: int) -> bool:
    try:
        return stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return False


def _replace(name: str, folder: int, state: State, draft: str) -> None:
    """By renaming, so that a full disk leaves the old file whole and a hard link carries nothing out of the sandbox."""
    try:
        if state.is_link:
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
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise


def _overwrite(name: str, folder: int, data: bytes) -> None:
    """In place. The file grows first, so that a full disk is met while the old bytes are still there."""
    fd = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        found = os.fstat(fd)
        if found.st_nlink > 1:
            raise OSError("it cannot be replaced, and writing into it would change its hard links too")
        try:
            _write_at(fd, data[found.st_size :], found.st_size)
        except OSError:
            os.ftruncate(fd, found.st_size)
            raise
        _write_at(fd, data[: found.st_size], 0)
        os.ftruncate(fd, len(data))
    finally:
        os.close(fd)


def _write_at(fd: int, data: bytes, offset: int) -> None:
    while data:
        written = os.pwrite(fd, data, offset)
        data, offset = data[written:], offset + written
