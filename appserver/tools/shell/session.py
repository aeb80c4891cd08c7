"""A running command. It may outlive its call and its turn, but not the thread."""

import codecs
import contextlib
import itertools
import os
import shlex
import signal
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Protocol

import anyio
from anyio.abc import TaskGroup

from appserver.environment.environment import Confinement, Environment, Lost, Process, StreamName
from appserver.protocol.errors import RpcError
from appserver.protocol.items import CommandExecution
from appserver.providers.provider import Provider
from appserver.support.clock import now_ms
from appserver.support.jsons import Json
from appserver.support.text import cut_middle, tokens
from appserver.tools.call import Publisher, Report, ToolCall, ToolError
from appserver.tools.output_truncation import Budget
from appserver.tools.shell.command_actions import command_actions
from appserver.tools.shell.output_capture import HeadAndTail, OutputFile, Redactor
from appserver.tools.shell.script import SHORT, Script, read_script

KEPT = 1 << 20
STREAMED = 8 << 20
LAST_OUTPUT = 2000  # Characters, in the news that a command has ended.

# Ids start anywhere, so that one which a model recalls from before a restart names no other command.
_ids = itertools.count(1000 + int.from_bytes(os.urandom(2)))

MAX_SESSIONS = 64


def command_item(call_id: str, argv: list[str], workdir: str, script: Script | None = None) -> CommandExecution:
    """`script` is the reading of the last word of `argv`, if the caller has it."""
    text = argv[-1]
    script = script or (read_script(text) if len(text) <= SHORT else Script(text, [], [], [], understood=False))
    return {
        "type": "commandExecution",
        "id": call_id,
        "command": shlex.join(argv),
        "cwd": workdir,
        "processId": None,
        "source": "agent",
        "status": "inProgress",
        "commandActions": command_actions(script, workdir),
        "aggregatedOutput": None,
        "exitCode": None,
        "durationMs": None,
    }


class Owner(Protocol):
    """The thread, as far as a command needs it."""

    @property
    def tasks(self) -> TaskGroup: ...

    @property
    def command_ended(self) -> Callable[[], None]: ...


class Session:
    """One command's process and output. Its item completes once the command has exited and its call has let go."""

    def __init__(
        self,
        item: CommandExecution,
        script: str,
        publisher: Publisher,
        owner: Owner,
        environment: Environment,
        provider: Provider,
        call: ToolCall | None = None,
        tty: bool = False,
    ) -> None:
        self.id = next(_ids)
        self.script = script
        self.call = call  # None for a command that the user typed.
        self.item = item
        self.tty = tty
        self.confinement: Confinement | None = None  # The sandbox that it is in, and its folder.
        self.escalated = False
        self.reserved: Json | None = None  # The name by which another server could adopt it.
        self.process: Process | None = None
        self.exited = anyio.Event()
        self.exited.set()
        self.gone = self.exited  # Set once all that it left in the background has ended too.
        self._held = True
        self._publisher = publisher
        self._owner = owner
        self._launched = self.exited
        self._provider = provider
        self._redactor = Redactor(provider.secrets)
        self._whole = HeadAndTail(KEPT)
        self._unread = HeadAndTail(KEPT)
        self._file = OutputFile(partial(environment.keep_output, f"{self.id}-{os.urandom(3).hex()}"))
        self._end_told = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._scope = anyio.CancelScope()

    def start(self, launching: AbstractAsyncContextManager[Process], escalated: bool) -> None:
        self.escalated = escalated
        self.exited = anyio.Event()
        self.gone = anyio.Event()
        self._launched = anyio.Event()
        self._scope = anyio.CancelScope()
        self._owner.tasks.start_soon(self._live, launching, self.exited)

    def release(self) -> None:
        self._held = False
        self._complete()

    def leave(self) -> None:
        """Stop following it, and let it run on for another server to adopt."""
        if self.process:
            self.process.disown()
        self._scope.cancel()

    async def kill(self) -> None:
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await self.exited.wait()

    async def collect(self, milliseconds: float, budget: Budget) -> Report:
        """What the model has not yet read, once the command exits or the time is up."""
        await self._launched.wait()  # Reading the user's start-up files is not the command's time.
        began = now_ms()
        with anyio.move_on_after(milliseconds / 1000):
            await self.exited.wait()
        over, size = self.exited.is_set(), self._unread.size
        self._end_told = over
        text = await self.read(budget)
        state = f"exited with code {self.item['exitCode']}" if over else f"running with session ID {self.id}"
        if budget.terse:
            return Report(f"Process {state}\nOutput:\n{text}", self.call if over else None, text)
        lines = (
            f"Chunk ID: {os.urandom(3).hex()}",
            f"Wall time: {(now_ms() - began) / 1000:.4f} seconds",
            f"Process {state}",
            f"Original token count: {tokens(size)}",
            f"Output:\n{text}",
        )
        return Report("\n".join(lines), self.call if over else None, text)

    async def read(self, budget: Budget) -> str:
        """What it has printed since the model last looked."""
        unread, self._unread = self._unread, HeadAndTail(KEPT)
        text, first_line = unread.text(), self._whole.newlines - unread.newlines + 1
        budget = budget._replace(size=min(budget.size, KEPT))
        file = None if budget.holds(text) else await self._file.save()
        return budget.fit(text, unread.size, unread.lines, file, first_line)

    def take_news(self, with_output: bool) -> str | None:
        """Once, for the model: that a command which it left running has ended."""
        if self._end_told or self._held or not (self.call and self.exited.is_set()):
            return None
        self._end_told = True
        command = cut_middle(self.script, 200, "…")
        news = f"Session {self.id} exited with code {self.item['exitCode']}. Its command was: {command}"
        if with_output and (output := self.item["aggregatedOutput"]):
            last = output[-LAST_OUTPUT:]
            whole_lines = last if last == output else last.partition("\n")[2] or last
            news += f"\nIts last output:\n{whole_lines.rstrip()}"
        if self._unread.size > (LAST_OUTPUT if with_output else 0):
            news += "\nwrite_stdin gives all the output that you have not seen."
        return news

    @property
    def turn_id(self) -> str:
        return self._publisher.ids["turnId"]

    async def _live(self, launching: AbstractAsyncContextManager[Process], exited: anyio.Event) -> None:
        began, code, gone = now_ms(), 128 + signal.SIGKILL, self.gone
        try:
            with self._scope:
                if not self.call:  # The model may not have been asked yet.
                    await self._provider.learn_key()
                async with launching as process:
                    self.process = process
                    self._launched.set()
                    began = now_ms()
                    code = await process.run(self._hear)
                    await self._show(self._redactor.close())
                    await self._file.bring_up_to_date()
                    if rest := self._decoder.decode(b"", final=True):
                        await self._publisher.output(self.item["id"], rest)
                    # What it left in the background lives until the thread ends, and must not block on a full pipe.
                    while not process.wrapped and process.signal(0):
                        self._finish(exited, code, began)
                        await anyio.sleep(1)
                        await process.run(_discard)
        except Lost as error:
            code = -1
            await self._show(self._redactor.close() + f"\n{error}".encode(errors="replace"))
        except OSError as error:
            code = -1
            await self._show(f"failed to start the command: {error}".encode(errors="replace"))
        finally:
            gone.set()
            self._finish(exited, code, began)

    async def _hear(self, _: StreamName, data: bytes) -> None:
        await self._show(self._redactor.feed(data))

    async def _show(self, data: bytes) -> None:
        room = STREAMED - self._whole.size
        self._whole.add(data)
        self._unread.add(data)
        self._file.add(data)
        if room > 0 and (text := self._decoder.decode(data[:room])):
            await self._publisher.output(self.item["id"], text)
        await self._file.save_if_large()

    def _finish(self, exited: anyio.Event, code: int, began: int) -> None:
        if not exited.is_set():
            exited.set()
            self._launched.set()
            item = self.item
            item["status"] = "failed" if code else "completed"
            item["exitCode"] = code
            item["aggregatedOutput"] = self._whole.text() or None
            item["durationMs"] = now_ms() - began
            self._complete()
            if not self._held:
                self._owner.command_ended()

    def _complete(self) -> None:
        if self.exited.is_set() and not self._held:
            with contextlib.suppress(RpcError):  # The record waits for room, and the turn's next write fails the turn.
                self._publisher.complete(self.item)


async def _discard(_: StreamName, data: bytes) -> None:
    """Nobody is listening any more."""


def make_room(sessions: dict[int, Session]) -> None:
    """For one more, by forgetting one that has ended. Raises ToolError if none has."""
    if len(sessions) >= MAX_SESSIONS:
        if not (ended := next((session for session in sessions.values() if session.exited.is_set()), None)):
            raise ToolError(f"{MAX_SESSIONS} commands are still running. End one with write_stdin first.")
        del sessions[ended.id]
