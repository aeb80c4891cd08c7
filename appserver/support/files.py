"""Files that are private to their owner and survive a crash."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def make_folder(path: Path) -> None:
    """Create the folder and its missing parents, durably."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """A new or renamed file is durable only once its folder is."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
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
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def append_line(path: Path, line: bytes) -> None:
    """Add a line durably, even after one that was left unfinished."""
    make_folder(path.parent)
    with open(path, "a+b", opener=private) as file:
        size = file.tell()
        unfinished = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write((b"\n" if unfinished else b"") + line + b"\n")
        file.flush()
        os.fsync(file.fileno())
    if not size:
        sync_folder(path.parent)


@contextlib.contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Hold `flock` on a lock file, waiting for other processes if need be."""
    make_folder(path.parent)
    with open(path, "ab", opener=private) as file:
        fcntl.flock(file, mode)
        yield
