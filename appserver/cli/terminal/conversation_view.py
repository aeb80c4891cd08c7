"""A thread's turns as a conversation shows them: `run`'s view, with Markdown, and a part that is redrawn as it goes."""

import time

from appserver.cli.terminal.formatting import counted
from appserver.cli.terminal.markdown import MarkdownStream
from appserver.cli.terminal.screen import Screen
from appserver.cli.terminal.turn_view import MARGIN, SPOKEN, TurnView
from appserver.client.connection.events import Event
from appserver.client.items import text_of
from appserver.fronts.notices import error_text
from appserver.support.jsons import Json

PROMPT_LINES = 20  # Of a long paste, that are echoed.
LIVE_OUTPUT_LINES = 4
LIVE_OUTPUT = 2000  # Characters kept of each running command's output.


class ConversationView(TurnView):
    """What is finished goes to the screen. What is not is in `live`."""

    def __init__(self, screen: Screen) -> None:
        super().__init__(screen, with_output=True)
        self._message: MarkdownStream | None = None
        self._streamed: dict[str, int] = {}  # The characters so far of each open message.
        self._outputs: dict[str, str] = {}  # The end of each running command's.
        self._changed_files = 0
        self._worked = False  # Whether the model had a part in the turn, as it has not in the user's own command.

    def show(self, event: Event) -> None:
        match event.method, event.params:
            case "turn/started", _:
                self.restart()
                self._changed_files, self._worked = 0, False
            case "item/agentMessage/delta" | "item/plan/delta", {"itemId": item_id, "delta": delta}:
                self._add(item_id, delta)
            case "item/completed", {"item": item} if item["type"] in SPOKEN:
                self._add(item["id"], item["text"][self._streamed.get(item["id"], 0) :])  # Not every provider streams.
                self._end_message()
                del self._streamed[item["id"]]
                super().show(Event(event.method, {"item": item | {"text": ""}}))
            case "item/commandExecution/outputDelta", {"itemId": item_id, "delta": delta}:
                self._outputs[item_id] = (self._outputs.get(item_id, "") + delta)[-LIVE_OUTPUT:]
            case "turn/diff/updated", {"diff": diff}:
                self._changed_files = f"\n{diff}".count("\ndiff --git ")
            case "turn/completed", {"turn": turn}:
                self._end_turn(turn)
            case "error", {"willRetry": True}:
                self._end_message()
                self._streamed.clear()
                super().show(event)
            case _:
                if event.method == "item/completed":
                    self._outputs.pop(event.params["item"]["id"], None)
                self._worked |= event.method == "thread/tokenUsage/updated"
                super().show(event)

    def gap(self) -> None:
        """Whatever starts a paragraph must come after the text that came before it."""
        self._end_message()
        super().gap()

    def warn(self, text: str) -> None:
        super().gap()  # A message that is streaming goes on below it.
        self._screen.hanging(("warning: ", "yellow"), text)

    def fail(self, text: str) -> None:
        self.gap()
        self._screen.hanging("", (text, "red"))

    def prompt(self, text: str) -> None:
        lines = text.strip().split("\n")
        self.gap()
        for number, line in enumerate(lines[:PROMPT_LINES]):
            self._screen.hanging(("  " if number else "> ", "bold magenta"), (line, "bold"))
        if len(lines) > PROMPT_LINES:
            self.line((f"  … {len(lines) - PROMPT_LINES:,} more lines", "dim"))

    def markdown(self, text: str) -> None:
        self._end_message()
        self._message = MarkdownStream(self._screen.console)
        self._message.add(text)
        self._end_message()

    def replay(self, turn: Json) -> None:
        for item in turn["items"]:
            if item["type"] == "userMessage":
                self.prompt(text_of(item["content"]))
            else:
                self.show(Event("item/started", {"item": item}))
                self.show(Event("item/completed", {"item": item}))
        self._report_setback(turn)

    def advance(self) -> None:
        """Write what has become final of the message that is streaming."""
        if self._message:
            self._write(self._message.settled())

    def live(self) -> list[str]:
        """Styled lines: the end of that message, or of the output of the command that started last."""
        if self._message:
            return self._message.unsettled
        output = self._outputs.get(next(reversed(self._running), ""), "").replace("\r\n", "\n").rstrip()
        # A progress bar redraws its line after a carriage return.
        lines = [line.rpartition("\r")[2] for line in output.split("\n")[-LIVE_OUTPUT_LINES:]] if output else []
        return [self._screen.fitted(MARGIN, (line, "dim")) for line in lines]

    def _add(self, item_id: str, text: str) -> None:
        self._streamed[item_id] = self._streamed.get(item_id, 0) + len(text)
        self._message = self._message or MarkdownStream(self._screen.console)
        self._message.add(text)

    def _end_message(self) -> None:
        if self._message:
            self._write(self._message.finish())
            self._message = None

    def _write(self, lines: list[str]) -> None:
        if lines:
            self._screen.write_styled("\n".join([*lines, ""]))
            self.note_writing(mid_line=False)

    def _end_turn(self, turn: Json) -> None:
        self._end_message()
        self._streamed.clear()
        self._report_setback(turn)
        if self._changed_files and self._worked:
            changed, seconds = counted(self._changed_files, "file"), time.monotonic() - self._started
            self.paragraph((f"Changed {changed} in {seconds:.0f}s. /diff shows how, and /undo takes it back.", "dim"))

    def _report_setback(self, turn: Json) -> None:
        if turn["error"]:
            self.fail(f"The turn failed: {error_text(turn['error'])}")
        elif turn["status"] == "interrupted":
            self.paragraph(("Interrupted.", "yellow"))
