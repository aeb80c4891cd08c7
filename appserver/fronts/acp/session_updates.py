"""What the editor is shown of a session: the core's events as `session/update`."""

import contextlib
import re
from collections import defaultdict, deque
from collections.abc import Iterator

from appserver.client.connection.events import Event
from appserver.fronts.acp.content import text_block, title_of, to_blocks
from appserver.fronts.acp.editor import Editor
from appserver.fronts.acp.tool_calls import CallList
from appserver.protocol.items import prompt_text
from appserver.support.clock import new_id
from appserver.support.jsons import Json
from appserver.support.text import snake

MESSAGE = "agent_message_chunk"
THOUGHT = "agent_thought_chunk"
PARAGRAPH = "\n\n"

Part = tuple[str, int]  # Which text of an item: the member that holds it, and its place there.
WHOLE: Part = ("text", 0)

KEPT_WARNINGS = 50


class Chunks:
    """Sends a session's text, and remembers how much of each unfinished item has been sent."""

    def __init__(self, editor: Editor, session_id: str) -> None:
        self._editor = editor
        self._session_id = session_id
        self._sent: defaultdict[str, dict[Part, list[str]]] = defaultdict(dict)
        self._in_turn: set[str] = set()  # The kinds of chunk that the running turn has sent.
        self._broken_off: set[str] = set()  # Those whose last text a retry has made void.

    @property
    def mid_message(self) -> bool:
        return any(WHOLE in parts for parts in self._sent.values())

    def say(self, text: str) -> None:
        """A whole message of this front's own."""
        self._send(MESSAGE, new_id(), text_block(text))

    def add(self, item_id: str, part: Part, text: str) -> None:
        if not text:
            return
        kind = MESSAGE if part == WHOLE else THOUGHT
        parts = self._sent[item_id]
        apart = kind in self._broken_off or (bool(parts) and part not in parts)
        parts.setdefault(part, []).append(text)
        self._in_turn.add(kind)
        self._broken_off.discard(kind)
        self._send(kind, item_id, text_block(PARAGRAPH + text if apart else text))

    def complete(self, item: Json) -> None:
        """Send whatever the deltas lacked."""
        for part, text in _parts(item).items():
            sent = "".join(self._sent[item["id"]].get(part, ()))
            if text.startswith(sent):
                self.add(item["id"], part, text.removeprefix(sent))
            elif text.strip() not in sent:
                self.add(item["id"], part, PARAGRAPH + text)
        self._sent.pop(item["id"], None)

    def retry(self) -> None:
        self._broken_off |= self._in_turn
        self._sent.clear()

    def end_turn(self) -> None:
        self._in_turn.clear()
        self._broken_off.clear()
        self._sent.clear()

    def replay(self, item: Json) -> None:
        if item["type"] == "userMessage":
            for block in to_blocks(item["content"]):
                self._send("user_message_chunk", item["id"], block)
        elif text := PARAGRAPH.join(filter(None, _parts(item).values())):
            self._send(THOUGHT if item["type"] == "reasoning" else MESSAGE, item["id"], text_block(text))

    def _send(self, kind: str, item_id: str, block: Json) -> None:
        self._editor.update(self._session_id, kind, {"messageId": item_id, "content": block})


def _parts(item: Json) -> dict[Part, str]:
    if item["type"] in ("agentMessage", "plan"):
        return {WHOLE: item["text"]}
    if item["type"] == "reasoning":
        member = "summary" if any(item["summary"]) else "content"
        return {(member, index): text for index, text in enumerate(item[member])}
    return {}


class SessionView:
    """Translates the events of one thread, and those of its sub-agents that the editor needs."""

    def __init__(self, editor: Editor, thread: Json) -> None:
        self._editor = editor
        self._id: str = thread["id"]
        self._titled = bool(thread["name"] or thread["preview"])
        self.chunks = Chunks(editor, self._id)
        self.calls = CallList(editor, self._id)
        self.warnings = Warnings(editor, self._id, self.chunks)
        self.usage: Json | None = None

    def update(self, kind: str, **fields: object) -> None:
        self._editor.update(self._id, kind, fields)

    def replay(self, turn: Json) -> None:
        for item in turn["items"]:
            self.chunks.replay(item)
            self.calls.replay(item)

    def show(self, event: Event) -> None:
        thread_id = event.thread_id or self._id
        self._show_call(thread_id, event.method, event.params)
        if thread_id == self._id:
            self._show_text(event.method, event.params)
            self._show_state(event.method, event.params)
            if warning := _warning(event):
                self.warnings.add(warning)
            self.warnings.show_waiting()

    def _show_call(self, thread_id: str, method: str, params: Json) -> None:
        match method:
            case "item/started":
                self.calls.start(thread_id, params["item"])
            case "item/commandExecution/outputDelta":
                self.calls.add_output(thread_id, params["itemId"], params["delta"])
            case "item/completed":
                self.calls.complete(thread_id, params["item"])
            case "turn/completed":
                self.calls.end_turn(thread_id, params["turn"]["status"] == "completed")

    def _show_text(self, method: str, params: Json) -> None:
        match method:
            case "item/agentMessage/delta" | "item/plan/delta":
                self.chunks.add(params["itemId"], WHOLE, params["delta"])
            case "item/reasoning/summaryTextDelta":
                self.chunks.add(params["itemId"], ("summary", params["summaryIndex"]), params["delta"])
            case "item/reasoning/textDelta":
                self.chunks.add(params["itemId"], ("content", params["contentIndex"]), params["delta"])
            case "item/completed":
                self.chunks.complete(params["item"])
            case "error" if params["willRetry"]:
                self.chunks.retry()
            case "turn/completed":
                self.chunks.end_turn()

    def _show_state(self, method: str, params: Json) -> None:
        match method:
            case "turn/plan/updated":
                self.update("plan", entries=list(map(_plan_entry, params["plan"])))
            case "thread/tokenUsage/updated":
                self.usage = usage = params["tokenUsage"]
                if size := usage["modelContextWindow"]:
                    self.update("usage_update", used=usage["last"]["totalTokens"], size=size)
            case "thread/name/updated":
                self._entitle(params["threadName"])
            case "item/completed" if params["item"]["type"] == "userMessage" and not self._titled:
                self._entitle(title_of(prompt_text(params["item"]["content"])))

    def _entitle(self, title: str) -> None:
        if title:
            self._titled = True
            self.update("session_info_update", title=title)


class Warnings:
    """Notices, or for an editor that takes none, quoted lines among the agent's messages.

    Such a line waits for a prompt, as editors drop messages outside one. It never splits a message that is streaming.
    """

    def __init__(self, editor: Editor, session_id: str, chunks: Chunks) -> None:
        self._editor = editor
        self._session_id = session_id
        self._chunks = chunks
        self._waiting: deque[str] = deque(maxlen=KEPT_WARNINGS)
        self._in_prompt = False

    def add(self, text: str) -> None:
        if self._editor.abilities.notices:
            self._editor.update(self._session_id, "notice", {"severity": "warning", "title": text})
        elif text not in self._waiting:
            self._waiting.append(text)

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        """While a prompt is being answered."""
        self._in_prompt = True
        self.show_waiting()
        try:
            yield
        finally:
            self._in_prompt = False

    def show_waiting(self) -> None:
        while self._waiting and self._in_prompt and not self._chunks.mid_message:
            # It may quote a hook or a server, whose text must not become a link or an image.
            text = re.sub(r"([\\\[<])", r"\\\1", " ".join(self._waiting.popleft().split()))
            self._chunks.say(f"\n\n> **Warning:** {text}\n\n")


def _plan_entry(step: Json) -> Json:
    return {"content": step["step"], "priority": "medium", "status": snake(step["status"])}


def _warning(event: Event) -> str | None:
    match event.method, event.params:
        case ("warning", {"message": str(text)}) | ("configWarning", {"summary": str(text)}):
            return text
        case "error", {"willRetry": True, "error": error}:
            return " ".join(filter(None, (error["message"], error["additionalDetails"])))
        case "mcpServer/startupStatus/updated", {"status": "failed", "name": name, "error": error}:
            return error or f"The MCP server `{name}` did not start."
        case "item/autoApprovalReview/completed", {"review": {"status": "denied", "rationale": why}}:
            return f"The automatic review denied an action. {why or ''}".strip()
        case "hook/completed", {"run": {"status": "blocked" | "stopped" | "failed" as status}}:
            run = event.params["run"]
            said = " ".join(entry["text"] for entry in run["entries"] if entry["kind"] != "context")
            return f"{run['eventName']} hook {status}. {said}".strip()
    return None
