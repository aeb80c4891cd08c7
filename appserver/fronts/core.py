"""The core in this process, as a server that a front or a command can be a client of."""

import contextlib
from collections.abc import Awaitable, Callable

import anyio

from appserver.client.connection.process import ServerExited
from appserver.config.layers import ConfigSource
from appserver.methods import server
from appserver.rpc.connection import Connection
from appserver.rpc.memory import MemoryTransport
from appserver.rpc.outbox import Outbox
from appserver.support.tasks import task_group


class InProcess:
    """A `Carrier` whose server runs in this event loop. Signals are left to the caller."""

    def __init__(
        self,
        source: ConfigSource,
        origin: str = "vscode",
        room: Callable[[], Awaitable[None]] | None = None,
        one_shot: bool = False,
    ) -> None:
        """`origin` is the `source` of new threads. While `room` waits, the server is not read, and so slows down.

        A `one_shot` server is closed after its client's turn, so it starts none for a thread's queue or goal.
        """
        self._source = source
        self._origin = origin
        self._room = room
        self._one_shot = one_shot
        self._unsent = Outbox()
        self._near, self._far = MemoryTransport.pair()
        self._connection = Connection(self._far)
        self._grace = server.AFTER_EOF

    def write(self, line: bytes) -> None:
        self._unsent.put(line)

    def close(self) -> None:
        """As at the end of a server's stdin: what was sent is answered, and running turns are stored as interrupted."""
        self._unsent.close()

    def hurry(self) -> None:
        """As at a signal: `close`, with less time for requests and hooks."""
        self._grace = server.AFTER_SIGNAL
        self._connection.stop_reading()
        self.close()

    async def run(self, on_line: Callable[[bytes], None]) -> ServerExited:
        # Shielded, so that a caller who is being cancelled can still interrupt its turn and have it stored.
        with anyio.CancelScope(shield=True):
            async with task_group() as tasks:
                tasks.start_soon(self._send)
                tasks.start_soon(self._deliver, on_line)
                try:
                    await self._serve()
                finally:
                    self._far.close()
                    self.close()
                    tasks.cancel_scope.deadline = anyio.current_time() + server.AFTER_SIGNAL / 4
        self._near.close()
        return ServerExited(0, "")

    async def _serve(self) -> None:
        async with task_group() as writer:
            writer.start_soon(self._connection.write)
            async with server.running(self._source, self._origin) as manager:
                manager.one_shot = self._one_shot
                await server.serve(manager, self._connection)
                server.hurry(manager, self._connection.ended_at + self._grace)
            self._connection.finish(server.AFTER_SIGNAL / 4)

    async def _send(self) -> None:
        with contextlib.suppress(anyio.BrokenResourceError):
            while lines := await self._unsent.take():
                await self._near.send(lines)
        self._near.stop_sending()

    async def _deliver(self, on_line: Callable[[bytes], None]) -> None:
        with contextlib.suppress(anyio.EndOfStream):
            while True:
                for line in filter(None, await self._near.receive()):
                    on_line(line)
                if self._room:
                    await self._room()
