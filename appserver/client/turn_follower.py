"""Starting one turn and following it to its result, even if it is the turn of a message that was sent before.

A turn is followed by its events. A durable one may move to a server whose events this client does not hear, so a
silence is a reason to look at the store.
"""

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import anyio

from appserver.client.connection.events import Event, Mailbox
from appserver.client.connection.process import ServerExited
from appserver.client.errors import ThreadEmpty, ThreadNotFound, is_passing
from appserver.client.open_threads import OpenThread, OpenThreads
from appserver.client.pages import newest_turns
from appserver.client.responder import STORED_REQUESTS
from appserver.client.results import TurnResult, result_of
from appserver.client.usage import RunLimits
from appserver.client.usage_meter import Meter
from appserver.protocol.errors import RpcError
from appserver.rpc.messages import Response
from appserver.rpc.pending import Pending
from appserver.support.clock import new_id
from appserver.support.jsons import Json

EventHandler = Callable[[Event], object]

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 2.0  # Seconds between looks at a turn that is out of earshot.
QUIET_SECONDS = 5  # Before a look at one that seems to be running on this server.


class Follower:
    """One turn's progress, kept so that following it can be broken off and taken up again.

    Whoever starts a turn with it holds the thread's lock.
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
        self._watching = False  # It is not this follower's own turn.
        self._looked_away = False  # Some of its events may not have come.
        self._items: list[Json] = []
        self._ended: Json | None = None

    async def prompt(self, params: Json, limits: RunLimits) -> TurnResult:
        thread, ours = self._thread, self._threads.ours
        key = params.get("clientUserMessageId")
        if key in thread.results:
            return thread.results[key]
        earlier = await self._earlier_turn(key) if key and not ours else None
        with self._listening(limits) as events:
            if earlier:
                self._turn = await self._stored(earlier, "notLoaded")
            try:
                if earlier:
                    await self._drive(None, events)
                else:
                    await self._deliver(params, limits, partial(self._drive, events=events))
            finally:
                if key and self._turn and thread.turn_ids is not None:
                    thread.turn_ids[key] = self._turn["id"]
        assert self._turn
        if not earlier:
            thread.model = params.get("model") or thread.model
        unheard = thread.durable or self._looked_away or (key and not self._heard_start)
        if not self._ended or (unheard and not thread.ephemeral):
            await self._read_whole()
        result = self._result()
        if key and thread.ephemeral:
            thread.results[key] = result
        return result

    async def submit(self, params: Json, limits: RunLimits) -> str:
        """Returns the turn's id, and does not follow it."""

        async def name_turn(request: Pending[None] | None) -> None:
            self._turn = (await request.result())["turn"] if request else self._turn

        self._check_open()
        await self._deliver(params, limits, name_turn)
        assert self._turn
        return str(self._turn["id"])

    async def watch(self, turn_id: str | None) -> TurnResult:
        """A turn that has been started already, by default the newest."""
        self._watching = True
        with self._link.listen(self._thread.id) as events:
            newest = newest_turns(self._link.request, self._thread.id, "notLoaded")
            self._turn = await (self._stored(turn_id, "notLoaded") if turn_id else anext(newest, None))
            if not self._turn:
                raise ThreadEmpty(f"thread {self._thread.id} has had no prompt, so there is no turn to wait for")
            await self._follow(events, self._on_event)
        await self._read_whole()
        return self._result()

    async def start(self, method: str, params: Json) -> TurnResult:
        """The turn that any request starts, such as a review or a compaction."""
        with self._listening(RunLimits()) as events:
            await self._come_back(None)
            await self._drive(self._link.call(method, params | {"threadId": self._thread.id}), events)
        return self._result()

    async def _deliver(
        self, params: Json, limits: RunLimits, then: Callable[[Pending[None] | None], Awaitable[None]]
    ) -> None:
        """Send the prompt, and hand `then` the request. That is None if another server has the prompt already."""
        if self._threads.ours and any(limits):
            params = params | {"limits": limits.to_wire()}
        if self._threads.ours and self._threads.patience and not params.get("clientUserMessageId"):
            params = params | {"clientUserMessageId": new_id()}  # It may have to be sent to several servers.
        while True:
            await self._come_back(params.get("clientUserMessageId"))
            try:
                return await then(None if self._turn else self._link.call("turn/start", params))
            except ThreadNotFound:
                if self._turn or not self._thread.away:
                    raise

    async def _come_back(self, key: str | None) -> None:
        """Resume a thread that is away. While another server has it, look there for a turn that has this message."""
        thread, pauses = self._thread, _pauses()
        give_up_at = anyio.current_time() + self._threads.patience
        while thread.away:
            try:
                await self._threads.rejoin(thread)
            except RpcError as refusal:
                if not is_passing(refusal):
                    raise
                with _unless_passing():
                    newest = await anext(newest_turns(self._link.request, thread.id), None) if key else None
                    if newest and any(item.get("clientId") == key for item in newest["items"]):
                        self._turn = newest
                        return
                if anyio.current_time() + (pause := next(pauses)) > give_up_at:
                    raise
                await anyio.sleep(pause)
            else:
                return

    def _check_open(self) -> None:
        if not self._thread.subscribed:
            raise RpcError(f"thread {self._thread.id} is closed; `resume` gives an open one")

    @contextlib.contextmanager
    def _listening(self, limits: RunLimits) -> Iterator[Mailbox[Event]]:
        """Entered before the request, since a turn's events may come before the response that names it."""
        self._check_open()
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
            event = await self._next_event(events)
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

    async def _next_event(self, events: Mailbox[Event]) -> Event:
        assert self._turn
        thread = self._thread
        self._looked_away |= thread.away
        if not (events.empty and (thread.durable or thread.away or self._watching)):
            return await anext(events)
        pauses = _pauses()
        while True:
            with anyio.move_on_after(next(pauses) if thread.away or not thread.subscribed else QUIET_SECONDS):
                return await anext(events)
            with _unless_passing():
                stored = await self._stored(self._turn["id"], "notLoaded")
                if stored["status"] != "inProgress" and events.empty:
                    self._post([])
                    self._link.incoming.put(end := Event("turn/completed", {"threadId": thread.id, "turn": stored}))
                    self._looked_away = True
                    return end
                if stored["status"] == "inProgress" and thread.away and thread.subscribed:
                    await self._attend(events)

    async def _attend(self, events: Mailbox[Event]) -> None:
        """Put what the turn waits for to the host's handlers. If it waits for nothing, take it up on this server."""
        assert self._turn
        requests = await self._threads.stored_requests(self._thread) if self._thread.durable else []
        if events.empty:  # Or the list may be out of date.
            self._post(requests)
        if not requests:
            await self._threads.rejoin(self._thread)

    def _post(self, requests: list[Json]) -> None:
        assert self._turn
        self._link.incoming.put(Event(STORED_REQUESTS, {"turn_id": self._turn["id"], "requests": requests}))

    async def _read_whole(self) -> None:
        assert self._turn
        for pause in _pauses():
            with _unless_passing() if self._thread.durable else contextlib.nullcontext():
                stored = await self._stored(self._turn["id"], "full")
                self._ended, self._items = self._ended or stored, stored["items"]
                return
            await anyio.sleep(pause)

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
        raise RpcError(f"turn {turn_id} is no longer in the thread, or never was")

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


def _pauses() -> Iterator[float]:
    pause = FIRST_PAUSE
    while True:
        yield pause
        pause = min(1.5 * pause, LONGEST_PAUSE)


@contextlib.contextmanager
def _unless_passing() -> Iterator[None]:
    """Suppresses a refusal that the next try may not get."""
    try:
        yield
    except RpcError as error:
        if not is_passing(error):
            raise
