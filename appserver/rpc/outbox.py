"""What one connection has yet to write, and the one rule by which waiting deltas merge."""

from collections import deque
from typing import NamedTuple

import anyio

from appserver.rpc.messages import encode
from appserver.support.clock import now_ms
from appserver.support.jsons import Json

MAX_MERGED = 4096


class Stream(NamedTuple):
    """What successive deltas have in common: the method, and every param but the text."""

    method: str
    params: Json


class Deltas:
    """Adjacent deltas of one stream. Sizes are UTF-8 bytes, and no delta is ever split."""

    __slots__ = ("parts", "size", "stream")

    def __init__(self, stream: Stream, text: str, size: int) -> None:
        self.stream = stream
        self.parts = [text]
        self.size = size

    def absorb(self, stream: Stream, text: str, size: int) -> bool:
        if self.size + size > MAX_MERGED or (stream is not self.stream and stream != self.stream):
            return False
        self.parts.append(text)
        self.size += size
        return True

    @property
    def text(self) -> str:
        return "".join(self.parts)


LIMIT = 16 << 20
CAUGHT_UP = LIMIT // 2  # Once full, it counts as full down to this, or a trickle would pass for keeping up.
BATCH = 64 << 10
ENVELOPE = 256  # What a delta's method and ids add to its text, roughly.


def notification(method: str, params: object) -> bytes:
    return encode({"method": method, "params": params, "emittedAtMs": now_ms()})


class Outbox:
    """There is no timer: the writer takes what is there whenever the peer can, and only deltas that wait merge.

    Putting never blocks and never drops. Whatever produces without end awaits `room` between puts.
    """

    def __init__(self) -> None:
        self._entries: deque[bytes | Deltas] = deque()
        self._size = 0
        self._behind = False
        self._closed = False
        self._filled = anyio.Event()
        self._overflowed = anyio.Event()
        self._relieved = anyio.Event()

    @property
    def full(self) -> bool:
        return self._behind and not self._closed

    def put(self, message: bytes) -> None:
        self._add(message, len(message))

    def put_delta(self, stream: Stream, text: str, size: int) -> None:
        last = self._entries[-1] if self._entries else None
        if isinstance(last, Deltas) and last.absorb(stream, text, size):
            self._grow(size)
        else:
            self._add(Deltas(stream, text, size), size + ENVELOPE)

    async def room(self) -> None:
        while self.full:
            await self._relieved.wait()

    async def overflow(self) -> None:
        while not self.full:
            self._overflowed = anyio.Event()
            await self._overflowed.wait()

    async def take(self) -> list[bytes]:
        """The next messages to write, or none once the outbox is closed and empty."""
        while not self._entries and not self._closed:
            self._filled = anyio.Event()
            await self._filled.wait()
        goal, batch = self._size - BATCH, []
        while self._entries and self._size > goal:
            entry = self._entries.popleft()
            if isinstance(entry, Deltas):
                params: Json = entry.stream.params | {"delta": entry.text}
                batch.append(notification(entry.stream.method, params))
                self._size -= entry.size + ENVELOPE
            else:
                batch.append(entry)
                self._size -= len(entry)
        if self._behind and self._size <= CAUGHT_UP:
            self._behind = False
            self._relieved.set()
            self._relieved = anyio.Event()
        return batch

    def close(self) -> None:
        """Accept nothing more. What is already here can still be taken."""
        self._closed = True
        self._filled.set()
        self._relieved.set()

    def _add(self, entry: bytes | Deltas, size: int) -> None:
        if not self._closed:
            self._entries.append(entry)
            self._grow(size)
            self._filled.set()

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > LIMIT:
            self._behind = True
            self._overflowed.set()
