"""The editor at the other end of stdio."""

import anyio

from appserver.fronts.acp.greeting import EditorAbilities
from appserver.rpc.connection import Connection
from appserver.rpc.handover import Handover
from appserver.rpc.messages import Response, encode
from appserver.rpc.pending import PendingRequests
from appserver.rpc.stdio import Stdio
from appserver.support.jsons import Json


class EditorStdio(Stdio):
    """Our line framing, with the `jsonrpc` member that this protocol wants on every message."""

    def __init__(self, handover: Handover) -> None:
        super().__init__(handover)
        self.ended = anyio.Event()

    async def receive(self) -> list[bytes | None]:
        try:
            return await super().receive()
        except anyio.EndOfStream:
            self.ended.set()
            raise

    async def send(self, messages: list[bytes]) -> None:
        await super().send([b'{"jsonrpc":"2.0",' + message.removeprefix(b"{") for message in messages])


class Editor:
    """Sends the editor updates and questions."""

    def __init__(self, connection: Connection, abilities: EditorAbilities) -> None:
        self.connection = connection
        self.abilities = abilities
        self._questions = PendingRequests[None]()

    def update(self, session_id: str, kind: str, fields: Json) -> None:
        update = {"sessionUpdate": kind, **fields}
        self._send({"method": "session/update", "params": {"sessionId": session_id, "update": update}})

    async def ask(self, method: str, params: Json) -> object:
        """The result, or None after an error. If the caller is cancelled, the editor is told to drop the question."""
        question = self._questions.add(None)
        self._send({"id": question.id, "method": method, "params": params})
        try:
            response = await question.response()
        finally:
            self._questions.forget(question)
            if question.outcome is None:
                self._send({"method": "$/cancel_request", "params": {"requestId": question.id}})
        return None if response.error else response.result

    def hear(self, response: Response) -> None:
        self._questions.resolve(response)

    def _send(self, message: Json) -> None:
        self.connection.outbox.put(encode(message))
