"""A thread's bytes on this machine, where the fold can read them by offset without waiting."""

import os
import tempfile
import weakref

import anyio

from appserver.rollout.log import CHUNK


class Spool:
    """A temporary file that has no name, so it is private, and goes with its last user however the server ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size = 0

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), max(0, min(size, self.size - offset)), offset)

    def append(self, data: bytes) -> int:
        """All of it or none. Returns its offset."""
        start, written = self.size, 0
        while written < len(data):
            written += os.pwrite(self._file.fileno(), memoryview(data)[written:], start + written)
        self.size += written
        return start

    def beginning(self, size: int) -> "Spool":
        """A copy of the first so many bytes."""
        copy = Spool()
        for offset in range(0, size, CHUNK):
            copy.append(self.read(offset, min(CHUNK, size - offset)))
        return copy


class SpooledLog:
    """A thread as it was when it was fetched, to read. The spool may grow behind it."""

    path = None

    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self.size = spool.size

    def read(self, offset: int, size: int) -> bytes:
        return self.spool.read(offset, size)

    def append(self, data: bytes) -> int:
        raise OSError("the thread is open only for reading")

    def cut(self, size: int) -> None:
        """Nothing can have been appended."""

    async def confirm(self) -> None:
        """Nothing can have been appended."""

    async def commit(self) -> None:
        """Nothing can have been appended."""

    async def lost(self) -> None:
        await anyio.sleep_forever()

    async def close(self) -> None:
        """The spool goes with its last user."""
