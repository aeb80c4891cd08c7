"""Starting one turn and following it to its result, even if it is the turn of a message that was sent before."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from functools import partial

from appserver.client.connection.events import Event, Mailbox
from appserver.client.connection.process import ServerExited
from appserver.client.limits import RunLimits
from appserver.client.meter import Meter
from appserver.client.open_threads import OpenThread, OpenThreads
from appserver.client.pages import newest_turns
from appserver.client.results import TurnResult, result_of
from appserver.protocol.errors import RpcError
from appserver.rpc.messages import Response
from appserver.rpc.pending import Pending
from appserver.support.jsons import Json

EventHandler = Callable[[Event], object]


class Follower:
    """One turn's progress, kept so that following it can be broken off and taken up again.

    Whoever uses it holds the thread's lock.
    """

    def __init__(
        self, threads: OpenThreads, thread: OpenThread, on_event: EventHandler | None, keep_items: bool = True
    ) -> None:
        """A caller that shows items as they come need not keep them. Its result then has none, and no text."""
        self._keep_items = keep_items
        self._threads = threads
        self._link = threads.link
        self._thread = thread
        self._on_event = on_event
        self._meter: Meter | None = None
        self._turn: Json | None = None  # As it was first named.
        self._subscriptions = contextlib.ExitStack()
        self._heard_start = False
        self._items: list[Json] = []
        self._ended: Json | None = None

    async def prompt(self, params: Json, limits: RunLimits) -> TurnResult:
        thread, ours = self._thread, self._threads.ours
        key = params.get("clientUserMessageId")
        if key in thread.results:
            return thread.results[key]
        if ours and any(limits):
            params = params | {"limits": limits.to_wire()}
        earlier = await self._earlier_turn(key) if key and not ours else None
        with self._listening(limits) as events:
            if earlier:
                self._turn = await self._stored(earlier, "notLoaded")
            try:
                await self._drive(None if earlier else self._link.call("turn/start", params), events)
            finally:
                if key and self._turn and thread.turn_ids is not None:
                    thread.turn_ids[key] = self._turn["id"]
        assert self._turn
        if not earlier:
            thread.model = params.get("model") or thread.model
        if not self._ended or (key and not self._heard_start and not thread.ephemeral):
            stored = await self._stored(self._turn["id"], "full")
            self._ended, self._items = self._ended or stored, stored["items"]
        result = self._result()
        if key and thread.ephemeral:
            thread.results[key] = result
        return result

    async def start(self, method: str, params: Json) -> TurnResult:
        """The turn that any request starts, such as a review or a compaction."""
        with self._listening(RunLimits()) as events:
            await self._drive(self._link.call(method, params | {"threadId": self._thread.id}), events)
        return self._result()

    @contextlib.contextmanager
    def _listening(self, limits: RunLimits) -> Iterator[Mailbox[Event]]:
        """Entered before the request, since a turn's events may come before the response that names it."""
        if not self._thread.subscribed:
            raise RpcError(f"thread {self._thread.id} is closed; `resume` gives an open one")
        with self._subscriptions as stack:
            if not self._threads.ours:
                self._meter = Meter(self._link, self._thread.id, limits, self._threads.totals)
                self._link.watchers.insert(0, self._meter.observe)  # Ahead of the watcher that updates the totals.
                stack.callback(self._link.watchers.remove, self._meter.observe)
            yield stack.enter_context(self._link.listen(self._thread.id))

    async def _drive(self, request: Pending[None] | None, events: Mailbox[Event]) -> None:
        self._thread.starting = request
        try:
            await self._name_turn(request, events)
            await self._follow(events, self._on_event)
        except BaseException:
            refused = request and isinstance(request.outcome, Response) and request.outcome.error
            if not (refused or self._link.gone):
                stop = partial(self._stop_turn, request, events, self._subscriptions.pop_all())
                await self._threads.abandon_turn(self._thread, stop)
            raise
        finally:
            self._thread.starting = None

    async def _name_turn(self, request: Pending[None] | None, events: Mailbox[Event]) -> None:
        """Raises RpcError if the turn was refused."""
        if request and not self._turn:
            self._turn = (await request.result()).get("turn")
        while not self._turn:  # The response to a compaction names none.
            if (event := await anext(events)).method == "turn/started":
                self._turn = event.params["turn"]
        if self._meter and self._running:
            self._meter.follow(self._turn)

    @property
    def _running(self) -> bool:
        return bool(self._turn and self._turn.get("status", "inProgress") == "inProgress" and not self._ended)

    async def _follow(self, events: Mailbox[Event], on_event: EventHandler | None) -> None:
        """A turn that was over when it was named sends nothing more, but some of its events may be waiting."""
        assert self._turn
        while self._running or not (self._ended or events.empty):
            event = await anext(events)
            if event.turn_id not in (None, self._turn["id"]):
                continue  # A command of an earlier turn may end during this one.
            if event.method == "turn/started":
                self._heard_start = True
            elif event.method == "item/completed" and self._keep_items:
                self._items.append(event.params["item"])
            elif event.method == "turn/completed":
                self._ended = event.params["turn"]
            if on_event and inspect.isawaitable(pending := on_event(event)):
                await pending

    async def _stop_turn(
        self, request: Pending[None] | None, events: Mailbox[Event], subscriptions: contextlib.ExitStack
    ) -> None:
        """Leave the thread idle, or the next prompt would join a turn that is about to end."""
        with subscriptions, contextlib.suppress(RpcError, ServerExited):
            await self._name_turn(request, events)
            if self._running:
                await self._link.request("turn/interrupt", {"threadId": self._thread.id, "turnId": ""})
                await self._follow(events, None)

    def _result(self) -> TurnResult:
        assert self._ended
        result = result_of(self._ended, self._items)
        return self._meter.settle(result, self._thread.provider, self._thread.model) if self._meter else result

    async def _stored(self, turn_id: str, view: str) -> Json:
        async for turn in newest_turns(self._link.request, self._thread.id, view):
            if turn["id"] == turn_id:
                return turn
        raise RpcError(f"this message was delivered to turn {turn_id}, which is no longer in the thread")

    async def _earlier_turn(self, key: str) -> str | None:
        """The id of the turn that has this message. The history is read once, and then kept up with."""
        thread = self._thread
        if thread.ephemeral:
            return None
        if thread.turn_ids is None:
            turn_ids: dict[str, str] = {}
            async for turn in newest_turns(self._link.request, thread.id):
                turn_ids |= {item["clientId"]: turn["id"] for item in turn["items"] if item.get("clientId")}
            thread.turn_ids = turn_ids
        return thread.turn_ids.get(key)
