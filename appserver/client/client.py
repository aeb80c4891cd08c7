"""Starting a server, and what can be asked of it."""

import contextlib
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any

import anyio

from appserver import __version__
from appserver.client.approvals import ApprovalHandler, Approver
from appserver.client.events import Event
from appserver.client.link import Carrier, Link
from appserver.client.process import OUR_SERVER, ServerProcess
from appserver.client.seeding import seeded
from appserver.client.thread import Thread
from appserver.protocol.errors import RpcError
from appserver.support.tasks import task_group

HELLO = {"clientInfo": {"name": "appserver_client", "version": __version__}, "capabilities": {"experimentalApi": True}}


class Client:
    """Made by `connect`. Any number of tasks may use it at once."""

    def __init__(self, link: Link) -> None:
        self._link = link
        # Taken without yielding, so that an interrupt that follows a prompt cannot overtake it.
        self._turns: defaultdict[str, anyio.Lock] = defaultdict(lambda: anyio.Lock(fast_acquire=True))

    async def resume_or_start(
        self,
        thread_id: str | None = None,
        *,
        instructions: str = "",
        history: Iterable[Mapping[str, Any]] | None = None,
        **params: Any,
    ) -> Thread:
        """Resume the thread. With no id, or if the server refuses, start a fresh one that is told of `history`.

        `history` is chat-completions messages, ending with the user message about to be sent.
        `params` are further fields of `thread/resume` and `thread/start`.
        """
        opened, refusal = None, None
        if thread_id:
            wanted = {"threadId": thread_id, "excludeTurns": True}
            try:
                opened = await self.request("thread/resume", params | wanted | _developer(instructions))
            except RpcError as error:
                refusal = error
        resumed = opened is not None
        if opened is None:
            opened = await self.request("thread/start", params | _developer(seeded(instructions, history or ())))
        opened_id = opened["thread"]["id"]
        return Thread(opened_id, instructions, resumed, refusal, self._link, self._turns[opened_id])

    async def request(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        """Call any method and return its result. Raises RpcError if the server refuses."""
        return await self._link.request(method, dict(params or {}))

    def events(self) -> contextlib.AbstractContextManager[AsyncIterator[Event]]:
        """Every notification that comes within the `with` block, of whatever thread."""
        return self._link.listen()


@contextlib.asynccontextmanager
async def connect(
    command: Sequence[str | os.PathLike[str]] | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    *,
    on_approval: ApprovalHandler | None = None,
) -> AsyncIterator[Client]:
    """Run a server for the length of the block. `command` is its whole argv, and `env` its whole environment."""
    if isinstance(command, str) or (command is not None and not command):
        raise TypeError(f"command must be a list of a program and its arguments, not {command!r}")
    # In a session of its own, a Ctrl-C at the terminal reaches only the host, which decides what it means.
    server = ServerProcess(await anyio.open_process(command or OUR_SERVER, env=env, cwd=cwd, start_new_session=True))
    async with attached(server, on_approval) as client:
        yield client


@contextlib.asynccontextmanager
async def attached(server: Carrier, on_approval: ApprovalHandler | None = None) -> AsyncIterator[Client]:
    """A client of whatever server the carrier reaches."""
    link = Link(server)
    async with task_group() as tasks:
        tasks.start_soon(link.run)
        tasks.start_soon(Approver(link, on_approval).run, tasks)
        try:
            await link.request("initialize", HELLO)
            link.send({"method": "initialized"})
            yield Client(link)
        finally:
            server.close()


def _developer(instructions: str) -> dict[str, str]:
    return {"developerInstructions": instructions} if instructions else {}
