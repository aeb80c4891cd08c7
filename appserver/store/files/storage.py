"""Where a rollout's bytes are: in files, or in memory for an ephemeral thread."""

import contextlib
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Protocol

import anyio.to_thread

from appserver.store.files.layout import displaced
from appserver.support.files import make_folder, private, replacing, sync_folder
from appserver.support.log import log

CHUNK = 1 << 20


class Storage(Protocol):
    @property
    def path(self) -> Path | None: ...

    @property
    def size(self) -> int: ...

    def read(self, offset: int, size: int) -> bytes: ...

    def append(self, data: bytes) -> int:
        """Write all of the lines or none, and return their offset. Raises OSError."""

    async def sync(self) -> None: ...

    def close(self) -> None: ...


class MemoryStorage:
    path = None

    def __init__(self, data: bytes = b"") -> None:
        self._data = bytearray(data)

    @property
    def size(self) -> int:
        return len(self._data)

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self._data[offset : offset + size])

    def append(self, data: bytes) -> int:
        self._data += data
        return self.size - len(data)

    async def sync(self) -> None:
        """There is no disk to reach."""

    def close(self) -> None:
        """The bytes go with the object."""


class FileStorage:
    """One file, read as if it followed the leading parts of others: that is how the reference stores a fork."""

    def __init__(self, path: Path, file: IO[bytes] | None = None, bases: Sequence[tuple[IO[bytes], int]] = ()) -> None:
        """Without `file`, the first append creates it."""
        self.path = path
        self.inherited = sum(length for _, length in bases)
        self.size = self.inherited + (os.fstat(file.fileno()).st_size if file else 0)
        self._file = file
        self._bases = bases
        self._unsynced_name = False

    def read(self, offset: int, size: int) -> bytes:
        for file, length in self._bases:
            if offset < length:
                return os.pread(file.fileno(), min(size, length - offset), offset)
            offset -= length
        if held := self._file:
            return os.pread(held.fileno(), size, offset)
        with open(self.path, "rb", 0) as file:  # A page or a summary may still be in the making after `close`.
            return os.pread(file.fileno(), size, offset)

    def append(self, data: bytes) -> int:
        if self._file is None:
            make_folder(self.path.parent)
            self._file = open_to_append(self.path)
            self._unsynced_name = True
        fd = self._file.fileno()
        end = os.fstat(fd).st_size
        gap = b"\n" if end and os.pread(fd, 1, end - 1) != b"\n" else b""  # A crash tore the last line.
        rest = memoryview(gap + data)
        try:
            while rest:
                rest = rest[os.write(fd, rest) :]
        except OSError:
            with contextlib.suppress(OSError):
                os.ftruncate(fd, end)  # Takes back only bytes that nobody has been told of.
            raise
        self.size = self.inherited + end + len(gap) + len(data)
        return self.size - len(data)

    async def sync(self) -> None:
        if self._file:
            self._follow_path(self._file)
            await anyio.to_thread.run_sync(self._sync, self._file)

    def close(self) -> None:
        if self._file and self.path.parent.exists():
            with contextlib.suppress(OSError):
                self._follow_path(self._file)  # It may have been swapped since the last sync.
        self._file = None  # It closes with its last reference, so never under a worker that is syncing it.

    def _sync(self, file: IO[bytes]) -> None:
        os.fsync(file.fileno())
        if self._unsynced_name:
            sync_folder(self.path.parent)
            self._unsynced_name = False

    def _follow_path(self, file: IO[bytes]) -> None:
        """If a copy has taken the file's place, or nothing has, put back what we hold."""
        held = os.fstat(file.fileno())
        if os.path.exists(self.path) and os.path.samestat(held, self.path.stat()):
            return
        if held.st_nlink and not self.path.parent.exists():
            return  # It was moved with the home, and our writes follow it.
        log("info", "rollout was replaced; restoring it", path=str(self.path))
        aside = displaced(self.path)
        with contextlib.suppress(FileNotFoundError):
            os.link(self.path, aside)
        with replacing(self.path) as restored:
            restored.writelines(os.pread(file.fileno(), CHUNK, offset) for offset in range(0, held.st_size, CHUNK))
        self._file = open_to_append(self.path)
        if aside.exists() and _is_prefix(aside, self.path):
            aside.unlink()


def open_to_append(path: Path) -> IO[bytes]:
    return open(path, "a+b", 0, opener=private)


def lines(storage: Storage, start: int = 0, chunk: int = CHUNK) -> Iterator[bytes]:
    """The lines that the storage holds now, whatever is appended meanwhile."""
    return iter(io.BufferedReader(_Reader(storage, start), min(chunk, storage.size + 1)))


class _Reader(io.RawIOBase):
    def __init__(self, storage: Storage, start: int) -> None:
        self._storage = storage
        self._offset = start
        self._end = storage.size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self._end - self._offset)
        data = self._storage.read(self._offset, wanted) if wanted else b""
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)


def _is_prefix(part: Path, whole: Path) -> bool:
    with part.open("rb") as first, whole.open("rb") as second:
        return all(chunk == second.read(len(chunk)) for chunk in iter(lambda: first.read(CHUNK), b""))
