"""JSON-RPC with an MCP server: requests in both directions, their time-outs and their cancellation."""

import contextlib
import math
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

import anyio
from anyio.abc import TaskGroup

from appserver.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND
from appserver.rpc.messages import Notification, Response, RpcRequest, decode
from appserver.rpc.pending import Pending, PendingRequests
from appserver.support.jsons import Json, dumps
from appserver.tools.mcp import stateless
from appserver.tools.mcp.transport import TOO_LONG, McpTransport

LINGER_SECONDS = 1  # For the stream that has brought an answer to end, so that its connection can be used again.
# What a server that floods us with requests can make us hold.
MAX_QUESTIONS = 16
MAX_QUESTION_SIZE = 1 << 20
MAX_UNSENT = 256 << 10  # Bytes of replies that it has not read. Its later requests get none.


@dataclass
class RequestState:
    """What we keep with a request until the server answers it."""

    method: str
    timed: bool
    timer: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    sending: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    maybe_dropped: bool = False  # A message that was too long to read came while it waited.


class McpExchange:
    """Matches a server's answers to our requests, and answers the server's own."""

    def __init__(
        self,
        seconds: float,
        over_http: bool,
        elicit: Callable[[Json], Awaitable[Json]],
        on_new_tools: Callable[[], None],
    ) -> None:
        self._seconds = seconds
        self._over_http = over_http
        self._elicit = elicit
        self._on_new_tools = on_new_tools
        self._link: tuple[McpTransport, TaskGroup] | None = None
        self._pending = PendingRequests[RequestState]()
        self._eliciting: dict[object, anyio.CancelScope] = {}
        self._dropped = 0  # Messages that were too long, and whose requests are not yet known.
        self._replies: deque[tuple[Json, int]] = deque()  # To the server's requests, each with its size.
        self._unsent = 0

    def open(self, transport: McpTransport, tasks: TaskGroup) -> None:
        self._link = transport, tasks
        self._eliciting.clear()
        self._replies.clear()
        self._unsent = self._dropped = 0

    def detach(self) -> None:
        """Send no more. Those who wait are woken by `close`, once it is known why."""
        self._link = None

    def close(self, why: str) -> None:
        for pending in self._pending:
            pending.resolve(OSError(why))

    async def ask(self, method: str, params: Json, timed: bool, headers: dict[str, str] | None = None) -> Response:
        """Raises OSError. `headers` are given for a request of the stateless revision."""
        if not self._link:
            raise OSError("it was stopped")
        pending = self._pending.add(state := RequestState(method, timed))
        # In a task of its own, since a caller that is cancelled must not leave half a line in a pipe.
        self._soon(self._deliver, pending, {"id": pending.id, "method": method, "params": params}, headers or {})
        self._wind(pending)
        try:
            with state.timer:
                return await pending.response()
            raise OSError(f"it timed out after {self._seconds:g} s")
        finally:
            self._pending.forget(pending)
            if self._over_http:
                state.sending.deadline = anyio.current_time() + LINGER_SECONDS
            if pending.outcome is None:
                self._abandon(pending, by_hanging_up=self._over_http and headers is not None)

    async def tell(self, message: Json) -> None:
        with contextlib.suppress(OSError), anyio.move_on_after(self._seconds if self._over_http else None):
            await self._send(message, {}, lambda: False)

    def receive(self, line: bytes | None) -> None:
        if line is None:
            self._dropped += 1
            for pending in self._calls():
                pending.about.maybe_dropped = True
        else:
            self._take(line)
        if self._dropped:
            self._fail_dropped()

    def _take(self, line: bytes) -> None:
        match message := decode(line):
            case Response():
                self._pending.resolve(message)
            case RpcRequest(request_id, "elicitation/create") if not self._has_room(request_id, len(line)):
                self._reply(request_id, error={"code": INTERNAL_ERROR, "message": "too many or too long questions"})
            case RpcRequest(request_id, "elicitation/create", dict(params)):
                self._eliciting[request_id] = anyio.CancelScope()
                self._soon(self._relay, request_id, params, self._eliciting[request_id])
            case RpcRequest(request_id, "ping"):
                self._reply(request_id, result={})
            case RpcRequest(request_id, method):
                self._reply(request_id, error={"code": METHOD_NOT_FOUND, "message": f"{method[:80]} is not supported"})
            case Notification("notifications/cancelled", {"requestId": int(key) | str(key)}) if key in self._eliciting:
                self._eliciting[key].cancel()
            case Notification("notifications/tools/list_changed"):
                self._on_new_tools()

    def _has_room(self, request_id: object, size: int) -> bool:
        return len(self._eliciting) < MAX_QUESTIONS and size <= MAX_QUESTION_SIZE and request_id not in self._eliciting

    def _reply(self, request_id: object, **outcome: object) -> None:
        if self._unsent < MAX_UNSENT:
            reply = {"id": request_id, **outcome}
            self._replies.append((reply, size := len(dumps(reply))))
            self._unsent += size
            if len(self._replies) == 1:
                self._soon(self._send_replies)

    async def _send_replies(self) -> None:
        while self._replies:
            await self.tell(self._replies[0][0])
            self._unsent -= self._replies.popleft()[1]

    def _calls(self) -> list[Pending[RequestState]]:
        """The requests that are owed an answer soon, which a subscription is not."""
        return [one for one in self._pending if one.outcome is None and one.about.method != stateless.LISTEN]

    def _fail_dropped(self) -> None:
        """A dropped message's id is lost with it. Its request is the one left when the others have been answered."""
        suspects = [pending for pending in self._calls() if pending.about.maybe_dropped]
        if len(suspects) <= self._dropped:
            self._dropped = 0
            for pending in suspects:
                pending.resolve(OSError(TOO_LONG))

    def _abandon(self, pending: Pending[RequestState], by_hanging_up: bool) -> None:
        if by_hanging_up:
            pending.about.sending.cancel()
        elif pending.about.method != "initialize":
            self._soon(self.tell, {"method": "notifications/cancelled", "params": {"requestId": pending.id}})
        if pending.about.maybe_dropped:
            self._dropped = max(0, self._dropped - 1)
        if not self._calls():
            for question in self._eliciting.values():
                question.cancel()  # No call is left that could use the answer.

    def _soon(self, work: Callable[..., Coroutine[Any, Any, None]], *arguments: object) -> None:
        if self._link:
            self._link[1].start_soon(work, *arguments)

    async def _send(self, message: Json, headers: dict[str, str], unanswered: Callable[[], bool]) -> None:
        if self._link:
            await self._link[0].send({"jsonrpc": "2.0", **message}, headers, unanswered)

    async def _deliver(self, pending: Pending[RequestState], message: Json, headers: dict[str, str]) -> None:
        try:
            with pending.about.sending:
                await self._send(message, headers, lambda: pending.outcome is None)
            if self._over_http:  # The answer has come with the POST, or never will.
                pending.resolve(OSError("it gave no answer"))
        except OSError as error:
            pending.resolve(error)

    async def _relay(self, request_id: object, params: Json, scope: anyio.CancelScope) -> None:
        answer = {"action": "cancel"}
        self._wind(*self._pending)
        with scope:
            answer = await self._elicit(params)
        self._eliciting.pop(request_id, None)
        self._wind(*self._pending)
        self._reply(request_id, result=answer)

    def _wind(self, *requests: Pending[RequestState]) -> None:
        """Start their time-outs afresh. The time that a person takes to answer is not the server's."""
        deadline = math.inf if self._eliciting else anyio.current_time() + self._seconds
        for pending in requests:
            if pending.about.timed:
                pending.about.timer.deadline = deadline
