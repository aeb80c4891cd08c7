"""A process that a server has started here. Its output is numbered and kept, for a server that comes back to it."""

import contextlib
import signal
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

import anyio

from appserver.environment import wire
from appserver.environment.environment import Process, StreamName
from appserver.support.jsons import Json

LINGER_POLL = 0.5  # Seconds.


class Chunk(NamedTuple):
    """A piece of output."""

    seq: int
    stream: str
    data: bytes
    end: int  # The weight of all output up to here.

    def to_wire(self) -> Json:
        return {"seq": self.seq, "stream": self.stream, "chunk": wire.to_base64(self.data)}


class Served:
    """With `acknowledged`, the server says how far it has heard, and the process waits rather than lose any output."""

    def __init__(
        self,
        process_id: str,
        notify: Callable[[str, Json], None],
        room: Callable[[], Awaitable[None]],
        tty: bool,
        acknowledged: bool,
    ) -> None:
        self.process: Process | None = None
        self.failure: OSError | None = None  # Why it did not start.
        self.launched = anyio.Event()
        self.exit_code: int | None = None
        self.closed = False
        self.scope = anyio.CancelScope()
        self._id = process_id
        self._notify = notify
        self._room = room
        self._tty = tty
        self._acknowledged = acknowledged
        self._chunks = deque[Chunk]()
        self._seq = 0
        self._weight = 0
        self._dropped = 0  # The weight of what is no longer kept.
        self._heard = 0
        self._writes = deque[str](maxlen=100)
        self._changed = anyio.Event()

    @property
    def kept(self) -> int:
        return self._weight - self._dropped

    async def live(self, launching: AbstractAsyncContextManager[Process]) -> None:
        try:
            with self.scope:
                async with launching as self.process:
                    self.launched.set()
                    self._exit(await self.process.run(self._take))
                    # What it left in the background must not block on a full pipe.
                    while not self.process.wrapped and self.process.signal(0):
                        await anyio.sleep(LINGER_POLL)
                        await self.process.run(_discard)
        except OSError as error:
            self.failure = error
        finally:
            self.launched.set()
            self.closed = True
            if not self.failure:
                self._exit(128 + signal.SIGKILL)
                self._announce("process/closed", {})

    async def read(self, after: int, most: int, wait_ms: int) -> Json:
        self.heard(after)
        with anyio.move_on_after(wait_ms / 1000):
            while self._seq <= after and not self.closed:
                await self._changed.wait()
        chunks: list[Chunk] = []
        whole = True
        for chunk in (chunk for chunk in self._chunks if chunk.seq > after):
            if not (whole := (most := most - len(chunk.data)) >= 0 or not chunks):
                break
            chunks.append(chunk)
        return {
            "chunks": [chunk.to_wire() for chunk in chunks],
            "nextSeq": (self._seq if whole else chunks[-1].seq) + 1,
            "exited": self.exit_code is not None,
            "exitCode": self.exit_code,
            "closed": self.closed and whole,
            "failure": self.failure and str(self.failure),
            "sandboxDenied": False,
        }

    async def write(self, data: bytes, write_id: str | None) -> str:
        await self.launched.wait()
        if write_id in self._writes:  # The link dropped before the answer.
            return "accepted"
        if write_id:
            self._writes.append(write_id)
        with contextlib.suppress(BrokenPipeError):
            if self.process and not self.closed:
                await self.process.write(data)
                return "accepted"
        return "stdinClosed"

    def heard(self, seq: int) -> None:
        if self._chunks and (position := min(seq - self._chunks[0].seq, len(self._chunks) - 1)) >= 0:
            self._heard = max(self._heard, self._chunks[position].end)
            self._wake()

    async def _take(self, stream: StreamName, data: bytes) -> None:
        self._weight += len(data) + wire.CHUNK_WEIGHT
        self._chunks.append(chunk := Chunk(self._seq + 1, "pty" if self._tty else stream, data, self._weight))
        self._announce("process/output", chunk.to_wire())
        while self.kept > wire.KEPT and (self._chunks[0].end <= self._heard or not self._acknowledged):
            self._dropped = self._chunks.popleft().end
        while self._acknowledged and self._weight - self._heard > wire.KEPT:
            await self._changed.wait()
        await self._room()

    def _exit(self, code: int) -> None:
        if self.exit_code is None:
            self.exit_code = code
            self._announce("process/exited", {"exitCode": code, "sandboxDenied": False})

    def _announce(self, method: str, params: Json) -> None:
        self._seq += 1
        self._notify(method, {"processId": self._id, "seq": self._seq, **params})
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


async def _discard(_: StreamName, data: bytes) -> None:
    """The command has exited, so nobody is listening."""
