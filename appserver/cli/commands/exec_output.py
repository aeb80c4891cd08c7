"""The two outputs of `exec`: events for a program, or progress for a person and then the answer."""

import os
import sys

from appserver.cli.terminal.screen import Colour, Screen, json_for_terminals
from appserver.client.connection.events import Event
from appserver.fronts.exec.events import JsonEvents
from appserver.fronts.exec.job import MODES, Job
from appserver.fronts.exec.runner import JobResult
from appserver.support.jsons import Json, dumps
from appserver.support.text import printable

PROMPT_LINES = 12  # That a terminal shows.


class JsonOutput:
    """`--json`: one event a line on stdout."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._events = JsonEvents(lambda event: sys.stdout.buffer.write(_line(event)))

    def begin(self, opened: Json) -> None:
        self._events.begin(opened["thread"]["id"])
        for warning in _warnings(self._job, opened):
            self._events.warn(warning)

    def show(self, event: Event) -> None:
        self._events.show(event)

    def end(self, result: JobResult) -> None:
        self._events.end(result.error)


class PlainOutput:
    """Progress on stderr, and the last message on stdout."""

    def __init__(self, job: Job, colour: Colour) -> None:
        from appserver.cli.terminal.turn_view import TurnView

        self._job = job
        self._screen = Screen(sys.stderr, colour)
        self.view = TurnView(self._screen, with_output=True)

    def begin(self, opened: Json) -> None:
        sandbox = opened["sandbox"]["type"]
        heading = {
            "workdir": opened["cwd"],
            "model": f"{opened['model'] or 'default'} ({opened['modelProvider']})",
            "sandbox": MODES.get(sandbox, sandbox),
            "session id": opened["thread"]["id"],
        }
        for name, value in heading.items():
            self.view.line((f"{name}: ", "dim"), value)
        for warning in _warnings(self._job, opened):
            self.view.warn(warning)
        if self._job.prompt:
            lines = self._job.prompt.strip().split("\n")
            if self._screen.interactive and len(lines) > PROMPT_LINES:
                lines[PROMPT_LINES:] = [f"… {len(lines) - PROMPT_LINES:,} more lines"]
            self.view.paragraph(("\n".join(f"> {line}" for line in lines), "magenta"))

    def show(self, event: Event) -> None:
        self.view.show(event)

    def end(self, result: JobResult) -> None:
        if result.error:
            self.view.fail(f"error: {result.error}")
        if self.view.total:
            self.view.tokens(self.view.total)
        self.view.stop()
        if result.error or result.last_message is None:
            return
        if not os.isatty(1):
            sys.stdout.buffer.write(result.last_message.encode() + b"\n")
        elif not os.isatty(2):  # Otherwise it is on the screen already.
            sys.stdout.buffer.write(printable(result.last_message).encode() + b"\n")


def _warnings(job: Job, opened: Json) -> list[str]:
    if job.added_roots and opened["sandbox"]["type"] == "readOnly":
        return ["--add-dir has no effect in a read-only sandbox; add `--sandbox workspace-write`"]
    return []


def _line(event: Json) -> bytes:
    return json_for_terminals(dumps(event).decode()).encode() + b"\n"
