"""The client's side of JSON-RPC: responses go to their callers, and notifications to their listeners."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from appserver.client.connection.events import Event, Mailbox
from appserver.client.connection.process import ServerExited
from appserver.client.errors import typed
from appserver.client.pages import Ask
from appserver.protocol.errors import RpcError
from appserver.rpc.messages import Invalid, Notification, Response, RpcRequest, decode, encode
from appserver.rpc.pending import Pending, PendingRequests
from appserver.support.jsons import Json
from appserver.support.lines import MAX_LINE


class Carrier(Protocol):
    """What takes lines to a server and brings its lines back: a child process, a socket, or a pipe in memory."""

    def write(self, line: bytes) -> None:
        """Queue a line, without waiting."""

    def close(self) -> None:
        """Send no more, after what is queued."""

    async def run(self, on_line: Callable[[bytes], None]) -> ServerExited:
        """Move lines until the server is gone."""


class Link:
    """A client's end of the protocol."""

    def __init__(self, server: Carrier) -> None:
        self._server = server
        self._callers = PendingRequests[None](first_id=1)
        self._listeners: dict[Mailbox[Event], str | None] = {}
        self._exit: ServerExited | None = None
        self.incoming = Mailbox[RpcRequest | Event]()  # For whoever answers the server's requests.
        self.watchers: list[Callable[[Event], None]] = []  # Called as each event comes, however slow the listeners.

    @property
    def gone(self) -> bool:
        return self._exit is not None

    async def request(self, method: str, params: Json) -> Any:
        return await self.call(method, params).result()

    def call(self, method: str, params: Json) -> Pending[None]:
        pending = self._callers.add(None)
        try:
            self.send({"id": pending.id, "method": method, "params": params})
        except BaseException:
            self._callers.forget(pending)
            raise
        if self._exit:
            pending.resolve(ServerExited(self._exit.returncode, self._exit.stderr))
        return pending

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
        waiting: list[Mailbox[Any]] = [self.incoming, *self._listeners]
        for mailbox in waiting:
            mailbox.end(self._exit)
        for pending in self._callers:
            pending.resolve(ServerExited(self._exit.returncode, self._exit.stderr))

    def _mailbox(self) -> Mailbox[Any]:
        mailbox = Mailbox[Any]()
        if self._exit:
            mailbox.end(self._exit)
        return mailbox

    def _deliver(self, line: bytes) -> None:
        match decode(line, max_values=None):  # A page of history may be large.
            case Response() as response:
                self._callers.resolve(response._replace(error=response.error and typed(response.error)))
            case Notification(method, dict(params)):
                event = Event(method, params)
                for watcher in self.watchers:
                    watcher(event)
                for mailbox, thread_id in self._listeners.items():
                    if thread_id in (None, event.thread_id):
                        mailbox.put(event)
                self.incoming.put(event)
            case RpcRequest() as request:
                self.incoming.put(request)
            case Invalid(request_id, error) if request_id is not None:
                self.send({"id": request_id, "error": error.to_wire()})


async def rejoin(ask: Ask, thread_id: str, config: Json | None, replay: bool) -> None:
    """A thread that was unloaded meanwhile gets its `config` again, of which only the restrictions are stored."""
    params: Json = {"threadId": thread_id, "excludeTurns": True, "replay": replay}
    if config and (await ask("thread/read", {"threadId": thread_id}))["thread"]["status"]["type"] == "notLoaded":
        params["config"] = config
    await ask("thread/resume", params)


def is_ours(greeting: Json) -> bool:
    """Whether the response to `initialize` is appserver's."""
    return (greeting.get("serverInfo") or {}).get("name") == "appserver"
