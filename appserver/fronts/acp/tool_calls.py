"""Items as the tool calls that an editor shows, from their start to their end."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from appserver.fronts.acp.content import text_block
from appserver.fronts.acp.editor import Editor
from appserver.fronts.notices import fenced, without_shell
from appserver.protocol.items import MOVED
from appserver.support.jsons import Json, to_text, without_nulls

ACTION_KINDS = {"read": "read", "listFiles": "read", "search": "search"}
IN_BACKGROUND = "It is still running, in the background."
REPLAYED_OUTPUT = 16 << 10  # Bytes kept of each output in a replay, since editors choke on megabytes.


def describe(item: Json) -> Json | None:
    """What is known of a call when it starts, or None if the item is no tool call."""
    match item["type"]:
        case "commandExecution":
            return _command(item)
        case "fileChange":
            return _edit(item["changes"])
        case "mcpToolCall":
            return _call("other", f"{item['server']}: {item['tool']}", item["arguments"])
        case "dynamicToolCall":
            return _call("other", item["tool"], item["arguments"])
        case "webSearch":
            return _call("fetch", f"Search the web: {item['query']}".removesuffix(": "), {"query": item["query"]})
        case "imageView":
            path = item["path"]
            return _call("read", f"View {os.path.basename(path)}", {"path": path}) | {"locations": [{"path": path}]}
        case "imageGeneration":
            return _call("other", "Generate an image", {"prompt": item["revisedPrompt"]})
        case "collabAgentToolCall":
            given = {"prompt": item["prompt"], "agents": item["receiverThreadIds"]}
            return _call("other", f"Sub-agent: {item['tool']}", without_nulls(given))
        case "contextCompaction":
            return _call("think", "Compact the conversation", {})
    return None


def outcome(item: Json, replayed: bool) -> Json:
    """What a completed item adds to its call."""
    fields: Json = {"status": "completed" if item.get("status", "completed") == "completed" else "failed"}
    blocks = _result_blocks(item)
    if replayed:
        blocks = [text_block(tail(block["text"])) for block in blocks if block["type"] == "text"]
    if item["type"] == "commandExecution":
        blocks = [text_block(fenced(block["text"])) for block in blocks]
    if item["type"] != "fileChange":  # Its diffs stay.
        fields["content"] = list(map(as_content, blocks))
    if item["type"] == "mcpToolCall":
        raw = item["result"] or item["error"]
        if not replayed or len(to_text(raw)) <= REPLAYED_OUTPUT:
            fields["rawOutput"] = raw
    return fields


def as_content(block: Json) -> Json:
    return {"type": "content", "content": block}


def tail(output: str) -> str:
    return output[-REPLAYED_OUTPUT:].encode()[-REPLAYED_OUTPUT:].decode(errors="ignore")


def _call(kind: str, title: str, raw_input: object) -> Json:
    return {"kind": kind, "title": title, "rawInput": raw_input}


def _command(item: Json) -> Json:
    script = without_shell(item["command"])
    call = _call("execute", script, {"command": script, "cwd": item["cwd"]})
    match item["commandActions"]:
        case [action] if action["type"] in ACTION_KINDS:
            path = os.path.normpath(os.path.join(item["cwd"], action.get("path") or ""))
            call |= {"kind": ACTION_KINDS[action["type"]], "locations": [{"path": path}]}
    return call


def _edit(changes: list[Json]) -> Json:
    diffs = list(map(_diff, changes))
    names = ", ".join(map(_name, changes))
    files = [{"path": change["path"], "kind": change["kind"]} for change in changes]
    locations = [{"path": diff["path"]} for diff in diffs]
    return _call("edit", f"Edit {names}", {"changes": files}) | {"content": diffs, "locations": locations}


def _name(change: Json) -> str:
    paths = filter(None, (change["path"], change["kind"].get("move_path")))
    return " → ".join(map(os.path.basename, paths))


def _diff(change: Json) -> Json:
    kind = change["kind"]
    diff = {"type": "diff", "path": kind.get("move_path") or change["path"]}
    if kind["type"] == "add":
        return diff | {"newText": change["diff"]}
    if kind["type"] == "delete":
        return diff | {"oldText": change["diff"], "newText": ""}
    hunks = change["diff"].removesuffix(MOVED + (kind.get("move_path") or ""))
    return diff | {"oldText": _side(hunks, "-"), "newText": _side(hunks, "+")}


def _side(hunks: str, sign: str) -> str:
    """The lines of one side of a unified diff."""
    lines: list[str] = []
    taken = False
    for line in hunks.split("\n"):
        if line.startswith("\\") and taken:  # "No newline at end of file"
            lines[-1] = lines[-1].removesuffix("\n")
        if taken := line.startswith((" ", sign)):
            lines.append(line[1:] + "\n")
    return "".join(lines)


def _result_blocks(item: Json) -> list[Json]:
    texts = []
    match item["type"]:
        case "commandExecution":
            texts = [item["aggregatedOutput"]]
        case "mcpToolCall" if result := item["result"]:
            if result["content"]:
                return list(map(_mcp_block, result["content"]))
            texts = [result.get("structuredContent") and to_text(result["structuredContent"])]
        case "mcpToolCall" if item["error"]:
            texts = [item["error"]["message"]]
        case "dynamicToolCall":
            texts = [part.get("text") for part in item["contentItems"] or ()]
        case "collabAgentToolCall":
            texts = [state["message"] for state in item["agentsStates"].values()]
    return [text_block(text) for text in texts if text]


def _mcp_block(part: object) -> Json:
    """Made afresh, as a server's own block may have members that this protocol lacks."""
    match part:
        case {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
            return text_block(text)
        case {"type": "image" | "audio" as kind, "data": str(data), "mimeType": str(mime)}:
            return {"type": kind, "data": data, "mimeType": mime}
    return text_block(to_text(part))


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
            call.output = tail(call.output + text)
            if self._in_terminal(call):
                self._print(call, text)

    def complete(self, thread_id: str, item: Json) -> None:
        key = thread_id, item["id"]
        if key not in self._open:
            self.start(thread_id, item)
        if not (call := self._open.pop(key, None)) or not call.status:
            return
        fields = (describe(item) or {}) | outcome(item, replayed=False)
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
                fields["content"] = [as_content(text_block(text))]
            self._update(call, fields)

    def replay(self, item: Json) -> None:
        if not (call := self._make(self._session_id, item)):
            return
        fields = outcome(item, replayed=True)
        if self._in_terminal(call):
            self.announce(call, fields["status"])
            self._exit(call, item, tail(item["aggregatedOutput"] or ""), fields["status"])
        else:
            call.fields |= fields
            self.announce(call, fields["status"])

    def _make(self, thread_id: str, item: Json) -> OpenCall | None:
        if not (fields := describe(item)):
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
