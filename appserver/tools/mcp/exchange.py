"""JSON-RPC with an MCP server: requests in both directions, their time-outs and their cancellation."""

import contextlib
import itertools
import math
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

import anyio
from anyio.abc import TaskGroup

from appserver.protocol.errors import METHOD_NOT_FOUND
from appserver.rpc.messages import Notification, Request, Response, decode
from appserver.support.jsons import Json
from appserver.tools.mcp.transport import Transport

LINGER_SECONDS = 1  # For the stream that has brought an answer to end, so that its connection can be used again.


@dataclass
class Pending:
    timer: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    sending: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    over: anyio.Event = field(default_factory=anyio.Event)
    outcome: Response | OSError | None = None

    def resolve(self, outcome: Response | OSError) -> None:
        if not self.over.is_set():
            self.outcome = outcome
            self.over.set()


class Exchange:
    def __init__(
        self,
        seconds: float,
        over_http: bool,
        elicit: Callable[[Json], Awaitable[Json]],
        on_new_tools: Callable[[], Coroutine[Any, Any, None]],
    ) -> None:
        self._seconds = seconds
        self._over_http = over_http
        self._elicit = elicit
        self._on_new_tools = on_new_tools
        self._link: tuple[Transport, TaskGroup] | None = None
        self._ids = itertools.count()
        self._pending: dict[object, Pending] = {}
        self._eliciting: dict[object, anyio.CancelScope] = {}

    def open(self, transport: Transport, tasks: TaskGroup) -> None:
        self._link = transport, tasks

    def detach(self) -> None:
        """Send no more. Those who wait are woken by `close`, once it is known why."""
        self._link = None

    def close(self) -> None:
        for pending in self._pending.values():
            pending.resolve(OSError("it was stopped"))

    async def ask(self, method: str, params: Json, timed: bool) -> Response:
        """Raises OSError."""
        if not self._link:
            raise OSError("it was stopped")
        request_id, pending = next(self._ids), Pending()
        self._pending[request_id] = pending
        # In a task of its own, since a caller that is cancelled must not leave half a line in a pipe.
        self._soon(self._deliver, pending, {"id": request_id, "method": method, "params": params})
        if timed:
            self._wind(pending)
        try:
            with pending.timer:
                await pending.over.wait()
        finally:
            del self._pending[request_id]
            if self._over_http:
                pending.sending.deadline = anyio.current_time() + LINGER_SECONDS
            if not pending.outcome and method != "initialize":
                self._soon(self.tell, {"method": "notifications/cancelled", "params": {"requestId": request_id}})
                for question in () if self._pending else self._eliciting.values():
                    question.cancel()  # No call is left that could use the answer.
        if isinstance(pending.outcome, Response):
            return pending.outcome
        raise pending.outcome or OSError(f"it timed out after {self._seconds:g} s")

    async def tell(self, message: Json) -> None:
        with contextlib.suppress(OSError), anyio.move_on_after(self._seconds if self._over_http else None):
            await self._send(message)

    def receive(self, line: bytes) -> None:
        match message := decode(line):
            case Response() if pending := self._pending.get(message.id):
                pending.resolve(message)
            case Request(request_id, "elicitation/create", dict(params)):
                self._eliciting[request_id] = anyio.CancelScope()
                self._soon(self._relay, request_id, params, self._eliciting[request_id])
            case Request(request_id, "ping"):
                self._soon(self.tell, {"id": request_id, "result": {}})
            case Request(request_id, method):
                error = {"code": METHOD_NOT_FOUND, "message": f"{method} is not supported"}
                self._soon(self.tell, {"id": request_id, "error": error})
            case Notification("notifications/cancelled", {"requestId": int(key) | str(key)}) if key in self._eliciting:
                self._eliciting[key].cancel()
            case Notification("notifications/tools/list_changed"):
                self._soon(self._on_new_tools)

    def _soon(self, work: Callable[..., Coroutine[Any, Any, None]], *arguments: object) -> None:
        if self._link:
            self._link[1].start_soon(work, *arguments)

    async def _send(self, message: Json) -> None:
        if self._link:
            await self._link[0].send({"jsonrpc": "2.0", **message})

    async def _deliver(self, pending: Pending, message: Json) -> None:
        try:
            with pending.sending:
                await self._send(message)
            if self._over_http:  # The answer has come with the POST, or never will.
                pending.resolve(OSError("it gave no answer"))
        except OSError as error:
            pending.resolve(error)

    async def _relay(self, request_id: object, params: Json, scope: anyio.CancelScope) -> None:
        answer = {"action": "cancel"}
        self._wind(*self._pending.values())
        with scope:
            answer = await self._elicit(params)
        self._eliciting.pop(request_id, None)
        self._wind(*self._pending.values())
        await self.tell({"id": request_id, "result": answer})

    def _wind(self, *requests: Pending) -> None:
        """The time that a person takes to answer is not the server's."""
        for pending in requests:
            pending.timer.deadline = math.inf if self._eliciting else anyio.current_time() + self._seconds
