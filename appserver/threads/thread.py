"""A loaded thread: the one owner of its rollout, its turn and its processes."""

import contextlib
import math
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskStatus

from appserver.config.agents_md import project_instructions
from appserver.config.settings import Settings
from appserver.config.skills import find_skills
from appserver.hooks.discovery import Declared
from appserver.hooks.runner import Hooks, Verdict
from appserver.protocol import turns as wire
from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.protocol.threads import ThreadStatus
from appserver.rollout.format.records import Record, event, response_item
from appserver.rollout.format.stored_settings import load_settings, settings_record, turn_context_record
from appserver.rollout.rollout import Rollout, StorageError
from appserver.store.files.locks import WriterLock
from appserver.support.jsons import Json
from appserver.support.log import log
from appserver.threads.agents import report_to_parent
from appserver.threads.audience.audience import Audience
from appserver.threads.setup import Setup
from appserver.threads.state.goals import Goals
from appserver.threads.state.inputs import Input
from appserver.threads.state.servers import Servers
from appserver.threads.turn.ending import opening_record
from appserver.threads.turn.hook_points import common_fields
from appserver.threads.turn.loop import converse
from appserver.threads.turn.turn import Options, Turn
from appserver.tools.host import ToolState

if TYPE_CHECKING:
    from appserver.protocol.config import Skill
    from appserver.threads.manager import Manager

OPENING_SECONDS = 300  # For whoever loads a thread to subscribe to it, however short the usual delay before unloading.


class Thread:
    def __init__(
        self, manager: "Manager", rollout: Rollout, lock: WriterLock | None, setup: Setup, start_source: str
    ) -> None:
        header = rollout.header
        self.id = header.id
        self.manager = manager
        self.rollout = rollout
        self.path = str(rollout.storage.path) if rollout.storage.path else None
        self.config, self.settings, self.provider, declared = setup
        self.project_instructions = project_instructions(self.config)
        self._skills: list[Skill] | None = None
        self.start_sources = [start_source]  # Why the context is new, until SessionStart hooks have been told.
        self.turn: Turn | None = None
        self.failed = False
        self.closing = False
        self.tasks = anyio.create_task_group()
        self.audience = Audience(manager.clients, self.id, header.parent_id, self.announce_status)
        self.tool_state = ToolState(header.session_id, self.tasks, header.dynamic_tools)
        self.servers = Servers(self)
        self.hooks = Hooks(declared, self.id, self.tasks, self.audience.notify, self.servers.call)
        self.goals = Goals(self)
        self._lock = lock
        self._stored_settings: Settings | None = None  # Those that the last turn began with, and so stored.
        self._unwatched = anyio.move_on_after(OPENING_SECONDS)
        self._gone = anyio.Event()

    async def live(self, task_status: TaskStatus[None]) -> None:
        """Everything that the thread starts runs inside this, and ends with it."""
        try:
            async with self.tasks:
                self.manager.admit(self)
                self.servers.start()
                task_status.started()
                while True:
                    with self._unwatched:
                        await anyio.sleep_forever()
                    self._unwatched = anyio.CancelScope()
                    await self.manager.offer_to_unload(self)
        except Exception:  # One thread's fault must not end the others.
            log("error", "a thread failed", thread_id=self.id, exc_info=True)
        finally:
            with contextlib.suppress(StorageError):
                self.rollout.flush()
            self.rollout.storage.close()
            if self._lock:
                self._lock.release()
            self.manager.dismiss(self)
            self._gone.set()

    async def close(self, farewell: bool = True) -> None:
        first, self.closing = not self.closing, True
        try:
            await self.interrupt()
            if first and farewell and not self.rollout.header.parent_id:
                await self.hook("SessionEnd", None, None, {"reason": "other"})
        finally:
            self.tasks.cancel_scope.cancel()
            with anyio.CancelScope(shield=True):
                await self._gone.wait()

    def reload(self) -> None:
        """Take up what the config files now say of hooks, servers and tools. The settings stay."""
        config = self.manager.source.load(str(self.config.cwd), self.config.overrides)
        self.hooks.declared = Declared(config)
        self.config = config
        self.forget_skills()
        self.servers.start()

    @property
    def skills(self) -> list["Skill"]:
        if self._skills is None:
            self._skills = find_skills(self.config)["skills"]
        return self._skills

    def forget_skills(self) -> None:
        self._skills = None

    @property
    def at_work(self) -> list["Thread"]:
        """Those that are running a turn, of this thread and the sub-agents that will report to it."""
        loaded = self.manager.loaded.values()
        return [other for other in loaded if other.turn and self.audience in other.audience.lineage]

    @property
    def abandoned(self) -> bool:
        return not self.audience.listeners and not self.at_work

    def reconsider(self) -> None:
        """Start or stop the countdown to unloading."""
        delay = self.config.values.thread_unload_delay_secs if self.abandoned else math.inf
        self._unwatched.deadline = anyio.current_time() + delay

    @property
    def status(self) -> ThreadStatus:
        if self.turn:
            return {"type": "active", "activeFlags": self.audience.flags}
        return {"type": "systemError" if self.failed else "idle"}

    def announce_status(self) -> None:
        self.broadcast("thread/status/changed", status=self.status)

    def broadcast(self, method: str, **params: object) -> None:
        self.manager.clients.broadcast(method, {"threadId": self.id, **params})

    def warn(self, text: str) -> None:
        self.audience.notify("warning", {"message": text})

    async def submit(self, given: Input, options: Options | None = None) -> Turn:
        """Steer the running turn, or else start one. Either way the input is on disk when this returns."""
        if (turn := self.turn) and turn.accepting:
            refuse_unsteerable(turn, INTERNAL_ERROR)
            await turn.steer(given)
            return turn
        await self.interrupt()
        return await self.begin(Turn(self, converse, options=options), given)

    async def begin(self, turn: Turn, given: Input | None = None) -> Turn:
        """The turn runs once the caller next waits, so the caller's response comes before its events."""
        if self.closing:
            raise RpcError(f"thread not found: {self.id}")
        context = turn_context_record(turn.id, turn.root_id, self.settings)
        turn.inbox.accept_first(given, [opening_record(turn), *self.unsaved_settings(), context])
        self.goals.held = False
        self.turn = turn
        self._stored_settings = self.settings
        try:
            with anyio.CancelScope(shield=True):
                await self.rollout.sync()
        except StorageError:  # The client is told that it failed, so it must not turn up later.
            self.turn = None
            turn.ended.set()
            self.rollout.append_or_owe(
                event("thread_rolled_back", turn_id=turn.id, num_turns=int(bool(given and given.message)))
            )
            raise
        self.reconsider()
        self.tasks.start_soon(turn.run)
        return turn

    def turn_ended(self, shown: wire.WireTurn) -> None:
        """Announce the end of the running turn, which is stored, and set going what follows from it."""
        self.turn = None
        self.failed = shown["error"] is not None
        self.audience.replay = None
        self.announce_status()
        if shown["error"]:
            self.audience.notify("error", {"turnId": shown["id"], "error": shown["error"], "willRetry": False})
        self.audience.notify("turn/completed", {"turn": shown})
        report_to_parent(self)
        for audience in self.audience.lineage:
            self.manager.loaded[audience.thread_id].reconsider()
        if shown["status"] == "completed":
            self.goals.pursue()

    async def interrupt(self) -> None:
        """Return once no turn is running."""
        while turn := self.turn:
            turn.interrupt()
            await turn.ended.wait()

    def inject(self, given: Input) -> None:
        """Add to the context, behind the reply and the calls that are under way."""
        if self.turn and self.turn.inbox.open:
            self.turn.inbox.accept(given)
        else:
            self.rollout.append(*self.unsaved_settings(), *map(response_item, given.context))

    def restart_session(self, source: str) -> None:
        """The context may have lost what SessionStart hooks gave it."""
        if source not in self.start_sources and not self.rollout.header.parent_id:
            self.start_sources.append(source)

    def unsaved_settings(self) -> list[Record]:
        if self._stored_settings is self.settings:
            return []
        record = settings_record(self.id, self.settings)
        return [] if load_settings(record.payload["thread_settings"]) == self.rollout.fold.settings else [record]

    async def hook(self, name: str, turn: Turn | None, call_id: str | None, fields: Json) -> Verdict:
        if not self.hooks.any_for(name):
            return Verdict()
        return await self.hooks.fire(name, common_fields(self, turn) | fields, call_id)


def refuse_unsteerable(turn: Turn, code: int) -> None:
    if turn.kind != "regular":
        text = f"cannot steer a {turn.kind} turn"
        info = {"activeTurnNotSteerable": {"turnKind": turn.kind}}
        raise RpcError(text, code, {"message": text, "codexErrorInfo": info, "additionalDetails": None})
