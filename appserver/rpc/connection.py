"""One client, whatever carries its messages."""

import math
from collections.abc import Awaitable, Callable, Coroutine
from typing import Protocol

import anyio

from appserver.protocol.errors import RpcError
from appserver.rpc.initialize import Peer
from appserver.rpc.messages import Invalid, Notification, RequestId, Response, RpcRequest, decode, encode
from appserver.rpc.outbox import Outbox, Stream, notification

MAX_IN_FLIGHT = 1024
SLOT_BYTES = 32 << 10
HANG_UP_POLL = 0.25
ANSWER_GRACE = 2  # Seconds that requests already read have to finish, once the peer stops sending.


class Transport(Protocol):
    """Carries whole messages to and from one peer."""

    async def receive(self) -> list[bytes | None]:
        """The next messages, with None for one that was too long. Raises `anyio.EndOfStream`."""

    async def send(self, messages: list[bytes]) -> None:
        """Raises `anyio.BrokenResourceError` if the peer is gone."""


class Connection:
    """One client: it reads the client's messages, and queues ours for it."""

    def __init__(
        self,
        transport: Transport,
        peer: Peer | None = None,
        patience: float | None = None,
        hung_up: Callable[[], bool] = lambda: False,
    ) -> None:
        """`patience` is how many seconds the outbox may stay full before the peer is dropped."""
        self.peer = peer
        self.outbox = Outbox()
        self.ended_at = math.inf  # When the peer stopped sending.
        self.on_end: Callable[[], None] = lambda: None  # Called then, while its requests may still be running.
        self._transport = transport
        self._patience = patience
        self._hung_up = hung_up
        self._slots = anyio.Semaphore(MAX_IN_FLIGHT, fast_acquire=True)
        self._reading = anyio.CancelScope()
        self._writing = anyio.CancelScope()

    def wants(self, method: str) -> bool:
        return self.peer is not None and method not in self.peer.opted_out

    def notify(self, method: str, params: object) -> None:
        if self.wants(method):
            self.outbox.put(notification(method, params))

    def forward(self, method: str, message: bytes) -> None:
        """Send a notification that has been encoded once for all of its readers."""
        if self.wants(method):
            self.outbox.put(message)

    def notify_delta(self, stream: Stream, text: str, size: int) -> None:
        if self.wants(stream.method):
            self.outbox.put_delta(stream, text, size)

    def respond(self, request_id: RequestId | None, result: object) -> None:
        outcome = {"error": result.to_wire()} if isinstance(result, RpcError) else {"result": result}
        self.outbox.put(encode({"id": request_id, **outcome}))

    async def room(self) -> None:
        await self.outbox.room()

    async def read(
        self,
        on_request: Callable[[RpcRequest], Awaitable[None]],
        on_response: Callable[[Response], None],
        on_notification: Callable[[Notification], Coroutine[None, None, None]] | None = None,
        by_size: bool = False,
    ) -> None:
        """Run each request in a task of its own until the peer stops sending. A flood is read more slowly.

        With `by_size`, a long request takes up to a quarter of the slots, which bounds the memory of those that wait.
        """

        async def run(message: RpcRequest | Invalid, slots: int) -> None:
            try:
                if isinstance(message, RpcRequest):
                    await on_request(message)
                else:
                    self.respond(message.id, message.error)
                await self.room()  # Afterwards, so that a peer which is behind changes no order and can interrupt.
            finally:
                for _ in range(slots):
                    self._slots.release()

        async with anyio.create_task_group() as requests:
            with self._reading:
                while lines := await self._receive():
                    for line in lines:
                        if isinstance(message := decode(line), RpcRequest | Invalid):
                            slots = min(1 + len(line) // SLOT_BYTES, MAX_IN_FLIGHT // 4) if by_size and line else 1
                            for _ in range(slots):
                                await self._take_slot()
                            requests.start_soon(run, message, slots)
                        elif isinstance(message, Response):
                            on_response(message)
                        elif on_notification:  # In a task too, so that it starts after the requests before it.
                            requests.start_soon(on_notification, message)
            self.ended_at = min(self.ended_at, anyio.current_time())
            self.on_end()
            requests.cancel_scope.deadline = self.ended_at + (0 if self._reading.cancel_called else ANSWER_GRACE)

    async def write(self) -> None:
        """Write the outbox until it is closed and empty, or the peer is gone."""
        with self._writing:
            async with anyio.create_task_group() as watchdog:
                if self._patience is not None:
                    watchdog.start_soon(self._drop_if_stalled)
                try:
                    while messages := await self.outbox.take():
                        await self._transport.send(messages)
                except anyio.BrokenResourceError:
                    self.drop()
                watchdog.cancel_scope.cancel()

    def finish(self, grace: float) -> None:
        """Give the writer this long to send what is left."""
        self.outbox.close()
        self._writing.deadline = anyio.current_time() + grace

    def stop_reading(self) -> None:
        """Requests that are under way are cut off."""
        self._reading.cancel()

    def drop(self) -> None:
        self.stop_reading()
        self.finish(0)

    async def _take_slot(self) -> None:
        """While nothing is being read, the end of the input must be looked for some other way."""
        while not self._slots.value:
            with anyio.move_on_after(HANG_UP_POLL):
                return await self._slots.acquire()
            if self._hung_up():
                self.ended_at = min(self.ended_at, anyio.current_time())
                self._reading.deadline = self.ended_at + ANSWER_GRACE
        return self._slots.acquire_nowait()

    async def _drop_if_stalled(self) -> None:
        while True:
            await self.outbox.overflow()
            with anyio.move_on_after(self._patience) as waiting:
                await self.outbox.room()
            if waiting.cancelled_caught:
                self.drop()

    async def _receive(self) -> list[bytes | None]:
        try:
            while not (lines := await self._transport.receive()):
                pass
        except anyio.EndOfStream:
            return []
        return lines
