"""Running a job on a core of its own, until its turn ends or a signal comes."""

import os
import signal
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Protocol

import anyio

from appserver import __version__
from appserver.client.connection.events import Event
from appserver.client.connection.link import Link
from appserver.client.responder import Responder
from appserver.config.layers import ConfigSource
from appserver.fronts.core import InProcess
from appserver.fronts.exec.job import Job, open_thread, start_turn
from appserver.fronts.notices import error_text
from appserver.fronts.signals import WINDING_DOWN, stopping_signals
from appserver.support.jsons import Json
from appserver.support.tasks import task_group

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
    signal: int | None = None


class JobOutput(Protocol):
    """Where a job's progress goes. It hears nothing of a job that is refused."""

    def begin(self, opened: Json) -> None:
        """`opened` is the response that opened the thread."""

    def show(self, event: Event) -> None:
        """A notification about the job's thread or turn."""

    def end(self, result: JobResult) -> None:
        """The turn is over. Not called for a job that has none."""

    async def run(self) -> None:
        """Whatever it does in the background, until it is cancelled."""


class JobRunner:
    """The core's client for one job."""

    def __init__(self, source: ConfigSource, job: Job, output: JobOutput) -> None:
        self._job = job
        self._output = output
        self._core = InProcess(source, origin="exec", one_shot=True)
        self._link = Link(self._core)
        self._result = JobResult()
        self._working = anyio.CancelScope()
        self._running_thread: str | None = None

    async def run(self) -> JobResult:
        """When this returns, the turn is stored and no command is left. Raises RpcError if the job is refused."""
        with anyio.open_signal_receiver(*stopping_signals()) as signals:
            async with task_group() as helpers:
                helpers.start_soon(self._stop_on, signals)
                helpers.start_soon(self._output.run)
                async with task_group() as tasks:
                    tasks.start_soon(self._link.run)
                    tasks.start_soon(Responder(self._link).run, tasks)
                    try:
                        await self._work()
                    finally:
                        self._close()
                helpers.cancel_scope.cancel()
        return self._result

    async def _work(self) -> None:
        link = self._link
        with self._working, link.listen() as events:  # Warnings come while the thread opens.
            await link.request("initialize", _hello())
            link.send({"method": "initialized"})
            opened = await open_thread(link, self._job)
            thread_id = opened["thread"]["id"]
            turn_id = await start_turn(link, self._job, thread_id)
            self._output.begin(opened)
            if turn_id:
                self._running_thread = thread_id
                await self._follow(events, thread_id, turn_id)
            else:
                self._result.error = None
        if self._running_thread:
            self._running_thread = None
            self._output.end(self._result)

    async def _follow(self, events: AsyncIterator[Event], thread_id: str, turn_id: str) -> None:
        async for event in events:
            is_total = event.method == "thread/tokenUsage/updated"  # An earlier turn's holds until ours has one.
            if event.thread_id not in (None, thread_id) or not (is_total or event.turn_id in (None, turn_id)):
                continue
            self._output.show(event)
            match event.method, event.params:
                case "item/completed", {"item": {"type": "agentMessage" | "plan", "text": text}} if text:
                    self._result.last_message = text
                case "turn/completed", {"turn": turn}:
                    if turn["status"] != "interrupted":
                        self._result.error = turn["error"] and error_text(turn["error"])
                    return

    async def _stop_on(self, signals: AsyncIterator[signal.Signals]) -> None:
        self._result.signal = await anext(signals)
        if self._running_thread:
            self._link.call("turn/interrupt", {"threadId": self._running_thread, "turnId": ""})
            self._working.deadline = anyio.current_time() + WINDING_DOWN
        else:
            self._working.cancel()
            self._core.hurry()

    def _close(self) -> None:
        if self._result.signal:
            self._core.hurry()
        else:
            self._core.close()


def _hello() -> Json:
    name = os.environ.get("CODEX_INTERNAL_ORIGINATOR_OVERRIDE") or "codex_exec"
    return {
        "clientInfo": {"name": name, "version": __version__},
        "capabilities": {"experimentalApi": True, "optOutNotificationMethods": UNHEARD},
    }
