"""A conversation at the terminal: one more client of the core, which takes a line at a time from a person."""

import contextlib
import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from appserver import __version__
from appserver.cli.terminal.approvals_questions import Questioner
from appserver.cli.terminal.conversation_view import ConversationView
from appserver.cli.terminal.formatting import FRAME, counted
from appserver.cli.terminal.input_area import Choice, Completions, Prompt
from appserver.cli.terminal.queued_output import QueuedOutput
from appserver.cli.terminal.screen import Span
from appserver.cli.terminal.session import TerminalSession, pick_thread, settle_trust
from appserver.cli.terminal.slash_commands import AT_ONCE, TERMINAL_COMMANDS, command_choices
from appserver.client.client import linked
from appserver.client.connection.events import Event
from appserver.client.connection.process import ServerExited
from appserver.client.open_threads import OpenThreads
from appserver.config.layers import ConfigSource
from appserver.fronts import shared_slash_commands
from appserver.fronts.in_process_server import InProcess, interrupt
from appserver.fronts.last_thread import latest_thread
from appserver.fronts.notices import warning_text
from appserver.fronts.signals import WindDown
from appserver.protocol.errors import RpcError
from appserver.support.clock import new_id
from appserver.support.jsons import Json
from appserver.support.log import log
from appserver.support.tasks import task_group

HELLO = {"clientInfo": {"name": "appserver_cli", "version": __version__}, "capabilities": {"experimentalApi": True}}


class Opening(NamedTuple):
    """How a conversation begins."""

    params: Json  # What the flags say of any thread that it opens.
    history: Path | None  # The file of earlier prompts.
    resume: bool = False
    thread_id: str | None = None  # To resume. With none, and without `last`, the person picks one.
    last: bool = False
    any_folder: bool = False
    prompt: str | None = None
    draft: str = ""  # Typed in, but not sent.
    is_kept: bool = True  # Whether its threads can be resumed afterwards.


class Conversation:
    """Carries out what is typed, in order. A plain line that is typed during a turn steers that turn."""

    def __init__(self, source: ConfigSource, opening: Opening, output: QueuedOutput) -> None:
        self._source = source
        self._opening = opening
        self._output = output
        self.prompt = Prompt(opening.history, Completions(self.choices, self._find_files), self, output.drain)
        self.view = ConversationView(self.prompt.screen)
        self._threads: OpenThreads
        self._tasks: TaskGroup
        self._session: TerminalSession | None = None
        self._held: list[Event] | None = None  # The events that come while a thread opens.
        self._waiting: deque[str] = deque()  # Lines for when the turn is over.
        self._steers: dict[str, str] = {}  # Those that were sent into the turn, and that the model has not had yet.
        self._doing: str | None = None  # The line that is being carried out.
        self._at_work: set[str] = set()  # The threads that are running a turn: ours, and its sub-agents.
        self._stopping = False  # From Ctrl-C until the next line. A sub-agent's start may be heard of late.
        self._is_open = False  # Whether `_tasks` takes more.
        self._ended = anyio.CancelScope()
        self._changed = anyio.Event()

    async def run(self) -> int | None:
        """Until the person leaves, or a signal comes, which is returned. Raises RpcError if no thread opens."""
        core = InProcess(self._source, origin="cli", room=self._output.room)
        wind_down = WindDown(core, self._on_signal)
        questioner = Questioner(self.prompt, self.view, lambda: self._session.id if self._session else None)
        try:
            async with wind_down.listening(), linked(core, HELLO, questioner.approve, questioner.answer) as threads:
                self._threads = threads
                threads.link.watchers.append(self._hear)
                with self._ended:
                    async with task_group() as self._tasks:
                        for work in (self._output.watch, self.prompt.run, self._animate, self._work):
                            self._tasks.start_soon(work)
                core.stop_waiting_for_room()
        finally:
            self._take_leave()
            self.prompt.flush()
        return wind_down.received

    # What the prompt calls

    def on_line(self, line: str) -> None:
        name = self._command_in(line)
        if name in AT_ONCE or (line.startswith("!") and self._is_turn_running and not self._waiting):
            self._tasks.start_soon(self._carry_out, line)
        elif self._is_turn_running and not (name or self._waiting or self._stopping):
            self._steers[message_id := new_id()] = line
            self._tasks.start_soon(self._steer, message_id)
        else:
            self._waiting.append(line)
            self._wake()

    def on_interrupt(self) -> bool:
        """Whether there was anything to stop. Lines that were waiting go back into the input."""
        if not self._session:
            self.on_end()
            return True
        if not (self._at_work or self._session.starting or self._waiting):
            return False
        self._stopping = True
        self.prompt.restore("\n".join(self._waiting))
        self._waiting.clear()
        for thread_id in self._at_work | {self._session.id}:
            interrupt(self._threads.link, thread_id)
        return True

    def on_end(self) -> None:
        self._ended.cancel()

    def is_command(self, line: str) -> bool:
        return bool(self._command_in(line))

    def above(self) -> list[str]:
        screen, lines = self.prompt.screen, self.view.live()
        stops: Span = (" · Ctrl-C stops", "dim")
        if self.prompt.is_asking:
            pass
        elif self._is_turn_running:
            lines = [*lines, "", screen.fitted(*self.view.activity(), stops)]
        elif self._doing is not None:
            lines = ["", screen.fitted(*self.view.activity("Working"))]
        elif self._at_work:
            lines = ["", screen.fitted(f"{counted(len(self._at_work), 'sub-agent')} at work", stops)]
        pending = [("steering: ", line) for line in self._steers.values()] + [
            ("next: ", line) for line in self._waiting
        ]
        return lines + [screen.fitted((f"  {label}", "dim"), line[:1000]) for label, line in pending]

    def status(self) -> list[Span]:
        return self._session.status() if self._session else []

    # Carrying lines out

    @property
    def _is_turn_running(self) -> bool:
        return bool(self._session and (self._session.id in self._at_work or self._session.starting))

    @property
    def session(self) -> TerminalSession:
        if not self._session:
            raise RpcError("No thread is open yet.")
        return self._session

    async def _work(self) -> None:
        self._is_open = True
        try:
            await self._take_lines()
        finally:
            self._is_open = False

    async def _take_lines(self) -> None:
        opening = self._opening
        self.view.line(("appserver", "bold"), (f" {__version__} · /help lists the commands and keys", "dim"))
        with self._busy(""):
            await (self._reopen(opening.thread_id, opening.last) if opening.resume else self.start_thread())
        if not self._session:
            self.on_end()
        if opening.prompt:
            self._waiting.appendleft(opening.prompt)
        self.prompt.restore(opening.draft)
        while True:
            while not self._waiting or self._is_turn_running:
                await self._changed.wait()
            self._stopping = False
            with self._busy(line := self._waiting.popleft()):
                await self._carry_out(line)

    @contextlib.contextmanager
    def _busy(self, line: str) -> Iterator[None]:
        self._doing = line
        self.view.restart()
        self._wake()
        try:
            yield
        finally:
            self._doing = None
            self.prompt.redraw()

    async def _carry_out(self, line: str) -> None:
        name, (typed, rest) = self._command_in(line), shared_slash_commands.split_command(line)
        self.view.prompt(line)
        try:
            if name in TERMINAL_COMMANDS:
                await TERMINAL_COMMANDS[name].run(self, rest.strip())
            elif line.startswith("!"):
                await self.session.ask("thread/shellCommand", {"threadId": self.session.id, "command": line[1:]})
            elif not name and re.fullmatch(r"[a-z-]+", typed) and not os.path.exists(f"/{typed}"):
                raise RpcError(f"There is no /{typed}. /help lists the commands.")
            else:
                await shared_slash_commands.carry_out(self.session, self.session.inputs(line))
        except RpcError as error:
            self.view.fail(error.message)
        self.prompt.redraw()

    async def _steer(self, message_id: str) -> None:
        """`turn/start` steers, and starts a turn if the last one has just ended. A review cannot be steered."""
        line = self._steers[message_id]
        params = {"threadId": self.session.id, "input": self.session.inputs(line), "clientUserMessageId": message_id}
        try:
            await self.session.ask("turn/start", params)
        except RpcError:
            self._steers.pop(message_id, None)
            self._waiting.append(line)
            self._wake()

    def _command_in(self, line: str) -> str:
        name, _ = shared_slash_commands.split_command(line)
        is_skill = name.startswith("$") and self._session and name[1:] in self._session.skills
        return name if name in TERMINAL_COMMANDS or name in shared_slash_commands.COMMANDS or is_skill else ""

    async def _find_files(self, query: str) -> list[str]:
        with contextlib.suppress(RpcError, ServerExited):
            return await self.session.find_files(query)
        return []

    # What the terminal's own slash commands call

    def choices(self) -> list[Choice]:
        return command_choices(self._session)

    async def start_thread(self) -> None:
        cwd = self._session.cwd if self._session else os.getcwd()
        await settle_trust(self._source, cwd, self.prompt, self.view)
        await self._open("thread/start", {"cwd": cwd})

    async def resume_thread(self) -> None:
        await self._reopen(None, last=False)

    async def _reopen(self, thread_id: str | None, last: bool) -> None:
        ask, folder = self._threads.link.request, None if self._opening.any_folder else os.getcwd()
        if last and not (thread_id := await latest_thread(ask, folder)):
            raise RpcError("no thread has worked in this folder; `appserver resume --all` offers those of others")
        thread_id = thread_id or await pick_thread(ask, folder, self.prompt)
        if thread_id and not (self._session and self._session.id == thread_id):
            await self._open("thread/resume", {"threadId": thread_id, "excludeTurns": True})

    async def _open(self, method: str, params: Json) -> None:
        """The thread that was open is let go only once another has opened."""
        self._held = []
        try:
            session = await TerminalSession.open(
                self._threads, self._source, self.view, method, self._opening.params | params
            )
            if self._session:
                self._take_leave()
                for thread_id in self._at_work:
                    interrupt(self._threads.link, thread_id)
                self._threads.link.call("thread/unsubscribe", {"threadId": self._session.id})
            self._session = session
            await session.introduce(resumed=method == "thread/resume")
            self._tasks.start_soon(self._price, session)
        finally:
            held, self._held = self._held, None
            for event in held:
                self._hear(event)

    def _take_leave(self) -> None:
        if self._session and self._session.has_turns and self._opening.is_kept:
            self.view.paragraph(("To come back to this thread: ", "dim"), f"appserver resume {self._session.id[-8:]}")

    # What the core and the system send

    def _hear(self, event: Event) -> None:
        if self._held is not None:
            self._held.append(event)
            return
        try:
            self._take(event)
        except Exception:  # One item of a shape that we do not know must not cost the conversation.
            log("error", "an event could not be shown", method=event.method, exc_info=True)
        self.prompt.redraw()

    def _take(self, event: Event) -> None:
        thread_id, session = event.thread_id or "", self._session
        if event.method == "turn/started":
            self._at_work.add(thread_id)
            self._wake()
            if self._stopping:
                interrupt(self._threads.link, thread_id)
        elif event.method == "turn/completed":
            self._at_work.discard(thread_id)
            self._wake()
        if not session or thread_id != session.id:
            if warning := warning_text(event):
                self.view.warn(warning)
            return
        match event.method, event.params:
            case "item/started", {"item": {"type": "userMessage", "clientId": sent}} if sent in self._steers:
                self.view.prompt(self._steers.pop(sent))
            case "turn/completed", _:
                for line in self._steers.values():  # A hook has blocked it, or the turn was stopped first.
                    self.view.prompt(line)
                self._steers.clear()
                if self._is_open:
                    self._tasks.start_soon(self._price, session)
        session.note(event)
        self.view.show(event)

    async def _price(self, session: TerminalSession) -> None:
        await session.work_out_cost()
        self.prompt.redraw()

    async def _animate(self) -> None:
        while True:
            while not (self._at_work or self._doing is not None):
                await self._changed.wait()
            await anyio.sleep(FRAME / 2)
            await self._output.room()
            self.view.advance()
            self.prompt.redraw()

    def _on_signal(self) -> None:
        self._output.hurry()
        self.on_end()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()
