"""Files that are private to their owner and survive a crash."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def make_folder(path: Path, sync: bool = True) -> list[Path]:
    """Create the folder and its missing parents. Returns the folders that changed, for a caller who syncs later."""
    if path.is_dir():
        return []
    changed = [*make_folder(path.parent, sync), path.parent]
    path.mkdir(mode=0o700, exist_ok=True)
    if sync:
        sync_folder(path.parent)
    return changed


def sync_file(fd: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's own cache. Some file systems there have nothing better."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(fd, full_sync)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(fd)


def sync_folder(path: Path) -> None:
    """A new or renamed file is durable only once its folder is."""
    fd = os.open(path, os.O_RDONLY)
    try:
        sync_file(fd)
    finally:
        os.close(fd)


def private(path: str | Path, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)


@contextlib.contextmanager
def replacing(path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
    """Write a file whole or not at all. It keeps its mode unless given one, and a symbolic link stays one."""
    path = Path(os.path.realpath(path))
    make_folder(path.parent)
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", opener=private) as file:
            with contextlib.suppress(FileNotFoundError):
                os.fchmod(file.fileno(), mode or path.stat().st_mode & 0o7777)
            yield file
            file.flush()
            sync_file(file.fileno())
        _swap_in(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _swap_in(draft: Path, path: Path) -> None:
    """If the change cannot be made durable it is taken back, since the caller will say that it failed."""
    existed, earlier = path.exists(), draft.with_suffix(".old.tmp")
    with contextlib.suppress(OSError):  # There is no such file, or the file system has no hard links.
        os.link(path, earlier)
    try:
        draft.replace(path)
        sync_folder(path.parent)
    except OSError:
        with contextlib.suppress(OSError):
            earlier.replace(path) if existed else path.unlink()
        raise
    finally:
        earlier.unlink(missing_ok=True)


def append_line(path: Path, line: bytes) -> None:
    """Add a line durably or not at all, even after one that was left unfinished."""
    make_folder(path.parent)
    with open(path, "a+b", 0, opener=private) as file:
        size = file.tell()
        unfinished = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        rest = (b"\n" if unfinished else b"") + line + b"\n"
        try:
            while rest:
                rest = rest[file.write(rest) :]
            sync_file(file.fileno())
            if not size:
                sync_folder(path.parent)
        except OSError:
            with contextlib.suppress(OSError):
                file.truncate(size)
            raise


@contextlib.contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Hold `flock` on a lock file, waiting for other processes if need be."""
    make_folder(path.parent)
    with open(path, "ab", opener=private) as file:
        fcntl.flock(file, mode)
        yield
