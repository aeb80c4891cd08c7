"""The terminal of `appserver run`: the answer on stdout, progress and questions on stderr."""

import contextlib
import os
import sys
from collections.abc import Iterator

import anyio

from appserver.cli.terminal.approvals_questions import ApprovalQuestion
from appserver.cli.terminal.screen import Screen
from appserver.cli.terminal.turn_view import SPOKEN, UNANNOUNCED, TurnView
from appserver.client.approvals import Approval, Decision
from appserver.client.connection.events import Event
from appserver.client.items import setback
from appserver.fronts.notices import warning_text
from appserver.protocol.turns import TokenCounts
from appserver.support.jsons import Json
from appserver.support.text import printable

STDIN = 0


class RunTerminal:
    """Streams the answer, asks for approvals, and hands the rest of a turn to a `TurnView`."""

    def __init__(self, streaming: bool) -> None:
        screen = Screen(sys.stderr)
        self.view = TurnView(screen, with_output=screen.interactive)
        self._streaming = streaming
        self._streamed: dict[str, int] = {}  # The characters so far of each open message that goes to stdout.
        self._put_off: set[str] = set()
        self._mid_line = False
        self._asking = anyio.Lock()
        self._question: ApprovalQuestion | None = None
        self.tokens: Json | None = None  # What the turn used, with its sub-agents, once it has ended.

    def show(self, event: Event) -> None:
        if self._question and self._prints(event):
            with self._question_kept_last():
                self._show(event)
        else:
            self._show(event)

    def _prints(self, event: Event) -> bool:
        """Text that streams while a question waits is put off until its message is whole."""
        if event.method == "item/completed":
            item = event.params["item"]
            return item["type"] in SPOKEN or self.view.with_output or bool(setback(item))
        if event.method == "item/started":
            return event.params["item"]["type"] not in UNANNOUNCED
        return event.method in ("error", "turn/plan/updated")

    def _show(self, event: Event) -> None:
        match event.method, event.params:
            case "item/started", {"item": item} if item["type"] in SPOKEN and item.get("phase") != "commentary":
                self._end_line()
                self._streamed[item["id"]] = 0
            case "item/agentMessage/delta" | "item/plan/delta", {"itemId": item_id, "delta": delta}:
                if self._question:
                    self._put_off.add(item_id)
                elif item_id in self._streamed and item_id not in self._put_off:
                    self._answer(item_id, delta)
            case "item/completed", {"item": item} if item["id"] in self._streamed:
                self._answer(item["id"], item["text"][self._streamed[item["id"]] :])  # Not every provider streams all.
                del self._streamed[item["id"]]
                self._end_line()
            case "turn/completed", {"turn": turn}:
                self._end_line()
                if models := turn.get("usage"):
                    self.tokens = {name: sum(model[name] for model in models) for name in TokenCounts.__annotations__}
            case _ if not warning_text(event):  # `show_warning` shows those.
                if event.method in ("item/started", "item/completed", "error", "turn/plan/updated"):
                    self._leave_line()
                self.view.show(event)

    def show_warning(self, event: Event) -> None:
        """Those about config, hooks and MCP servers may come as a thread opens, before any turn."""
        if warning := warning_text(event):
            with self._question_kept_last():
                self._leave_line()
                self.view.warn(warning)

    async def ask(self, approval: Approval) -> Decision | Json:
        """Anything but a yes declines, and so does the end of stdin."""
        async with self._asking:
            question = self._question = ApprovalQuestion(approval)
            self._leave_line()
            question.explain(self.view)
            self._prompt(question)
            line = ""
            try:
                line = await _read_line()
            finally:
                self._question = None
                if line.endswith("\n") and os.isatty(STDIN):  # The terminal has echoed a newline.
                    self.view.note_writing(mid_line=False)
                else:
                    self.view.line()
        return question.decide(line)

    def _prompt(self, question: ApprovalQuestion) -> None:
        for caution in question.cautions:
            self.view.line((caution, "yellow"))
        choices = [span for choice in question.choices for span in ("  ", *choice)]
        self.view.line(("Allow?", "bold yellow"), *choices, ": ", end="")

    @contextlib.contextmanager
    def _question_kept_last(self) -> Iterator[None]:
        """Calls run side by side, so another may print while one waits. The question is then put again below that."""
        if question := self._question:
            self.view.line()
        yield
        if question:
            self._leave_line()
            self.view.paragraph(("Approval needed: ", "bold yellow"), (question.subject, "bold"))
            self._prompt(question)

    def _leave_line(self) -> None:
        if sys.stdout.isatty():  # Only there do the two streams share a line.
            self._end_line()

    def _end_line(self) -> None:
        if self._mid_line:
            self._write("\n")

    def _answer(self, item_id: str, text: str) -> None:
        if self._streaming and text:
            if not self._streamed[item_id] and sys.stdout.isatty():
                self.view.gap()
            self._write(text)
        self._streamed[item_id] += len(text)

    def _write(self, text: str) -> None:
        self._mid_line = not text.endswith("\n")
        if sys.stdout.isatty():  # A pipe gets the text as it is.
            text = printable(text.removesuffix("\r"))  # A CR at the end of a delta is half of a CRLF.
        self.view.note_writing(self._mid_line)  # Even a pipe may lead to the same terminal, as through `tee`.
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "replace"))


async def _read_line() -> str:
    """A byte at a time leaves the next answer unread. There is no thread, so that a question can be withdrawn."""
    line = b""
    while sys.stdin and not line.endswith(b"\n"):
        with contextlib.suppress(PermissionError):  # A file cannot be polled, and never has to be waited for.
            await anyio.wait_readable(STDIN)
        if not (byte := os.read(STDIN, 1)):
            break
        line += byte
    return line.decode(errors="replace")
