"""The bytes of one rollout, wherever a store keeps them."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import anyio

CHUNK = 1 << 20


class TakenOver(OSError):
    """Another server has become the thread's writer."""


class InDoubt(OSError):
    """A commit was sent, and no answer came."""


class Log(Protocol):
    """One rollout's lines. An offset means the same in every store. Whatever fails raises OSError.

    `read`, `append` and `cut` do not wait: they are called under cancellation, and a worker thread may call `read`.
    """

    @property
    def path(self) -> Path | None:
        """Only for showing. A thread can be stored and have none."""

    @property
    def size(self) -> int: ...

    def read(self, offset: int, size: int) -> bytes:
        """It works after `close` too, as a page of history may still be in the making."""

    def append(self, data: bytes) -> int:
        """Take all of the lines or none, and return their offset."""

    def cut(self, size: int) -> None:
        """Take back everything from this offset on, after a commit has failed."""

    async def confirm(self) -> None:
        """Return once what was appended would outlive this server, which is still the writer."""

    async def commit(self) -> None:
        """Return once what was appended would outlive a power cut."""

    async def lost(self) -> None:
        """Return when another server has taken the thread, which in some stores is never."""

    async def close(self) -> None:
        """Stop being the writer. It never raises."""


class MemoryLog:
    """For a thread that is ephemeral, and for a context that is not its thread's own."""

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

    def cut(self, size: int) -> None:
        del self._data[size:]

    async def confirm(self) -> None:
        """Nothing is meant to outlive the server."""

    async def commit(self) -> None:
        """There is no disk to reach."""

    async def lost(self) -> None:
        await anyio.sleep_forever()

    async def close(self) -> None:
        """The bytes go with the object."""


def lines(log: Log, start: int = 0, end: int | None = None, chunk: int = CHUNK) -> Iterator[bytes]:
    """The lines that the log holds now, whatever is appended meanwhile."""
    end = log.size if end is None else end
    return iter(io.BufferedReader(_Stretch(log, start, end), min(chunk, end + 1)))


class _Stretch(io.RawIOBase):
    """A stretch of a log as a file, so that the standard library can split it into lines."""

    def __init__(self, log: Log, start: int, end: int) -> None:
        self._log = log
        self._offset = start
        self._end = end

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self._end - self._offset)
        data = self._log.read(self._offset, wanted) if wanted else b""
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)
