"""A rollout's bytes in a file."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

import anyio

from appserver.rollout.log import CHUNK
from appserver.store.files.layout import displaced
from appserver.support.log import log
from appserver.support.private_files import make_folder, private, replacing, sync_file, sync_folder
from appserver.support.tasks import in_worker


class FileLog:
    """One file, read as if it followed the leading parts of others: that is how the reference stores a fork."""

    def __init__(self, path: Path, file: IO[bytes] | None = None, bases: Sequence[tuple[IO[bytes], int]] = ()) -> None:
        """Without `file`, the first append creates it."""
        self.path = path
        self.inherited = sum(length for _, length in bases)
        self.size = self.inherited + (os.fstat(file.fileno()).st_size if file else 0)
        self.on_close: Callable[[], None] = lambda: None  # Gives up the writer's lock.
        self._file = file
        self._bases = bases
        self._unsynced_folders: list[Path] = []
        self._uncut: int | None = None  # The length that the file should have, if cutting it back has failed.

    def read(self, offset: int, size: int) -> bytes:
        for file, length in self._bases:
            if offset < length:
                return os.pread(file.fileno(), min(size, length - offset), offset)
            offset -= length
        if held := self._file:
            return os.pread(held.fileno(), size, offset)
        with open(self.path, "rb", 0) as file:
            return os.pread(file.fileno(), size, offset)

    def append(self, data: bytes) -> int:
        if self._file is None:
            self._unsynced_folders += [self.path.parent, *make_folder(self.path.parent, sync=False)]
            self._file = open_to_append(self.path)
        self._finish_cutting()
        fd = self._file.fileno()
        end = os.fstat(fd).st_size
        gap = b"\n" if end and os.pread(fd, 1, end - 1) != b"\n" else b""  # A crash tore the last line.
        rest = memoryview(gap + data)
        try:
            while rest:
                rest = rest[os.write(fd, rest) :]
        except OSError:
            self.cut(self.inherited + end)  # Takes back only bytes that nobody has been told of.
            raise
        self.size = self.inherited + end + len(gap) + len(data)
        return self.size - len(data)

    def cut(self, size: int) -> None:
        self.size = size
        self._uncut = size - self.inherited
        with contextlib.suppress(OSError):  # The next append tries again, and fails if it cannot.
            self._finish_cutting()
            if not size:  # A thread has no file until it has a record.
                self.path.unlink()
                self._file = None

    async def confirm(self) -> None:
        """The kernel has what was appended, and the lock cannot be taken from a live process."""

    async def commit(self) -> None:
        await self._follow_path()
        if self._file:
            await in_worker(self._sync, self._file, urgent=True)

    async def lost(self) -> None:
        await anyio.sleep_forever()

    async def close(self) -> None:
        try:
            with contextlib.suppress(OSError):
                self._finish_cutting()
                if self._file and self.path.parent.exists():
                    await self._follow_path()  # It may have been swapped since the last sync.
        finally:
            self._file = None  # It closes with its last reference, so never under a worker that is syncing it.
            self.on_close()

    def _finish_cutting(self) -> None:
        if self._file and self._uncut is not None:
            os.ftruncate(self._file.fileno(), self._uncut)
        self._uncut = None

    def _sync(self, file: IO[bytes]) -> None:
        sync_file(file.fileno())
        while self._unsynced_folders:
            sync_folder(self._unsynced_folders[-1])
            self._unsynced_folders.pop()

    async def _follow_path(self) -> None:
        """If a copy has taken the file's place, or nothing has, put back what we hold."""
        if not (file := self._file):
            return
        held = os.fstat(file.fileno())
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samestat(held, self.path.stat()):
                return
        if held.st_nlink and not self.path.parent.exists():
            return  # It was moved with the home, and our writes follow it.
        log("info", "rollout was replaced; restoring it", path=str(self.path))
        restored = await in_worker(self._restore, file, held.st_size, urgent=True)
        appended_meanwhile = os.fstat(file.fileno()).st_size - held.st_size
        restored.write(os.pread(file.fileno(), appended_meanwhile, held.st_size))
        self._file = restored

    def _restore(self, file: IO[bytes], size: int) -> IO[bytes]:
        aside = displaced(self.path)
        with contextlib.suppress(FileNotFoundError):
            os.link(self.path, aside)
        with replacing(self.path) as restored:
            for offset in range(0, size, CHUNK):
                restored.write(os.pread(file.fileno(), min(CHUNK, size - offset), offset))
        if aside.exists() and _is_prefix(aside, self.path):
            aside.unlink()
        return open_to_append(self.path)


def open_to_append(path: Path) -> IO[bytes]:
    return open(path, "a+b", 0, opener=private)


def _is_prefix(part: Path, whole: Path) -> bool:
    with part.open("rb") as first, whole.open("rb") as second:
        return all(chunk == second.read(len(chunk)) for chunk in iter(lambda: first.read(CHUNK), b""))
