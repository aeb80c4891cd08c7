"""A turn's progress, for a person to read on stderr."""

import contextlib
import os
import time

import anyio

from appserver.cli.terminal.formatting import FRAME, PATIENCE, spinner, token_summary
from appserver.cli.terminal.screen import Screen, Span
from appserver.client.connection.events import Event
from appserver.client.items import headline, outcome, setback
from appserver.fronts.notices import error_text, warning_text, without_shell
from appserver.support.jsons import Json

MARGIN = ("  │ ", "dim")
SPOKEN = ("agentMessage", "plan")
UNANNOUNCED = (*SPOKEN, "userMessage", "hookPrompt", "reasoning", "exitedReviewMode")
STEP_MARKS = {"completed": ("✓", "green"), "inProgress": ("→", "cyan"), "pending": ("·", "dim")}
# Lines of one command's output, and of one file's diff, that a terminal shows. A log gets them all.
OUTPUT_LINES = 12
DIFF_LINES = 60
LONGEST_ACTIVITY = 50  # Characters beside the spinner.


class TurnView:
    """Shows each item as it starts or completes, and a spinner whenever nothing has happened for a while."""

    def __init__(self, screen: Screen, with_output: bool) -> None:
        """`with_output` adds what commands printed, what patches changed, and the model's reasoning."""
        self._screen = screen
        self.with_output = with_output
        self._running: dict[str, str] = {}  # What each open item is doing, by its id.
        self._last_announced: str | None = None  # The item whose headline is the last thing on the screen.
        self._started = self._last_written = time.monotonic()
        self._may_spin = True
        self._shown_patches: set[str] = set()
        self.total: Json | None = None  # The thread's token counts.

    def show(self, event: Event) -> None:
        match event.method, event.params:
            case "item/started", {"item": item}:
                self._item_started(item)
            case "item/completed", {"item": item}:
                self._item_completed(item)
            case "turn/plan/updated", {"plan": plan}:
                self.paragraph(("Plan", "bold"))
                for step in plan:
                    self.line("  ", STEP_MARKS[step["status"]], f" {step['step']}")
            case "thread/tokenUsage/updated", {"tokenUsage": usage}:
                self.total = usage["total"]
            case "error", {"willRetry": True, "error": error}:
                self.line((error_text(error), "yellow"))
            case _ if warning := warning_text(event):
                self.warn(warning)

    def line(self, *spans: Span, end: str = "\n") -> None:
        self._screen.line(*spans, end=end)
        self.note_writing(mid_line=not end)

    def aside(self, *spans: Span) -> None:
        """A line that leaves the last headline open, for its output to follow."""
        self._screen.line(*spans)

    def is_last_shown(self, item_id: str | None) -> bool:
        return item_id is not None and item_id == self._last_announced

    def paragraph(self, *spans: Span) -> None:
        """A line that a terminal sets apart from what came before."""
        self.gap()
        self.line(*spans)

    def gap(self) -> None:
        if self._screen.interactive:
            self.line()

    def warn(self, text: str) -> None:
        self.line(("warning: ", "yellow"), text)

    def fail(self, text: str) -> None:
        self.paragraph((text, "red"))

    def tokens(self, counts: Json) -> None:
        took = f" · {time.monotonic() - self._started:.1f}s" if self._screen.interactive else ""
        self.paragraph((f"tokens used: {token_summary(counts)}{took}", "dim"))

    def patch(self, item_id: str, changes: list[Json], limit: int | None = None) -> None:
        """Its diffs, of at most `limit` lines each."""
        self._shown_patches.add(item_id)
        for change in changes:
            if len(changes) > 1:
                self._screen.line("  ", (near(change["path"]), "bold"))
            self._change(change, limit)

    def note_writing(self, mid_line: bool) -> None:
        """Take the spinner away for a while. It stays away from a line that is not finished, which it would erase."""
        self._screen.clear_status()
        self._last_written = time.monotonic()
        self._last_announced = None
        self._may_spin = not mid_line

    def stop(self) -> None:
        """The turn is over, so there is no more spinner."""
        self.note_writing(mid_line=True)

    def restart(self) -> None:
        """For another turn. A command that an earlier one left running is not what this one waits for."""
        self._started = time.monotonic()
        self._running.clear()

    def activity(self, doing: str | None = None) -> list[Span]:
        """A spinner, the time so far, and what is being done."""
        seconds = time.monotonic() - self._started
        doing = doing or next(reversed(self._running.values()), "Thinking")
        doing = doing if len(doing) <= LONGEST_ACTIVITY else doing[:LONGEST_ACTIVITY] + "…"
        return [spinner(seconds), (f" {seconds:.0f}s ", "dim"), doing]

    async def animate(self) -> None:
        """Until it is cancelled."""
        try:
            while self._screen.interactive:
                await anyio.sleep(FRAME)
                now = time.monotonic()
                if self._may_spin and now - self._last_written > PATIENCE:
                    self._screen.status(*self.activity())
        finally:
            self._screen.clear_status()

    def _item_started(self, item: Json) -> None:
        if item["type"] in SPOKEN:
            self._running[item["id"]] = "Writing"
        elif item["type"] not in UNANNOUNCED:
            mark, text = title_of(item)
            self._running[item["id"]] = f"Running {mark}{text}" if mark == "$ " else f"Waiting for {text}"
            self.paragraph(
                (mark, "bold cyan"), (text.replace("\n", "\n  ") if self._screen.interactive else text, "bold")
            )
            self._last_announced = item["id"]

    def _item_completed(self, item: Json) -> None:
        self._running.pop(item["id"], None)
        if item["type"] in SPOKEN and item["text"]:
            self.paragraph(item["text"])
        elif item["type"] == "reasoning" and self.with_output and any(item["summary"]):
            self.paragraph(("\n".join(item["summary"]).replace("**", ""), "dim italic"))
        elif item["type"] not in UNANNOUNCED:
            self._result(item)
            self._shown_patches.discard(item["id"])  # Some models use the same ids again.

    def _result(self, item: Json) -> None:
        problem = setback(item)
        title = "".join(title_of(item))
        under_title = self._last_announced == item["id"]  # Calls may run side by side.
        if self.with_output and item["type"] == "fileChange" and not problem:
            if item["id"] not in self._shown_patches:  # As it was, if it needed approval.
                self.patch(item["id"], item["changes"], DIFF_LINES if self._screen.interactive else None)
        elif self.with_output and item["type"] != "fileChange" and (output := outcome(item).rstrip()):
            if not under_title:
                self.paragraph((f"Output of {title}", "dim"))
            self._output(output.split("\n"), whole=item.get("source") == "userShell")
            under_title = True
        if problem and under_title and self._screen.interactive:
            self.line("  ", (problem, "red"))
        elif problem:
            self.line((problem, "red"), (f" {title}", "dim"))

    def _change(self, change: Json, limit: int | None) -> None:
        """The diff of a new or a deleted file is its text, with no marks."""
        style = {"add": "green", "delete": "red"}.get(change["kind"]["type"])
        lines = change["diff"].rstrip("\n").split("\n") if change["diff"] else []
        margin = MARGIN if self._screen.interactive else ""
        if style:
            sign = {"green": "+", "red": "-"}[style] if self._screen.interactive else ""  # It may have no colour.
            for line in lines[:limit]:
                self._screen.line(margin, (sign + line, style))
        elif lines:
            self._screen.diff("\n".join(lines[:limit]), margin)
        if limit and len(lines) > limit:
            self._screen.line(margin, (f"… {len(lines) - limit:,} more lines", "dim"))

    def _output(self, lines: list[str], whole: bool) -> None:
        """`whole` is for a command that the user typed, to read its output."""
        if not self._screen.interactive:
            self.line("\n".join(f"  {line}" for line in lines))
            return
        if whole:
            self.line("\n".join(lines))
            return
        if len(lines) > OUTPUT_LINES + 1:
            half = OUTPUT_LINES // 2
            lines = [*lines[:half], f"… {len(lines) - OUTPUT_LINES:,} more lines", *lines[-half:]]
        for line in lines:
            self._screen.row(MARGIN, (line.expandtabs(4), "dim"))
        self.note_writing(mid_line=False)


def title_of(item: Json) -> tuple[str, str]:
    """A mark for the kind of step, and what it does."""
    match item["type"]:
        case "commandExecution":
            return "$ ", without_shell(item["command"])
        case "fileChange":
            changes = [change | {"path": near(change["path"])} for change in item["changes"]]
            return "± ", headline(item | {"changes": changes})
        case "contextCompaction":
            return "• ", "compacting the context"
        case "enteredReviewMode":
            return "• ", f"reviewing {item['review']}"
    return "• ", headline(item)


def near(path: str) -> str:
    """From the current folder, if it is under it."""
    with contextlib.suppress(OSError):
        return "." if path == os.getcwd() else path.removeprefix(os.getcwd() + os.sep)
    return path
