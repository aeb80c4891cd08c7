"""A process on an executor. Its output is numbered, so what a dropped link missed is read again in its place."""

import contextlib
import heapq
import signal
from collections.abc import AsyncIterator
from typing import Any, Self

import anyio

from appserver.environment import wire
from appserver.environment.environment import Lost
from appserver.environment.remote.connection import Connection, Dropped, Malformed, Refusal
from appserver.environment.remote.link import Link
from appserver.support.clock import new_id
from appserver.support.jsons import Json
from appserver.support.process import Sink, StreamName

MAX_WAITING = 3 * wire.KEPT  # Beyond this, the oldest output that has not been passed on is dropped.
ACKNOWLEDGE_AFTER = wire.KEPT // 8
LAST_OUTPUT_SECONDS = 0.1  # After the exit, for output that is on its way. What it left running may hold the pipes.
REPEAT_SECONDS = 20  # The reference's executor forgets a process 30 s after its end, and would then start it again.
LOST = b"\n... some output was lost on the way from the executor ...\n"


class RemoteProcess:
    """Leaving the `async with` block kills it, unless it was disowned."""

    wrapped = False  # The executor says for itself when all that the process started has ended.

    def __init__(self, link: Link, process_id: str, session: str | None, merge: bool = True) -> None:
        self._link = link
        self._id = process_id
        self._session = session
        self._merge = merge
        self._disowned = False
        self._connection: Connection | None = None  # On which we have missed nothing.
        self._waiting: list[tuple[int, StreamName, bytes]] = []  # A heap, by number. An exit takes a number too.
        self._weight = 0
        self._passed = 0  # The number of the last piece that was passed on.
        self._settled = 0  # A piece up to this number that has not come never will.
        self._unacknowledged = 0
        self._code: int | None = None
        self._last: int | None = None  # The number of its closing, after which there is no more.
        self._news = anyio.Event()

    async def __aenter__(self) -> Self:
        self._link.listeners[self._id] = self
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._link.listeners.get(self._id) is self:
            del self._link.listeners[self._id]
        if not self._disowned:
            self.signal(signal.SIGKILL)

    async def start(self, method: str, params: Json) -> Any:
        """A start that a drop cut off is sent again. The executor refuses a repeat, so the program runs once."""
        self._connection, greeting = await self._link.reach()
        self._session, sent_at = self._link.session, anyio.current_time()
        try:
            return await self._link.ask(method, params, once=True)
        except Dropped as error:
            if isinstance(error, Malformed) or not self._connection.fault:
                raise Lost(error) from None
        async with self._in_its_session():
            if not greeting.ours and anyio.current_time() - sent_at >= REPEAT_SECONDS:
                return None  # `run` reads on if the executor knows it, and else says that it is lost.
            try:
                return await self._link.ask(method, params, once=True)
            except Refusal as refusal:
                if "already exists" not in str(refusal):
                    raise
        return None

    async def run(self, sink: Sink) -> int:
        """Raises OSError if the process is lost."""
        deadline = float("inf")
        while True:
            self._news = news = anyio.Event()
            await self._pass_on(sink)
            if self._last is not None and self._passed >= self._last:
                return -1 if self._code is None else self._code
            if not self._connection or self._connection.fault:
                await self._catch_up()
                continue
            if self._code is not None:
                deadline = min(deadline, anyio.current_time() + LAST_OUTPUT_SECONDS)
                if anyio.current_time() >= deadline:
                    return self._code
            with anyio.CancelScope(deadline=deadline):
                await news.wait()

    async def wait(self) -> int:
        async def discard(_: StreamName, data: bytes) -> None:
            """Nobody is listening."""

        return await self.run(discard)

    async def write(self, data: bytes) -> None:
        params = {"processId": self._id, "chunk": wire.to_base64(data), "writeId": new_id()}
        try:
            answer = await self._link.ask("process/write", params)  # A repeat with the same id is not typed again.
        except OSError as error:
            raise BrokenPipeError(str(error)) from None
        if answer != {"status": "accepted"}:
            raise BrokenPipeError("stdin is closed")

    def close_stdin(self) -> None:
        self._link.tell(wire.OURS + "close_stdin", wire.pack([self._id]))

    def interrupt(self) -> None:
        self._link.tell("process/signal", {"processId": self._id, "signal": "interrupt"})

    def signal(self, number: int) -> bool:
        """The wire has only an interrupt and a kill."""
        if alive := self._last is None:
            if number == signal.SIGINT:
                self.interrupt()
            elif number:
                self._link.tell("process/terminate", {"processId": self._id})
        return alive

    def disown(self) -> None:
        self._disowned = True

    def hear(self, method: str, params: Json) -> None:
        if method == "process/output":
            self._take_chunk(params)
        elif method == "process/exited":
            self._code = _number(params["exitCode"])
            self._take(params["seq"], "stdout", b"")
        elif method == "process/closed":
            self._last = _number(params["seq"])
            self._take(params["seq"], "stdout", b"")

    def wake(self) -> None:
        self._news.set()

    def _take_chunk(self, chunk: Json) -> None:
        stream: StreamName = "stderr" if chunk["stream"] == "stderr" and not self._merge else "stdout"
        self._take(chunk["seq"], stream, wire.from_base64(chunk["chunk"]))

    def _take(self, number: int, stream: StreamName, data: bytes) -> None:
        if _number(number) > self._passed:
            heapq.heappush(self._waiting, (number, stream, data))
            self._weight += len(data) + wire.CHUNK_WEIGHT
            while self._weight > MAX_WAITING:
                self._settled = max(self._settled, self._oldest()[0])
        self._news.set()

    def _oldest(self) -> tuple[int, StreamName, bytes]:
        piece = heapq.heappop(self._waiting)
        self._weight -= len(piece[2]) + wire.CHUNK_WEIGHT
        return piece

    async def _pass_on(self, sink: Sink) -> None:
        while True:
            following = min(self._waiting[0][0], self._settled + 1) if self._waiting else self._settled + 1
            if (missing := following - self._passed - 1) > 0:
                self._passed = following - 1
                # A replay has no piece for the exit or the closing.
                if missing > (self._code is not None) + (self._last is not None and self._last < following):
                    await sink("stdout", LOST)
            elif self._waiting and self._waiting[0][0] <= self._passed + 1:
                number, stream, data = self._oldest()
                if number > self._passed:  # Or else a replay has brought it twice.
                    self._passed = number
                    self._acknowledge(len(data) + wire.CHUNK_WEIGHT)
                    if data:
                        await sink(stream, data)
            else:
                return

    def _acknowledge(self, weight: int) -> None:
        self._unacknowledged += weight
        if self._unacknowledged > ACKNOWLEDGE_AFTER and self._link.greeting and self._link.greeting.ours:
            self._unacknowledged = 0
            self._link.tell(wire.OURS + "heard", wire.pack([self._id, self._passed]))

    async def _catch_up(self) -> None:
        if self._connection and isinstance(self._connection.fault, Malformed):
            raise Lost(self._connection.fault)
        async with self._in_its_session() as connection:
            params = {"processId": self._id, "afterSeq": self._passed, "maxBytes": MAX_WAITING, "waitMs": 0}
            answer = await self._link.ask("process/read", params)
            try:
                for chunk in answer["chunks"]:
                    self._take_chunk(chunk)
                self._settled = max(self._settled, last := _number(answer["nextSeq"]) - 1)
                if answer["exited"]:
                    self._code = -1 if answer["exitCode"] is None else _number(answer["exitCode"])
                if answer["closed"]:
                    self._last = last
            except (ValueError, TypeError, LookupError):
                raise Malformed("a malformed answer to `process/read`") from None
            self._connection = connection

    @contextlib.asynccontextmanager
    async def _in_its_session(self) -> AsyncIterator[Connection]:
        try:
            connection, greeting = await self._link.reach()
            if greeting.session != self._session:
                raise OSError("its session on the executor has ended")
            yield connection
        except OSError as error:
            raise Lost(error) from None


def _number(value: object) -> int:
    if type(value) is not int or abs(value) >= 1 << 53:
        raise ValueError("not a whole number")
    return value
