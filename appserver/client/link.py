"""The client's side of JSON-RPC: responses go to their callers, and notifications to their listeners."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from appserver.client.events import Event, Mailbox
from appserver.client.process import ServerExited, ServerProcess
from appserver.protocol.errors import RpcError
from appserver.rpc.messages import Invalid, Notification, Request, RequestId, Response, decode, encode
from appserver.support.jsons import Json
from appserver.support.lines import MAX_LINE


class PendingRequest:
    """A request that has been sent. Its result can be awaited again after a cancellation."""

    def __init__(self, mailbox: Mailbox[Response]) -> None:
        self._mailbox = mailbox
        self._response: Response | None = None

    async def result(self) -> Any:
        self._response = self._response or await anext(self._mailbox)
        if self._response.error:
            raise self._response.error
        return self._response.result


class Link:
    def __init__(self, server: ServerProcess) -> None:
        self._server = server
        self._ids = itertools.count(1)
        self._callers: dict[RequestId | None, Mailbox[Response]] = {}
        self._listeners: dict[Mailbox[Event], str | None] = {}
        self._exit: ServerExited | None = None
        self.incoming = Mailbox[Request | Event]()  # For whoever answers the server's requests.

    async def request(self, method: str, params: Json) -> Any:
        return await self.call(method, params).result()

    def call(self, method: str, params: Json) -> PendingRequest:
        request_id = next(self._ids)
        self.send({"id": request_id, "method": method, "params": params})
        self._callers[request_id] = self._mailbox()
        return PendingRequest(self._callers[request_id])

    def send(self, message: Json) -> None:
        line = encode(message)
        if len(line) > MAX_LINE:  # The server's refusal would carry no id, and so reach no caller.
            raise RpcError(f"Invalid request: the line is over {MAX_LINE >> 20} MiB")
        self._server.write(line)

    @contextlib.contextmanager
    def listen(self, thread_id: str | None = None) -> Iterator[Mailbox[Event]]:
        """The notifications from now on, of one thread or of all."""
        mailbox: Mailbox[Event] = self._mailbox()
        self._listeners[mailbox] = thread_id
        try:
            yield mailbox
        finally:
            del self._listeners[mailbox]

    async def run(self) -> None:
        """Deliver messages until the server is gone, then wake everyone who waits for it."""
        self._exit = await self._server.run(self._deliver)
        waiting: list[Mailbox[Any]] = [self.incoming, *self._callers.values(), *self._listeners]
        for mailbox in waiting:
            mailbox.end(self._exit)

    def _mailbox(self) -> Mailbox[Any]:
        mailbox = Mailbox[Any]()
        if self._exit:
            mailbox.end(self._exit)
        return mailbox

    def _deliver(self, line: bytes) -> None:
        match decode(line):
            case Response() as response if response.id in self._callers:
                self._callers.pop(response.id).put(response)
            case Notification(method, dict(params)):
                event = Event(method, params)
                for mailbox, thread_id in self._listeners.items():
                    if thread_id in (None, event.thread_id):
                        mailbox.put(event)
                self.incoming.put(event)
            case Request() as request:
                self.incoming.put(request)
            case Invalid(request_id, error) if request_id is not None:
                self.send({"id": request_id, "error": error.to_wire()})
