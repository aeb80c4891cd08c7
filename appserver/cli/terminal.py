"""A turn at a terminal: the answer on stdout, progress and questions on stderr."""

import contextlib
import os
import sys
from collections.abc import AsyncIterator

import anyio

from appserver.client.approvals import Approval, Decision
from appserver.client.events import Event
from appserver.client.items import headline, setback, text_of
from appserver.client.process import ServerExited
from appserver.support.jsons import Json
from appserver.support.text import printable

STDIN = 0
SPOKEN = ("agentMessage", "plan")
UNANNOUNCED = (*SPOKEN, "userMessage", "hookPrompt", "reasoning")
ANSWERS: dict[str, Decision] = {"y": "accept", "yes": "accept", "a": "acceptForSession", "always": "acceptForSession"}


class Terminal:
    def __init__(self, streaming: bool) -> None:
        self._streaming = streaming
        self._streamed: dict[str, int] = {}  # The characters so far of each open message that goes to stdout.
        self._mid_line = False
        self._asking = anyio.Lock()

    def show(self, event: Event) -> None:
        params = event.params
        match event.method:
            case "item/started":
                self._started(params["item"])
            case "item/agentMessage/delta" | "item/plan/delta" if params["itemId"] in self._streamed:
                self._streamed[params["itemId"]] += len(params["delta"])
                self._answer(params["delta"])
            case "item/completed":
                self._completed(params["item"])
            case "error" if params["willRetry"]:
                error = params["error"]
                self.note(f"{error['message']} {error.get('additionalDetails') or ''}".rstrip())
            case "hook/completed" if (run := params["run"])["status"] != "completed":
                reasons = (entry["text"] for entry in run["entries"] if entry["kind"] != "context")
                self.note(": ".join([f"hook {run['eventName']} {run['status']}", *reasons]))
            case "turn/completed":
                self._end_line()

    async def show_warnings(self, events: AsyncIterator[Event]) -> None:
        """Those about config and hooks come as a thread opens, before any turn."""
        with contextlib.suppress(ServerExited):
            async for event in events:
                if event.method in ("warning", "configWarning"):
                    self.note(f"warning: {event.params.get('message') or event.params['summary']}")

    def note(self, text: str, end: str = "\n") -> None:
        if sys.stdout.isatty():  # Only there do the two streams share a line.
            self._end_line()
        print(printable(text), end=end, file=sys.stderr, flush=True)

    async def ask(self, approval: Approval) -> Decision:
        """Anything but a yes declines, and so does the end of stdin."""
        diffs = [change["diff"].rstrip() for change in approval.params.get("changes", ())]
        async with self._asking:
            self.note(text_of(["Approval needed:", approval.params.get("reason"), approval.description, *diffs]))
            self.note("Allow? [y]es, [a]lways in this thread, [N]o: ", end="")
            line = ""
            try:
                line = await _read_line()
            finally:
                if not (line.endswith("\n") and os.isatty(STDIN)):  # Nothing has echoed a newline.
                    self.note("")
        return ANSWERS.get(line.strip().lower(), "decline")

    def _started(self, item: Json) -> None:
        if item["type"] not in UNANNOUNCED:
            self.note(headline(item))
        elif item["type"] in SPOKEN and item.get("phase") != "commentary":
            self._end_line()
            self._streamed[item["id"]] = 0

    def _completed(self, item: Json) -> None:
        if item["id"] in self._streamed:
            shown = self._streamed.pop(item["id"])
            self._answer(item["text"][shown:])  # Not every provider streams all of it.
            self._end_line()
        elif item["type"] in SPOKEN:
            self.note(item["text"])
        elif problem := setback(item):
            self.note(f"{problem} {headline(item)}")

    def _end_line(self) -> None:
        if self._mid_line:
            self._answer("\n")

    def _answer(self, text: str) -> None:
        if self._streaming and text:
            self._mid_line = not text.endswith("\n")
            # A pipe gets the text as it is. A CR at the end of a delta is half of a CRLF.
            write_out(printable(text.removesuffix("\r")) if sys.stdout.isatty() else text)


def write_out(text: str) -> None:
    """Unbuffered, so that a reader that has gone is met here and not again when Python exits."""
    data = text.encode(sys.stdout.encoding, "replace")
    while data:
        data = data[os.write(sys.stdout.fileno(), data) :]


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
