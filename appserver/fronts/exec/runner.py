"""Running a job on a core of its own, until its turn ends or a signal comes."""

from dataclasses import dataclass
from functools import partial
from typing import Protocol

from appserver import __version__
from appserver.client.client import linked
from appserver.client.connection.events import Event
from appserver.client.open_threads import OpenThreads
from appserver.config.caller import Caller
from appserver.fronts.exec.job import Job, open_thread, turn_request
from appserver.fronts.in_process_server import InProcess, follow_turn, interrupt
from appserver.fronts.notices import error_text
from appserver.fronts.signals import WindDown
from appserver.support.jsons import Json

UNHEARD = [  # Items are shown whole.
    "item/agentMessage/delta",
    "item/plan/delta",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
    "item/commandExecution/outputDelta",
    "turn/diff/updated",
]


@dataclass
class JobResult:
    """How a job ended."""

    error: str | None = "the turn was interrupted"  # Until the turn says otherwise. None if it completed.
    last_message: str | None = None


class JobOutput(Protocol):
    """Where a job's progress goes. It hears nothing of a job that is refused."""

    def begin(self, opened: Json) -> None:
        """`opened` is the response that opened the thread."""

    def show(self, event: Event) -> None:
        """A notification about the job's thread or turn."""

    def end(self, result: JobResult) -> None:
        """The turn is over. Not called for a job that has none."""


class JobRunner:
    """The core's client for one job."""

    def __init__(self, job: Job, output: JobOutput, core: InProcess, wind_down: WindDown) -> None:
        self._job = job
        self._output = output
        self._core = core
        self._wind_down = wind_down
        self._result = JobResult()
        self._opened: Json = {}
        self._early: list[Event] = []  # What the thread's opening brought, such as warnings.
        self._following = self._begun = False

    async def run(self) -> JobResult:
        """When this returns, the turn is stored and no command is left. Raises RpcError if the job is refused."""
        async with self._wind_down.listening(), linked(self._core, _hello(self._job.config.caller)) as threads:
            threads.link.watchers.append(self._note_early)
            self._opened = await open_thread(threads.link, self._job)
            if request := turn_request(self._job):
                await self._follow(threads, *request)
            else:
                self._output.begin(self._opened)
                self._result.error = None
        return self._result

    async def _follow(self, threads: OpenThreads, method: str, params: Json) -> None:
        thread_id = self._opened["thread"]["id"]
        self._following = True
        self._wind_down.interrupt = partial(interrupt, threads.link, thread_id)
        try:
            ended = await follow_turn(threads, thread_id, method, params, self._show)
            if ended.status != "interrupted":
                self._result.error = error_text(ended.error) if ended.error else None
        finally:
            self._wind_down.interrupt = None
            if self._begun:
                self._output.end(self._result)

    def _note_early(self, event: Event) -> None:
        """The follower hears only its own turn and thread. An earlier turn's token total holds until ours has one."""
        unheard = not event.turn_id and not (self._following and event.thread_id)
        if not self._begun and (unheard or event.method == "thread/tokenUsage/updated"):
            self._early.append(event)

    def _show(self, event: Event) -> None:
        """The follower's first event shows that the turn was accepted."""
        if not self._begun:
            self._begun = True
            self._output.begin(self._opened)
            for early in self._early:
                if early.thread_id in (None, event.thread_id):
                    self._output.show(early)
        self._output.show(event)
        match event.method, event.params:
            case "item/completed", {"item": {"type": "agentMessage" | "plan", "text": text}} if text:
                self._result.last_message = text


def _hello(caller: Caller) -> Json:
    name = caller.variable("CODEX_INTERNAL_ORIGINATOR_OVERRIDE") or "codex_exec"
    return {
        "clientInfo": {"name": name, "version": __version__},
        "capabilities": {"experimentalApi": True, "optOutNotificationMethods": UNHEARD},
    }
