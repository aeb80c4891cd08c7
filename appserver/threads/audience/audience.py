"""Who is connected, who watches each thread, and the questions that they have yet to answer."""

from collections.abc import Callable
from typing import Any, NamedTuple

from appserver.protocol.threads import ActiveFlag
from appserver.rpc.connection import Connection
from appserver.rpc.messages import Response, encode
from appserver.rpc.outbox import Deltas, Stream, notification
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
    stored_id: str | None = None  # Its id in a durable thread's rollout.


class Parked(NamedTuple):
    """What is kept of a durable thread that was unloaded to wait for answers, while its clients stay connected."""

    subscribers: set[Connection]
    questions: dict[int, str]  # The stored id of each request that they were sent.


class Clients:
    """Every connection of this server."""

    def __init__(self) -> None:
        self.connections: set[Connection] = set()
        self.audiences: dict[str, Audience] = {}  # Of each loaded thread.
        self.questions = PendingRequests[Asking]()
        self.parked: dict[str, Parked] = {}
        self.parked_questions: dict[object, str] = {}  # The thread of each.

    def broadcast(self, method: str, params: Json) -> None:
        message = notification(method, params)
        for connection in self.connections:
            connection.forward(method, message)

    def hear(self, connection: Connection, response: Response) -> Json | None:
        """The first answer counts, and only from a client that was asked.

        For an answer to a parked thread, it returns the params of the `thread/requests/answer` that is to deliver it.
        """
        if (question := self.questions.get(response.id)) and connection in question.about.asked:
            about = question.about
            if about.stored_id and not response.error and (fault := _fault_in(about.method, response.result)):
                text = f"The answer to request {question.id} was refused, and the request still waits: {fault}"
                connection.notify("warning", {"threadId": about.audience.thread_id, "message": text})
            else:
                self.questions.resolve(response)
        elif (thread_id := self.parked_questions.get(response.id)) and not response.error:
            subscribers, questions = self.parked[thread_id]
            if connection in subscribers and isinstance(response.id, int):
                return {"threadId": thread_id, "id": questions[response.id], "result": response.result}
        return None

    def leave_parked(self, connection: Connection, thread_id: str) -> None:
        if parked := self.parked.get(thread_id):
            parked.subscribers.discard(connection)
            if not parked.subscribers:
                self.unpark(thread_id)

    def unpark(self, thread_id: str) -> set[Connection]:
        """Returns the thread's subscribers. A question that is still open is about to be put to them again."""
        subscribers, questions = self.parked.pop(thread_id, Parked(set(), {}))
        for request_id in questions:
            del self.parked_questions[request_id]
            for connection in subscribers:
                connection.notify("serverRequest/resolved", {"threadId": thread_id, "requestId": request_id})
        return subscribers


class Audience:
    """Those who watch one thread: its subscribers, and those of the threads that spawned it."""

    def __init__(self, clients: Clients, thread_id: str, parent_id: str | None, on_flags: Callable[[], None]) -> None:
        self.subscribers = clients.unpark(thread_id)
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

    def answer(self, stored_id: str, result: object) -> None:
        """A question has been answered by another way than a response."""
        for question in self._clients.questions:
            if question.about.stored_id == stored_id:
                self._clients.questions.resolve(Response(question.id, result, None))

    def park(self) -> None:
        """The thread is about to be unloaded. Its subscribers keep their questions open, and may still answer."""
        own = [question for question in self._clients.questions if question.about.audience is self]
        if self.subscribers:
            questions = {question.id: question.about.stored_id for question in own if question.about.stored_id}
            self._clients.parked[self.thread_id] = Parked(set(self.subscribers), questions)
            self._clients.parked_questions |= dict.fromkeys(questions, self.thread_id)
        for question in own:
            question.about.asked.clear()

    async def ask(self, method: str, params: Json, stored_id: str | None = None) -> Any:
        """The result, or None after an error. With nobody listening, the question waits for whoever resumes."""
        asking = Asking(self, method, {"threadId": self.thread_id, **params}, set(), stored_id)
        question = self._clients.questions.add(asking)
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


def _fault_in(method: str, result: object) -> str | None:
    from appserver.protocol.server_requests import fault_in_answer  # It brings every type of the protocol with it.

    return fault_in_answer(method, result)


def _put(question: Pending[Asking], connection: Connection) -> None:
    question.about.asked.add(connection)
    connection.outbox.put(_encoded(question))


def _encoded(question: Pending[Asking]) -> bytes:
    return encode({"id": question.id, "method": question.about.method, "params": question.about.params})
