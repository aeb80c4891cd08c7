"""The threads that one connection has open, and what all handles of each one share."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import anyio

from appserver.client.connection.events import Event
from appserver.client.connection.link import Link
from appserver.client.results import TurnResult
from appserver.protocol.errors import RpcError
from appserver.rpc.pending import Pending
from appserver.support.jsons import Json

if TYPE_CHECKING:
    from appserver.client.functions import HostTool

Functions = Iterable[Callable[..., object]]

LIMIT_KEYS = ("max_turn_requests", "max_turn_tokens")


@dataclass
class OpenThread:
    """What a client keeps of one thread, however many `Thread` objects stand for it."""

    id: str
    tools: "dict[str, HostTool]" = field(default_factory=dict)
    provider: str = ""
    model: str = ""
    ephemeral: bool = False
    subscribed: bool = False
    # Taken without yielding, so that an interrupt that follows a prompt cannot overtake it.
    lock: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))
    busy_tasks: set[int] = field(default_factory=set)  # The lock's holder, and the tools that its turn waits for.
    starting: Pending[None] | None = None  # The request that began the turn that a `run` is following.
    # These two are by `clientUserMessageId`.
    turn_ids: dict[str, str] | None = None  # For the reference, which would run a repeated message again.
    results: dict[str, TurnResult] = field(default_factory=dict)  # For an ephemeral thread, which has no history.

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """Within this, the current task would wait for the lock for ever."""
        self.busy_tasks.add(task := anyio.get_current_task().id)
        try:
            yield
        finally:
            self.busy_tasks.discard(task)

    @property
    def called_from_within(self) -> bool:
        return anyio.get_current_task().id in self.busy_tasks

    async def call(self, tool: "HostTool", arguments: object) -> Json:
        with self.busy():
            return await tool.call(arguments)


class OpenThreads:
    """Opens threads on one server, and finds their tools."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.ours = False  # Whether the server is appserver, which does much that is otherwise left to the library.
        self.totals: dict[str, Json] = {}
        self._threads: dict[str, OpenThread] = {}

    async def start(self, params: Json, tools: "dict[str, HostTool]") -> OpenThread:
        if tools:
            declared = [tool.declaration for tool in tools.values()]
            params = params | {"dynamicTools": [*(params.get("dynamicTools") or []), *declared]}
        return await self._open("thread/start", params, tools)

    async def resume(self, thread_id: str, params: Json, tools: "dict[str, HostTool]") -> OpenThread:
        # A call that was left unanswered comes right behind the response, so its tool has to be here first.
        thread = self._threads.setdefault(thread_id.lower(), OpenThread(thread_id.lower()))
        before, thread.tools = thread.tools, tools or thread.tools
        replay = {"replay": True} if self.ours and not thread.subscribed else {}
        wanted = {"threadId": thread_id, "excludeTurns": True}
        try:
            return await self._open("thread/resume", replay | params | wanted, thread.tools)
        except RpcError:
            thread.tools = before
            raise

    async def fork(self, source: OpenThread, params: Json) -> OpenThread:
        return await self._open("thread/fork", params | {"threadId": source.id, "excludeTurns": True}, source.tools)

    @contextlib.asynccontextmanager
    async def holding(self, thread: OpenThread) -> AsyncIterator[None]:
        """Have the thread to oneself. If it is closed meanwhile, it is let go afterwards, so its turn is heard out."""
        if thread.called_from_within:
            raise RuntimeError("a turn's own tool or `on_event` cannot wait for that turn to end; use another thread")
        async with thread.lock:
            try:
                with thread.busy():
                    yield
            finally:
                if not thread.subscribed and self._threads.get(thread.id) is thread:
                    del self._threads[thread.id]
                    self.link.call("thread/unsubscribe", {"threadId": thread.id})

    def find_tool(self, call: Json) -> Callable[[], Awaitable[Json]] | None:
        thread = self._threads.get(call.get("threadId", ""))
        if thread and not call.get("namespace") and (tool := thread.tools.get(call["tool"])):
            return partial(thread.call, tool, call["arguments"])
        return None

    def note_total(self, event: Event) -> None:
        """The reference repeats a thread's usage at times. Only a change of the total shows a new request."""
        if event.method == "thread/tokenUsage/updated" and not self.ours:
            self.totals[event.params["threadId"]] = event.params["tokenUsage"]["total"]

    async def _open(self, method: str, params: Json, tools: "dict[str, HostTool]") -> OpenThread:
        for key in LIMIT_KEYS:
            if not self.ours and key in (params.get("config") or {}):
                raise ValueError(f"this server would ignore `{key}`; give `run` max_requests or max_tokens instead")
        opened = await self.link.request(method, params)
        thread_id = opened["thread"]["id"]
        thread = self._threads.setdefault(thread_id, OpenThread(thread_id))
        thread.tools, thread.subscribed = tools, True
        thread.provider, thread.model = opened.get("modelProvider", ""), opened.get("model", "")
        thread.ephemeral = opened["thread"].get("ephemeral", False)
        return thread


def tools_of(functions: Functions) -> "dict[str, HostTool]":
    if not (given := list(functions)):
        return {}
    from appserver.client.functions import host_tools

    return host_tools(given)
