"""The core in this process, as a server that a front or a command can be a client of."""

import contextlib
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import anyio

from appserver.client.connection.link import Link
from appserver.client.connection.process import ServerExited
from appserver.client.open_threads import OpenThread, OpenThreads
from appserver.client.results import TurnResult
from appserver.client.turn_follower import EventHandler, Follower
from appserver.config.layers import ConfigSource
from appserver.fronts.daemon_link import DaemonLink
from appserver.methods import server_lifecycle
from appserver.rpc.connection import Connection
from appserver.rpc.in_memory import MemoryTransport
from appserver.rpc.outbox import Outbox
from appserver.support.jsons import Json
from appserver.support.tasks import task_group
from appserver.threads.manager import Manager

if TYPE_CHECKING:
    from appserver.environment.editor_buffers import EditorFiles


class InProcess:
    """A `Carrier` whose server runs in this event loop, or in the home's daemon. Signals are left to the caller."""

    def __init__(
        self,
        source: ConfigSource,
        origin: str = "vscode",
        room: Callable[[], Awaitable[None]] | None = None,
        one_shot: bool = False,
        manager: Manager | None = None,
        editor_files: Callable[[str], "EditorFiles | None"] = lambda session_id: None,
    ) -> None:
        """`origin` is the `source` of new threads. While `room` waits, the server is not read, and so slows down.

        A `one_shot` server is closed after its client's turn, so it starts none for a thread's queue or goal.
        With a `manager`, it is one more caller of a core that is running, and that goes on afterwards.
        `editor_files` gives the editor through which a thread reads and writes text, if any.
        """
        self._source = replace(source, caller=replace(source.caller, origin=origin, one_shot=one_shot))
        self._shared = manager
        self._room = room
        self._editor_files = editor_files
        self._unsent = Outbox()
        near, self._far = MemoryTransport.pair()
        self._near: MemoryTransport | DaemonLink = near
        self._connection = Connection(self._far)
        self._deadline = math.inf  # For hooks and unread output, once it has been hurried.
        self._manager: Manager | None = None
        self._waiting_for_room = anyio.CancelScope()

    def write(self, line: bytes) -> None:
        self._unsent.put(line)

    def close(self) -> None:
        """As at the end of a server's stdin: what was sent is answered, and running turns are stored as interrupted."""
        self._unsent.close()
        self.stop_waiting_for_room()

    def stop_waiting_for_room(self) -> None:
        """For good. A server that is to stop must not be held up by a reader that has stopped reading."""
        self._room = None
        self._waiting_for_room.cancel()

    def hurry(self) -> None:
        """As at a signal: `close`, with less time for requests and hooks."""
        self._deadline = min(self._deadline, anyio.current_time() + server_lifecycle.AFTER_SIGNAL)
        if self._manager:  # It is closing already.
            server_lifecycle.hurry(self._manager, self._deadline)
        if isinstance(self._near, DaemonLink):
            self._near.hurry()
        self._connection.stop_reading()
        self.close()

    async def run(self, on_line: Callable[[bytes], None]) -> ServerExited:
        # Shielded, so that a caller who is being cancelled can still interrupt its turn and have it stored.
        status = 0
        with anyio.CancelScope(shield=True):
            if self._source.caller.may_use_daemon and not self._shared and (link := DaemonLink.open(self._source)):
                self._near.close()
                self._near = link
            async with task_group() as tasks:
                tasks.start_soon(self._send)
                tasks.start_soon(self._deliver, on_line)
                try:
                    if isinstance(self._near, DaemonLink):
                        status = await self._near.ended()
                    else:
                        await self._serve()
                finally:
                    self._far.close()
                    self.close()
                    tasks.cancel_scope.deadline = anyio.current_time() + server_lifecycle.AFTER_SIGNAL / 4
        self._near.close()
        return ServerExited(status, "")

    async def _serve(self) -> None:
        async with task_group() as writer:
            writer.start_soon(self._connection.write)
            if self._shared:
                self._shared.editor_files[self._source.caller] = self._editor_files
                await server_lifecycle.serve_guest(self._shared, self._connection, self._source)
            else:
                await self._serve_alone()
            self._connection.finish(server_lifecycle.AFTER_SIGNAL / 4)

    def _begin_closing(self, manager: Manager) -> None:
        """As soon as the input ends, since a request that is still running may be waiting for a silent store."""
        self._manager = manager
        server_lifecycle.hurry(manager, min(self._deadline, self._connection.ended_at + server_lifecycle.AFTER_EOF))

    async def _serve_alone(self) -> None:
        async with server_lifecycle.running(self._source) as manager:
            manager.editor_files[self._source.caller] = self._editor_files
            self._connection.on_end = lambda: self._begin_closing(manager)
            await server_lifecycle.serve(manager, self._connection, self._source)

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
                    with anyio.CancelScope() as self._waiting_for_room:
                        await self._room()


async def follow_turn(
    threads: OpenThreads, thread_id: str, method: str, params: Json, on_event: EventHandler | None = None
) -> TurnResult:
    """Start a turn on a thread that a front has opened, and wait for its end. If this is cancelled, so is the turn."""
    thread = OpenThread(thread_id, subscribed=True)
    return await Follower(threads, thread, on_event, keep_items=False).start(method, params)


def interrupt(link: Link, thread_id: str) -> None:
    """Interrupt whatever turn runs once the requests before this one have taken effect."""
    link.call("turn/interrupt", {"threadId": thread_id, "turnId": ""})
