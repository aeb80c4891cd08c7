"""The threads that one connection has open, and what all handles of each one share."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from appserver.client.connection.events import Event
from appserver.client.connection.link import Link, rejoin
from appserver.client.connection.process import ServerExited
from appserver.client.errors import ThreadNotFound
from appserver.client.pages import entries
from appserver.client.results import TurnResult
from appserver.protocol.errors import RpcError
from appserver.rpc.pending import Pending
from appserver.support.jsons import Json

if TYPE_CHECKING:
    from appserver.client.function_tools import HostTool

Functions = Iterable[Callable[..., object]]

ABANDON_SECONDS = 5  # That a cancelled `run` waits for its turn to end.
LIMIT_KEYS = ("max_turn_requests", "max_turn_tokens")


@dataclass
class OpenThread:
    """What a client keeps of one thread, however many `Thread` objects stand for it."""

    id: str
    tools: "dict[str, HostTool]" = field(default_factory=dict)
    provider: str = ""
    model: str = ""
    ephemeral: bool = False
    durable: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    config: Json | None = None
    subscribed: bool = False
    away: bool = False  # The server has unloaded it since, or could not resume it after the link dropped.
    # Taken without yielding, so that an interrupt that follows a prompt cannot overtake it.
    lock: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))
    busy_tasks: set[int] = field(default_factory=set)  # The lock's holder, and the tools that its turn waits for.
    starting: Pending[None] | None = None  # The request that began the turn that a `run` is following.
    stopping: anyio.Event | None = None  # Set once the turn of a cancelled `run` has ended.
    resumes: list[Pending[None]] = field(default_factory=list)  # Requests that may yet subscribe to it.
    # These two are by `clientUserMessageId`.
    turn_ids: dict[str, str] | None = None  # For the reference, which would run a repeated message again.
    results: dict[str, TurnResult] = field(default_factory=dict)  # For an ephemeral thread, which has no history.

    def describe(self, shown: Json) -> None:
        self.ephemeral, self.durable = shown.get("ephemeral", False), shown.get("durable", False)
        self.labels = shown.get("labels", {})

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

    def __init__(self, link: Link, tasks: TaskGroup) -> None:
        """`tasks` tidy up after cancelled calls. A shield would not do, as a second `Task.cancel` goes through it."""
        self.link = link
        self._tasks = tasks
        self._stopping: dict[anyio.Event, float] = {}  # Abandoned turns, and until when each is waited for.
        self.ours = False  # Whether the server is appserver, which does much that is otherwise left to the library.
        self.totals: dict[str, Json] = {}
        self.patience = 0.0  # Seconds for which a prompt waits for a thread that another server has.
        self._threads: dict[str, OpenThread] = {}

    async def start(self, params: Json, tools: "dict[str, HostTool]") -> OpenThread:
        if tools:
            declared = [tool.declaration for tool in tools.values()]
            params = params | {"dynamicTools": [*(params.get("dynamicTools") or []), *declared]}
        if params.get("durable"):  # So that any server can give it its first prompt.
            params = {"storeAtOnce": True} | params
        return await self._open("thread/start", params, tools)

    async def read(self, thread_id: str) -> OpenThread:
        """One that is not subscribed to, and shares nothing with any handle that is."""
        shown = (await self.link.request("thread/read", {"threadId": thread_id}))["thread"]
        (thread := OpenThread(shown["id"])).describe(shown)
        return thread

    async def rejoin(self, thread: OpenThread) -> None:
        """Subscribe again to a thread that is `away`, or raise RpcError."""
        thread.away = False  # Beforehand, as it may be unloaded again right behind the response.
        try:
            await rejoin(self.link.request, thread.id, thread.config, replay=False)
        except BaseException as error:
            thread.away = True
            if isinstance(error, ThreadNotFound):
                raise ThreadNotFound(f"the thread could not be resumed: {error}", error.code, error.data) from None
            raise

    async def stored_requests(self, thread: OpenThread) -> list[Json]:
        """What a durable thread and its sub-agents wait to have answered."""
        below = entries(self.link.request, "thread/list", {"ancestorThreadId": thread.id, "limit": 100})
        family = [thread.id, *[child["id"] async for child in below]]
        lists = (entries(self.link.request, "thread/requests/list", {"threadId": member}) for member in family)
        return [request for listed in lists async for request in listed]

    def may_be_durable(self, thread_id: str) -> bool:
        """A thread that is not open here is a sub-agent's."""
        known = [self._threads[thread_id]] if thread_id in self._threads else self._threads.values()
        return self.ours and any(thread.durable or thread.resumes for thread in known)

    async def resume(self, thread_id: str, params: Json, tools: "dict[str, HostTool]") -> OpenThread:
        # A call that was left unanswered comes right behind the response, so its tool has to be here first.
        thread = self._threads.setdefault(thread_id.lower(), OpenThread(thread_id.lower()))
        before, thread.tools = thread.tools, tools or thread.tools
        replay = {"replay": True} if self.ours and not thread.subscribed else {}
        wanted = {"threadId": thread_id, "excludeTurns": True}
        try:
            return await self._open("thread/resume", replay | params | wanted, thread.tools, thread)
        except BaseException:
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
                if thread.stopping:
                    await thread.stopping.wait()
                with thread.busy():
                    yield
            finally:
                self._let_go_if_closed(thread)

    async def abandon_turn(self, thread: OpenThread, stop: Callable[[], Awaitable[None]]) -> None:
        """`stop` runs to its end whatever becomes of the caller, and the thread's next holder waits for it."""
        thread.stopping = stopped = anyio.Event()
        self._stopping[stopped] = anyio.current_time() + ABANDON_SECONDS

        async def see_through() -> None:
            try:
                with anyio.CancelScope(shield=True):
                    await stop()
            finally:
                thread.stopping = None
                del self._stopping[stopped]
                stopped.set()
                if not thread.lock.locked():
                    self._let_go_if_closed(thread)

        self._tasks.start_soon(see_through)
        with anyio.CancelScope(deadline=self._stopping[stopped], shield=True):
            await stopped.wait()

    def close_with(self, close: Callable[[], None]) -> None:
        """End the link once abandoned turns have been interrupted. On a shared server they would run on."""

        async def close_later() -> None:
            for stopped, deadline in list(self._stopping.items()):
                with anyio.CancelScope(deadline=deadline, shield=True):
                    await stopped.wait()
            close()

        if self._stopping:
            self._tasks.start_soon(close_later)
        else:
            close()

    def find_tool(self, call: Json) -> Callable[[], Awaitable[Json]] | None:
        thread = self._threads.get(call.get("threadId", ""))
        if thread and not call.get("namespace") and (tool := thread.tools.get(call["tool"])):
            return partial(thread.call, tool, call["arguments"])
        return None

    def note(self, event: Event) -> None:
        if event.method == "thread/tokenUsage/updated" and not self.ours:
            # The reference repeats a thread's usage at times. Only a change of the total shows a new request.
            self.totals[event.params["threadId"]] = event.params["tokenUsage"]["total"]
        elif event.method == "thread/status/changed" and (thread := self._threads.get(event.params["threadId"])):
            thread.away |= event.params["status"]["type"] == "notLoaded"

    def _let_go_if_closed(self, thread: OpenThread) -> None:
        if not (thread.subscribed or thread.stopping or thread.resumes) and self._threads.get(thread.id) is thread:
            del self._threads[thread.id]
            self.link.call("thread/unsubscribe", {"threadId": thread.id})

    async def _let_go_once_opened(self, opening: Pending[None], resumes: list[Pending[None]]) -> None:
        """The call was cancelled, but the server goes on to load the thread and to subscribe us to it."""
        with contextlib.suppress(ServerExited):
            await opening.response()
        resumes.remove(opening)
        with contextlib.suppress(RpcError, ServerExited):
            thread_id = (await opening.result())["thread"]["id"]
            thread = self._threads.setdefault(thread_id, OpenThread(thread_id))
            if not thread.lock.locked():
                self._let_go_if_closed(thread)

    async def _open(
        self, method: str, params: Json, tools: "dict[str, HostTool]", resumed: OpenThread | None = None
    ) -> OpenThread:
        for key in LIMIT_KEYS:
            if not self.ours and key in (params.get("config") or {}):
                raise ValueError(f"this server would ignore `{key}`; give `run` max_requests or max_tokens instead")
        if not self.ours and (ours_alone := next(filter(params.get, ("durable", "labels")), None)):
            raise ValueError(f"this server would ignore `{ours_alone}`")
        opening = self.link.call(method, params)
        resumes = resumed.resumes if resumed else []
        resumes.append(opening)
        try:
            await opening.response()
        except anyio.get_cancelled_exc_class():
            self._tasks.start_soon(self._let_go_once_opened, opening, resumes)
            raise
        resumes.remove(opening)
        opened = await opening.result()
        thread_id = opened["thread"]["id"]
        thread = self._threads.setdefault(thread_id, OpenThread(thread_id))
        thread.tools, thread.subscribed, thread.away = tools, True, False
        thread.provider, thread.model = opened.get("modelProvider", ""), opened.get("model", "")
        thread.config = params.get("config") or thread.config
        thread.describe(opened["thread"])
        return thread


def tools_of(functions: Functions) -> "dict[str, HostTool]":
    if not (given := list(functions)):
        return {}
    from appserver.client.function_tools import host_tools

    return host_tools(given)
