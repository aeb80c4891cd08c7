"""Messages and reasoning as chunks, which an editor appends and can never take back."""

from collections import defaultdict

from appserver.fronts.acp.content import text_block, to_blocks
from appserver.fronts.acp.editor import Editor
from appserver.support.clock import new_id
from appserver.support.jsons import Json

MESSAGE = "agent_message_chunk"
THOUGHT = "agent_thought_chunk"
PARAGRAPH = "\n\n"

Part = tuple[str, int]  # Which text of an item: the member that holds it, and its place there.
WHOLE: Part = ("text", 0)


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
