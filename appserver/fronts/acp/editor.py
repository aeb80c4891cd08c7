"""The editor at the other end of stdio."""

import contextlib

import anyio

from appserver.fronts.acp.greeting import EditorAbilities
from appserver.protocol.errors import RpcError
from appserver.rpc.connection import Connection
from appserver.rpc.early_stdio import Handover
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
        self.is_gone = False
        self._questions = PendingRequests[None]()

    def update(self, session_id: str, kind: str, fields: Json) -> None:
        update = {"sessionUpdate": kind, **fields}
        self._send({"method": "session/update", "params": {"sessionId": session_id, "update": update}})

    async def ask(self, method: str, params: Json) -> object:
        """The result, or None after an error."""
        with contextlib.suppress(RpcError):
            return await self.request(method, params)
        return None

    async def request(self, method: str, params: Json) -> object:
        """Raises RpcError. If the caller is cancelled, the editor is told to drop the request."""
        question = self._questions.add(None)
        self._send({"id": question.id, "method": method, "params": params})
        try:
            return await question.result()
        finally:
            self._questions.forget(question)
            if question.outcome is None:
                self._send({"method": "$/cancel_request", "params": {"requestId": question.id}})

    def files(self, session_id: str) -> "SessionFiles | None":
        return SessionFiles(self, session_id) if self.abilities.reads_files or self.abilities.writes_files else None

    def note_gone(self) -> None:
        """A write is not cancelled with its turn, and must not wait for an answer that cannot come."""
        self.is_gone = True
        for question in self._questions:
            question.resolve(RpcError("it has gone"))

    def hear(self, response: Response) -> None:
        self._questions.resolve(response)

    def _send(self, message: Json) -> None:
        self.connection.outbox.put(encode(message))


class SessionFiles:
    """The editor's `fs/*`, as the `EditorFiles` of one session's thread and its sub-agents."""

    def __init__(self, editor: Editor, session_id: str) -> None:
        self._editor = editor
        self._session_id = session_id

    @property
    def writes(self) -> bool:
        return self._editor.abilities.writes_files and not self._editor.is_gone

    async def read_text(self, path: str) -> str | None:
        if self._editor.abilities.reads_files and not self._editor.is_gone:
            match await self._editor.ask("fs/read_text_file", {"sessionId": self._session_id, "path": path}):
                case {"content": str(text)}:
                    return text
        return None

    async def write_text(self, path: str, text: str) -> None:
        try:
            await self._editor.request(
                "fs/write_text_file", {"sessionId": self._session_id, "path": path, "content": text}
            )
        except RpcError as error:
            raise OSError(error.message) from None
