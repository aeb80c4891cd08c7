"""Who is connected, who watches each thread, and the questions that they have yet to answer."""

from collections.abc import Callable
from typing import Any, NamedTuple

from appserver.protocol.threads import ActiveFlag
from appserver.rpc.connection import Connection
from appserver.rpc.deltas import Deltas, Stream
from appserver.rpc.messages import Response, encode
from appserver.rpc.outbox import notification
from appserver.rpc.pending import Pending, PendingRequests
from appserver.support.jsons import Json
from appserver.threads.audience.replay import ReplayBuffer, Sent

# The questions that wait for a person. The others are for the client itself.
FLAGS: dict[str, ActiveFlag] = {
    "item/commandExecution/requestApproval": "waitingOnApproval",
    "item/fileChange/requestApproval": "waitingOnApproval",
    "mcpServer/elicitation/request": "waitingOnApproval",
    "item/tool/requestUserInput": "waitingOnUserInput",
}


class Asking(NamedTuple):
    """A request to a thread's clients, and those to whom it has been put."""

    audience: "Audience"
    method: str
    params: Json
    asked: set[Connection]


class Clients:
    """Every connection of this server."""

    def __init__(self) -> None:
        self.connections: set[Connection] = set()
        self.audiences: dict[str, Audience] = {}  # Of each loaded thread.
        self.questions = PendingRequests[Asking]()

    def broadcast(self, method: str, params: Json) -> None:
        message = notification(method, params)
        for connection in self.connections:
            connection.forward(method, message)

    def hear(self, connection: Connection, response: Response) -> None:
        """The first answer counts, and only from a client that was asked."""
        if (question := self.questions.get(response.id)) and connection in question.about.asked:
            self.questions.resolve(response)


class Audience:
    """Those who watch one thread: its subscribers, and those of the threads that spawned it."""

    def __init__(self, clients: Clients, thread_id: str, parent_id: str | None, on_flags: Callable[[], None]) -> None:
        self.subscribers: set[Connection] = set()
        self.replay: ReplayBuffer | None = None  # While a turn runs.
        self._clients = clients
        self.thread_id = thread_id
        self._parent_id = parent_id
        self._on_flags = on_flags
        self._flags: list[ActiveFlag] = []

    @property
    def listeners(self) -> set[Connection]:
        if self._parent_id is None:
            return self.subscribers
        return self.subscribers.union(*(audience.subscribers for audience in self.lineage))

    @property
    def lineage(self) -> list["Audience"]:
        """This one, and then that of each loaded ancestor."""
        found = [self]
        while (parent := self._clients.audiences.get(found[-1]._parent_id or "")) and parent not in found:
            found.append(parent)
        return found

    @property
    def replays(self) -> list[ReplayBuffer]:
        """Those of the running turns that its subscribers hear: its own, and its sub-agents'."""
        return [heard.replay for heard in self._clients.audiences.values() if heard.replay and self in heard.lineage]

    @property
    def flags(self) -> list[ActiveFlag]:
        return sorted(set(self._flags))

    def join(self, connection: Connection, replay: bool = False) -> None:
        """Nothing here waits, so there is no gap and no repeat between the replay and what follows live."""
        self.subscribers.add(connection)
        unanswered = {q.id: q for q in self._clients.questions if self in q.about.audience.lineage}
        missed = [event for buffer in self.replays for event in buffer.events] if replay else []
        for event in missed:
            if isinstance(event, Deltas):
                connection.notify_delta(event.stream, event.text, event.size)
            elif event.request_id is None:
                connection.forward(event.method, event.message)
            elif question := unanswered.pop(event.request_id, None):
                _put(question, connection)
        for question in unanswered.values():
            _put(question, connection)

    def notify(self, method: str, params: Json) -> None:
        message = notification(method, {"threadId": self.thread_id, **params})
        for connection in self.listeners:
            connection.forward(method, message)
        if self.replay:
            self.replay.add(Sent(method, message))

    def broadcast(self, method: str, params: Json) -> None:
        """For what every client hears of, subscribed or not."""
        self._clients.broadcast(method, {"threadId": self.thread_id, **params})

    def delta(self, stream: Stream, text: str) -> None:
        size = len(text) if text.isascii() else len(text.encode())
        for connection in self.listeners:
            connection.notify_delta(stream, text, size)
        if self.replay:
            self.replay.add_delta(stream, text, size)

    async def room(self) -> None:
        for connection in list(self.listeners):
            await connection.room()

    async def ask(self, method: str, params: Json) -> Any:
        """The result, or None after an error. With nobody listening, the question waits for whoever resumes."""
        question = self._clients.questions.add(Asking(self, method, {"threadId": self.thread_id, **params}, set()))
        if flag := FLAGS.get(method):
            self._flags.append(flag)
            self._on_flags()
        try:
            for connection in self.listeners:
                _put(question, connection)
            if self.replay:
                self.replay.add(Sent(method, _encoded(question), question.id))
            response = await question.response()
            return None if response.error else response.result
        finally:
            self._clients.questions.forget(question)
            if flag:
                for connection in question.about.asked:
                    connection.notify("serverRequest/resolved", {"threadId": self.thread_id, "requestId": question.id})
                self._flags.remove(flag)
                self._on_flags()


def _put(question: Pending[Asking], connection: Connection) -> None:
    question.about.asked.add(connection)
    connection.outbox.put(_encoded(question))


def _encoded(question: Pending[Asking]) -> bytes:
    return encode({"id": question.id, "method": question.about.method, "params": question.about.params})
