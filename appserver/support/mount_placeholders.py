"""Empty folders that exist only for as long as something is mounted over them.

A sandbox can forbid a name only by mounting over it. Removing the folder would undo that in every sandbox, so its
users, in whatever process, share a lock on it, and the last one out removes it. An odd mode marks it as ours.
"""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator

_MODE = stat.S_ISVTX | 0o700


def is_placeholder(path: str) -> bool:
    try:
        return os.lstat(path).st_mode & ~stat.S_ISGID == stat.S_IFDIR | _MODE and not os.listdir(path)
    except OSError:
        return False


@contextlib.contextmanager
def placeholder(path: str) -> Iterator[None]:
    """See that something is at `path`, unless nobody with our rights could put anything there."""
    fd = _hold(path)
    try:
        yield
    finally:
        if fd is not None:
            _release(path, fd)


def first_missing(path: str) -> str:
    """The outermost missing folder on the way to the path, which is where a placeholder can stand. Else the path."""
    while not os.path.lexists(parent := os.path.dirname(path)) or is_placeholder(parent):
        path = parent
    return path


def clear_placeholder(path: str) -> None:
    """Remove one that nobody uses, as a killed server leaves it."""
    if is_placeholder(path):
        with contextlib.suppress(OSError):
            _release(path, os.open(path, os.O_RDONLY | os.O_DIRECTORY))


def _release(path: str, fd: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(fd).st_nlink:  # Else the folder of that name is a newer one, which somebody else holds.
            os.rmdir(path)
    os.close(fd)


def _hold(path: str) -> int | None:
    while True:
        with contextlib.suppress(OSError):
            os.mkdir(path, _MODE)
        if not is_placeholder(path):
            return None
        with contextlib.suppress(FileNotFoundError):  # Its last user may be removing it just now.
            fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(fd, fcntl.LOCK_SH)
            if os.fstat(fd).st_nlink:
                return fd
            os.close(fd)
