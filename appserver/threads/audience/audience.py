"""Those who watch one thread: its subscribers, and those of the thread that spawned it."""

from collections.abc import Callable
from typing import Any

from appserver.protocol.threads import ActiveFlag
from appserver.rpc.connection import Connection
from appserver.rpc.deltas import Deltas, Stream
from appserver.rpc.messages import encode
from appserver.rpc.outbox import notification
from appserver.support.jsons import Json
from appserver.threads.audience.clients import Clients, Question
from appserver.threads.audience.replay import ReplayBuffer, Sent

# The questions that wait for a person. The others are for the client itself.
FLAGS: dict[str, ActiveFlag] = {
    "item/commandExecution/requestApproval": "waitingOnApproval",
    "item/fileChange/requestApproval": "waitingOnApproval",
    "mcpServer/elicitation/request": "waitingOnApproval",
    "item/tool/requestUserInput": "waitingOnUserInput",
}


class Audience:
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
        owed = {key: q for key, q in self._clients.questions.items() if self in q.audience.lineage}
        missed = [event for buffer in self.replays for event in buffer.events] if replay else []
        for event in missed:
            if isinstance(event, Deltas):
                connection.notify_delta(event.stream, event.text, event.size)
            elif event.request_id is None:
                connection.forward(event.method, event.message)
            elif question := owed.pop(event.request_id, None):
                question.put_to(connection)
        for question in owed.values():
            question.put_to(connection)

    def notify(self, method: str, params: Json) -> None:
        message = notification(method, {"threadId": self.thread_id, **params})
        for connection in self.listeners:
            connection.forward(method, message)
        if self.replay:
            self.replay.add(Sent(method, message))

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
        request_id = next(self._clients.request_ids)
        flag = FLAGS.get(method)
        message = encode({"id": request_id, "method": method, "params": {"threadId": self.thread_id, **params}})
        question = self._clients.questions[request_id] = Question(self, method, message)
        if flag:
            self._flags.append(flag)
            self._on_flags()
        for connection in self.listeners:
            question.put_to(connection)
        if self.replay:
            self.replay.add(Sent(method, message, request_id))
        try:
            await question.answered.wait()
            return question.result
        finally:
            del self._clients.questions[request_id]
            if flag:
                for connection in question.asked:
                    connection.notify("serverRequest/resolved", {"threadId": self.thread_id, "requestId": request_id})
                self._flags.remove(flag)
                self._on_flags()
