"""Handing each message of the core to the session that it belongs to."""

import contextlib
from collections.abc import Callable, Iterator

from appserver.client.connection.events import Event, Mailbox
from appserver.client.connection.process import ServerExited
from appserver.fronts.acp.backend import Backend
from appserver.fronts.acp.permission_requests import refuse
from appserver.protocol.errors import RpcError
from appserver.rpc.messages import RpcRequest

Inbox = Mailbox[RpcRequest | Event]


class Router:
    """Keeps an inbox for each session. A sub-agent's messages go to the session that it works for."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._inboxes: dict[str, Inbox] = {}  # By thread.
        self._openings = 0
        self._early: list[RpcRequest | Event] = []

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        """A thread's first events may come before its id is known here. Within this block they are kept for `claim`."""
        self._openings += 1
        try:
            yield
        finally:
            self._openings -= 1
            if not self._openings:
                self._deliver_early()

    def claim(self, thread_id: str) -> Inbox:
        inbox = self._inboxes[thread_id] = Inbox()
        early, self._early = self._early, []
        for message in early:
            if _thread_of(message) not in (thread_id, None):  # A warning about the config names no thread.
                self._early.append(message)
            elif not _is_unloading(message):  # That would be the end of the thread's previous life.
                inbox.put(message)
        return inbox

    def release(self, inbox: Inbox) -> None:
        self._inboxes = {thread_id: other for thread_id, other in self._inboxes.items() if other is not inbox}

    async def run(self, on_skills_changed: Callable[[], None]) -> None:
        try:
            async for message in self._backend.link.incoming:
                if message.method == "skills/changed":
                    on_skills_changed()
                    continue
                thread_id = _thread_of(message)
                if message.method == "turn/started" and thread_id and thread_id not in self._inboxes:
                    await self._adopt(thread_id)
                self._deliver(message)
        except ServerExited as exited:
            for inbox in self._inboxes.values():
                inbox.end(exited)

    def _deliver(self, message: RpcRequest | Event) -> None:
        if inbox := self._inboxes.get(_thread_of(message) or ""):
            inbox.put(message)
        elif self._openings:
            self._early.append(message)
        elif isinstance(message, RpcRequest):
            refuse(self._backend, message)

    def _deliver_early(self) -> None:
        early, self._early = self._early, []
        for message in early:
            self._deliver(message)

    async def _adopt(self, thread_id: str) -> None:
        """Find the nearest ancestor that has an inbox."""
        ancestor: str | None = thread_id
        with contextlib.suppress(RpcError):
            while ancestor and ancestor not in self._inboxes:
                read = await self._backend.ask("thread/read", {"threadId": ancestor})
                ancestor = read["thread"]["parentThreadId"]
        if ancestor in self._inboxes:
            self._inboxes[thread_id] = self._inboxes[ancestor]


def _thread_of(message: RpcRequest | Event) -> str | None:
    return message.thread_id if isinstance(message, Event) else message.params.get("threadId")


def _is_unloading(message: RpcRequest | Event) -> bool:
    return message.method == "thread/status/changed" and message.params["status"]["type"] == "notLoaded"
