"""A session's tool calls, from their start to their end."""

from collections.abc import Iterator
from dataclasses import dataclass

from appserver.fronts.acp import tool_calls
from appserver.fronts.acp.content import text_block
from appserver.fronts.acp.editor import Editor
from appserver.fronts.notices import fenced
from appserver.support.jsons import Json

IN_BACKGROUND = "It is still running, in the background."


@dataclass
class OpenCall:
    """A tool item that has started and not yet completed."""

    id: str  # As the editor knows it.
    thread_id: str
    item: Json
    fields: Json  # What it is announced with.
    status: str | None = None  # As the editor last heard. None if it has not been announced.
    output: str = ""  # The end of a command's output so far.


class CallList:
    """Keeps the editor's view of the calls in step with their items. Those of sub-agents show only if they ask."""

    def __init__(self, editor: Editor, session_id: str) -> None:
        self._editor = editor
        self._session_id = session_id
        self._open: dict[tuple[str, str], OpenCall] = {}

    def of_thread(self, thread_id: str) -> Iterator[OpenCall]:
        """Newest first."""
        return (call for call in reversed(self._open.values()) if call.thread_id == thread_id)

    def start(self, thread_id: str, item: Json) -> OpenCall | None:
        if call := self._make(thread_id, item):
            self._open[thread_id, item["id"]] = call
            if thread_id == self._session_id:
                self.announce(call)
        return call

    def announce(self, call: OpenCall, status: str = "in_progress") -> None:
        if call.status:
            return
        call.status = status
        fields = {"toolCallId": call.id, **call.fields, "status": status}
        if self._in_terminal(call):
            fields["_meta"] = {"terminal_info": {"terminal_id": call.id, "cwd": call.item["cwd"]}}
        self._editor.update(self._session_id, "tool_call", fields)

    def go_on(self, call: OpenCall) -> None:
        """Undo what a request for permission made of the call."""
        self._update(call, {"status": "in_progress", "content": call.fields.get("content", [])})

    def add_output(self, thread_id: str, item_id: str, text: str) -> None:
        if (call := self._open.get((thread_id, item_id))) and call.status:
            call.output = tool_calls.tail(call.output + text)
            if self._in_terminal(call):
                self._print(call, text)

    def complete(self, thread_id: str, item: Json) -> None:
        key = thread_id, item["id"]
        if key not in self._open:
            self.start(thread_id, item)
        if not (call := self._open.pop(key, None)) or not call.status:
            return
        fields = (tool_calls.describe(item) or {}) | tool_calls.outcome(item, replayed=False)
        if self._in_terminal(call):
            self._exit(call, item, "" if call.output else item["aggregatedOutput"] or "", fields["status"])
        else:
            self._update(call, fields)

    def end_turn(self, thread_id: str, completed: bool) -> None:
        """Leave no call spinning. A command that outlives its turn gets one more update when it exits."""
        for call in list(self.of_thread(thread_id)):
            running = call.item["type"] == "commandExecution"
            if not running:
                del self._open[thread_id, call.item["id"]]
            if call.status != "in_progress":
                continue
            fields: Json = {"status": "completed" if completed and running else "failed"}
            if completed and running and not self._in_terminal(call):
                text = f"{fenced(call.output)}\n{IN_BACKGROUND}" if call.output else IN_BACKGROUND
                fields["content"] = [tool_calls.as_content(text_block(text))]
            self._update(call, fields)

    def replay(self, item: Json) -> None:
        if not (call := self._make(self._session_id, item)):
            return
        fields = tool_calls.outcome(item, replayed=True)
        if self._in_terminal(call):
            self.announce(call, fields["status"])
            self._exit(call, item, tool_calls.tail(item["aggregatedOutput"] or ""), fields["status"])
        else:
            call.fields |= fields
            self.announce(call, fields["status"])

    def _make(self, thread_id: str, item: Json) -> OpenCall | None:
        if not (fields := tool_calls.describe(item)):
            return None
        # An item's id is unique only within its thread.
        call_id = item["id"] if thread_id == self._session_id else f"{thread_id}/{item['id']}"
        call = OpenCall(call_id, thread_id, item, fields)
        if self._in_terminal(call):
            fields["content"] = [{"type": "terminal", "terminalId": call_id}]
        return call

    def _in_terminal(self, call: OpenCall) -> bool:
        return self._editor.abilities.terminal_output and call.item["type"] == "commandExecution"

    def _print(self, call: OpenCall, text: str) -> None:
        self._update(call, {"_meta": {"terminal_output": {"terminal_id": call.id, "data": text}}})

    def _exit(self, call: OpenCall, item: Json, unsent: str, status: str) -> None:
        if unsent:
            self._print(call, unsent)
        code = item["exitCode"]
        # Zed reads the code as unsigned, and a command that was killed has none of its own.
        ending = {"terminal_id": call.id, "exit_code": None if code is None or code < 0 else code, "signal": None}
        self._update(call, {"status": status, "content": call.fields["content"], "_meta": {"terminal_exit": ending}})

    def _update(self, call: OpenCall, fields: Json) -> None:
        call.status = fields.get("status", call.status)
        self._editor.update(self._session_id, "tool_call_update", {"toolCallId": call.id, **fields})
