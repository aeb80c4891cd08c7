"""Every connected client, and the questions that they have yet to answer."""

import itertools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import anyio

from appserver.rpc.connection import Connection
from appserver.rpc.messages import Response
from appserver.rpc.outbox import notification
from appserver.support.jsons import Json

if TYPE_CHECKING:
    from appserver.threads.audience.audience import Audience


@dataclass
class Question:
    audience: "Audience"
    method: str
    message: bytes
    asked: set[Connection] = field(default_factory=set)
    answered: anyio.Event = field(default_factory=anyio.Event)
    result: Any = None

    def put_to(self, connection: Connection) -> None:
        self.asked.add(connection)
        connection.outbox.put(self.message)


class Clients:
    def __init__(self) -> None:
        self.connections: set[Connection] = set()
        self.audiences: dict[str, Audience] = {}  # By thread.
        self.questions: dict[object, Question] = {}  # By request id.
        self.request_ids = itertools.count()

    def broadcast(self, method: str, params: Json) -> None:
        message = notification(method, params)
        for connection in self.connections:
            connection.forward(method, message)

    def hear(self, connection: Connection, response: Response) -> None:
        """The first answer counts, and only from a client that was asked."""
        question = self.questions.get(response.id)
        if question and connection in question.asked and not question.answered.is_set():
            question.result = None if response.error else response.result
            question.answered.set()
