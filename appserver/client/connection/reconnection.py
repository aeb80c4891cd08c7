"""A socket that is dialled again when it drops, so that the client above it sees one unbroken connection."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import anyio

from appserver.client.connection.events import Event
from appserver.client.connection.link import is_ours, rejoin
from appserver.client.connection.process import ServerExited
from appserver.client.connection.seen_events import Heard, HeardTurn, Overlap
from appserver.client.connection.websocket import ServerSocket, check_url
from appserver.client.errors import is_passing, typed
from appserver.client.pages import Ask, newest_turns
from appserver.protocol.errors import RpcError
from appserver.rpc.messages import Notification, RequestId, Response, RpcRequest, decode, encode
from appserver.rpc.pending import PendingRequests
from appserver.support.clock import new_id
from appserver.support.jsons import Json, loads
from appserver.support.tasks import gather, task_group

LINK_DROPPED = -32099
DRAINING = "the server is shutting down"
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 1.0

OPENING = ("thread/start", "thread/resume", "thread/fork")
PROMPTING = ("turn/start", "turn/steer")  # Our server delivers a `clientUserMessageId` once, so these can be repeated.
# Doing one of these twice does no harm. A thread that is started and never used is not stored.
REPEATABLE = (
    *("/read", "/list", "/get", "/search", "/searchOccurrences", "/diff"),
    *("thread/start", "thread/resume", "thread/unsubscribe", "thread/name/set", "turn/interrupt"),
)


class Addresses:
    """The servers that may be dialled. The one that answered last is tried first."""

    def __init__(self, urls: Sequence[str], token: str | None) -> None:
        if not urls:
            raise ValueError("`url` is an empty list")
        for url in urls:
            check_url(url)
        self._urls = deque(urls)
        self._token = token

    async def dial(self) -> ServerSocket:
        """Raises PermissionError if any turned us away and none let us in, and otherwise ConnectionError."""
        failures: list[OSError] = []
        while len(failures) < len(self._urls):
            try:
                return await ServerSocket.dial(self._urls[0], self._token)
            except OSError as error:
                failures.append(error)
                self._urls.rotate(-1)
        turned_away = any(isinstance(failure, PermissionError) for failure in failures)
        raise (PermissionError if turned_away else ConnectionError)("; ".join(map(str, failures)))


class Asked:
    """A server that has restarted uses its ids again, and a late answer must never approve some other action.

    So the client sees ids of our own. A request that is asked again, with the same id and params, keeps its own.
    """

    def __init__(self) -> None:
        self._ids = itertools.count()
        self._open: dict[int, RpcRequest] = {}

    def admit(self, request: RpcRequest) -> RpcRequest:
        own_id = next((own_id for own_id, known in self._open.items() if known == request), None)
        if own_id is None:
            self._open[own_id := next(self._ids)] = request
        return request._replace(id=own_id)

    def server_id(self, own_id: int) -> RequestId | None:
        """None if the request has been withdrawn."""
        return self._open[own_id].id if own_id in self._open else None

    def translated(self, event: Event) -> Event | None:
        """The event as the client should see it, if at all. Requests that it settles are forgotten."""
        if event.method == "turn/completed":  # No other notification settles a tool's call.
            for own_id, request in list(self._open.items()):
                if request.method == "item/tool/call" and request.params.get("turnId") == event.turn_id:
                    del self._open[own_id]
        if event.method != "serverRequest/resolved":
            return event
        for own_id, request in self._open.items():
            if request.id == event.params.get("requestId"):
                del self._open[own_id]
                return Event(event.method, event.params | {"requestId": own_id})
        return None

    def withdraw_all_but(self, asked_again: list[RpcRequest]) -> list[Event]:
        """What is not asked again on a new connection was settled meanwhile. Returns the events that say so."""
        settled = {own_id: request for own_id, request in self._open.items() if request not in asked_again}
        for own_id in settled:
            del self._open[own_id]
        return [
            Event("serverRequest/resolved", {"threadId": request.params.get("threadId"), "requestId": own_id})
            for own_id, request in settled.items()
            if request.method != "item/tool/call"
        ]


class Reconnector:
    """A `Carrier` over one socket after another."""

    def __init__(self, socket: ServerSocket, addresses: Addresses, patience: float) -> None:
        self._socket = socket
        self._addresses = addresses
        self._patience = patience
        self._on_line: Callable[[bytes], None]
        self._closed = False
        self._dialling = anyio.CancelScope()
        self._hello: Json | None = None  # The params of `initialize`, once it has been answered.
        self._ours = False
        self._own = PendingRequests[str | None](first_id=-(2**40))  # The client's ids count up from 1.
        self._unanswered: dict[object, Json] = {}
        self._unsent: list[Json] = []
        self._held: list[Event | RpcRequest] | None = None  # None while the link is up and has caught up.
        self._configs: dict[str, Json | None] = {}  # Of each thread that the client subscribes to.
        self._refusals: dict[str, RpcError] = {}  # Of the threads that could not be rejoined on this link.
        self._heard = Heard()
        self._asked = Asked()

    @classmethod
    async def dial(cls, urls: Sequence[str], token: str | None, patience: float) -> "Reconnector":
        addresses = Addresses(urls, token)
        return cls(await addresses.dial(), addresses, patience)

    def write(self, line: bytes) -> None:
        message = loads(line)
        if "method" not in message:
            # While the link is down an answer is dropped. The server asks again, and the client then repeats it.
            if self._held is None and (server_id := self._asked.server_id(message["id"])) is not None:
                self._socket.write(encode(message | {"id": server_id}))
        elif self._held is None:
            self._send(message)
        else:
            self._unsent.append(message)

    def close(self) -> None:
        self._closed = True
        self._dialling.cancel()
        self._socket.close()

    async def run(self, on_line: Callable[[bytes], None]) -> ServerExited:
        self._on_line = on_line
        # Shielded, so that a caller who is being cancelled can still interrupt its turn.
        with anyio.CancelScope(shield=True):
            await self._socket.run(self._receive)
            deadline, reason = 0.0, "the connection was closed"
            while self._hello and not self._closed:
                if self._held is None:  # A link that drops again before it has caught up earns no more time.
                    deadline = anyio.current_time() + self._patience
                self._held = []
                if failure := await self._redial(deadline):
                    reason = failure
                    break
                async with task_group() as tasks:
                    tasks.start_soon(self._recover)
                    await self._socket.run(self._receive)
                    tasks.cancel_scope.cancel()
        return ServerExited(None, reason)

    def _send(self, message: Json) -> None:
        if "id" in message:
            method, params = message["method"], message["params"]
            if method in PROMPTING and self._ours and not params.get("clientUserMessageId"):
                params["clientUserMessageId"] = new_id()
            self._unanswered[message["id"]] = message
        self._socket.write(encode(message))

    def _refuse(self, request: Json, reason: str) -> None:
        self._on_line(encode({"id": request["id"], "error": RpcError(reason, LINK_DROPPED).to_wire()}))

    async def _ask(self, method: str, params: Json) -> Any:
        pending = self._own.add(None)
        self._socket.write(encode({"id": pending.id, "method": method, "params": params}))
        return await pending.result()

    def _receive(self, line: bytes) -> None:
        match decode(line, max_values=None):
            case Response() as response if pending := self._own.get(response.id):
                self._own.resolve(response._replace(error=response.error and typed(response.error)))
                if pending.about:
                    turns = [] if response.error else response.result["data"]
                    self._heard.know(pending.about, turns[0] if turns else None)
            case Response() as response if self._is_for_the_next_server(response):
                pass
            case Response() as response:
                if (request := self._unanswered.pop(response.id, None)) and not response.error:
                    self._note_success(request["method"], request["params"], response.result)
                self._on_line(line)
            case Notification(method, dict(params)):
                self._take(Event(method, params))
            case RpcRequest() as request:
                self._take(request)

    def _is_for_the_next_server(self, response: Response) -> bool:
        """A prompt that a draining server refuses counts as unanswered, and is sent again once that server has gone."""
        method = self._unanswered.get(response.id, {}).get("method")
        return bool(self._ours and method == "turn/start" and response.error and DRAINING in response.error.message)

    def _note_success(self, method: str, params: Json, result: Json) -> None:
        if method == "initialize":
            self._hello, self._ours = params, is_ours(result)
        elif method == "turn/start":
            self._heard.expect(params["threadId"], result["turn"])
        elif method in OPENING:
            thread_id = result["thread"]["id"]
            self._configs[thread_id] = params.get("config") or self._configs.get(thread_id)
            if method == "thread/start" or result["thread"].get("ephemeral"):
                self._heard.know(thread_id, None)
            else:
                newest = {"threadId": thread_id, "sortDirection": "desc", "itemsView": "notLoaded", "limit": 1}
                asking = self._own.add(thread_id)
                self._socket.write(encode({"id": asking.id, "method": "thread/turns/list", "params": newest}))
        elif method in ("thread/unsubscribe", "thread/archive", "thread/delete"):
            self._configs.pop(params["threadId"], None)
            self._heard.turns.pop(params["threadId"], None)

    def _take(self, message: Event | RpcRequest) -> None:
        if self._held is not None:
            self._held.append(message)
        elif isinstance(message, RpcRequest):
            self._on_line(encode(self._asked.admit(message)._asdict()))
        elif event := self._asked.translated(message):
            self._tell(event)

    def _tell(self, event: Event) -> None:
        self._heard.note(event)
        self._on_line(encode({"method": event.method, "params": event.params}))

    async def _redial(self, deadline: float) -> str | None:
        """Returns why it gave up, if it did."""
        reason, pause = "the link dropped", FIRST_PAUSE
        with anyio.CancelScope(deadline=deadline) as self._dialling:
            while True:
                await anyio.sleep(pause)
                try:
                    self._socket = await self._addresses.dial()
                except PermissionError as error:
                    return str(error)
                except OSError as error:
                    reason, pause = str(error), min(pause * 2, LONGEST_PAUSE)
                else:
                    if self._closed:
                        self._socket.close()
                    return None
        return reason

    async def _recover(self) -> None:
        """All that comes meanwhile is held back, so if the link drops again the client has heard none of it."""
        assert self._hello
        try:
            greeting = await self._ask("initialize", self._hello)
        except RpcError:
            self._socket.close()
            return
        self._ours &= is_ours(greeting)
        self._socket.write(encode({"method": "initialized"}))
        self._refusals.clear()
        await gather(self._rejoin, list(self._configs))
        # A sub-agent's thread needs no rejoining, but its turn too may have ended.
        followed = [key for key, turn in self._heard.turns.items() if key in self._configs or not turn.ended]
        missed = await gather(self._missed, followed)
        with contextlib.suppress(RpcError):
            await self._ask("thread/loaded/list", {"limit": 1})  # By its response, every replay has come.
        self._catch_up(dict(zip(followed, missed, strict=True)))
        self._repeat_requests()

    async def _rejoin(self, thread_id: str) -> None:
        try:
            await rejoin(self._ask, thread_id, self._configs[thread_id], replay=True)
        except RpcError as error:
            self._refusals[thread_id] = error

    async def _missed(self, thread_id: str) -> list[Json]:
        try:
            return await turns_since(self._ask, thread_id, self._heard.turns[thread_id])
        except RpcError as error:  # The thread is ephemeral or has been deleted, or the store is away.
            if is_passing(error):
                self._refusals.setdefault(thread_id, error)
            return []

    def _catch_up(self, missed: dict[str, list[Json]]) -> None:
        held, self._held = self._held or [], None
        events = [message for message in held if isinstance(message, Event)]
        for event in self._asked.withdraw_all_but([message for message in held if isinstance(message, RpcRequest)]):
            self._tell(event)
        for thread_id in self._refusals:  # The client resumes it when it next needs it.
            self._tell(Event("thread/status/changed", {"threadId": thread_id, "status": {"type": "notLoaded"}}))
        for thread_id, turns in missed.items():
            self._tell_missed(thread_id, turns, events)
        overlaps = {key: Overlap(turn, events) for key, turn in self._heard.turns.items() if not turn.ended}
        for message in held:
            if isinstance(message, RpcRequest):
                self._take(message)
                continue
            overlap = overlaps.get(key := message.thread_id or "")
            news = overlap.trimmed(message) if overlap and overlap.turn is self._heard.turns[key] else message
            if news and not self._heard.restates(news):
                self._take(news)

    def _tell_missed(self, thread_id: str, turns: list[Json], held: list[Event]) -> None:
        for turn in turns:
            for event in self._heard.missed(thread_id, turn, held):
                self._take(event)
        known = {turn["id"] for turn in turns} | {event.turn_id for event in held if event.method.startswith("turn/")}
        if (refusal := self._refusals.get(thread_id)) and is_passing(refusal):
            return  # Whoever waits for the turn watches it in the store.
        if (awaited := self._heard.awaited(thread_id)) and (refusal or awaited not in known):
            turn = lost_turn(awaited, refusal.message if refusal else "it is not in the thread's history")
            self._take(Event("turn/completed", {"threadId": thread_id, "turn": turn}))

    def _repeat_requests(self) -> None:
        unanswered, self._unanswered = self._unanswered, {}
        unsent, self._unsent = self._unsent, []
        for request in unanswered.values():
            method = request["method"]
            if method.endswith(REPEATABLE) or (method in PROMPTING and self._ours):
                self._send(request)
            else:
                self._refuse(request, f"the link dropped during {method}, which may or may not have been done")
        for message in unsent:
            self._send(message)


async def turns_since(ask: Ask, thread_id: str, heard: HeardTurn) -> list[Json]:
    """The turns that the client has not heard to their end, oldest first, as far as the history has them."""
    newer: list[Json] = []
    async for turn in newest_turns(ask, thread_id):
        if turn["id"] == heard.id:
            return newer if heard.ended else [turn, *newer]
        newer.insert(0, turn)
    return [] if heard.id else newer  # Once the last turn heard is gone, nothing tells the old ones from the new.


def lost_turn(turn_id: str, reason: str) -> Json:
    """Stands for a turn whose end will never be heard, so that nobody waits for it."""
    message = f"The link to the server dropped, and the turn cannot be followed: {reason}"
    error = {"message": message, "codexErrorInfo": "other", "additionalDetails": None}
    return {"id": turn_id, "items": [], "status": "failed", "error": error}
