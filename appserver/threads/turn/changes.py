"""What a turn does to the files of its folder: the snapshots around it, and the diff that clients are shown."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import anyio

from appserver.config.settings import Settings
from appserver.rollout.fold.snapshots import EVERYTHING, closing_record, opening_record
from appserver.rollout.format.records import Record
from appserver.support.log import log
from appserver.support.tasks import in_worker
from appserver.support.text import encodable
from appserver.threads.state.state import ThreadState
from appserver.threads.turn.stage import TurnStage

if TYPE_CHECKING:  # A turn that is quick and calls no tool imports none of these.
    from appserver.threads.turn.recorder import TurnRecording
    from appserver.tools.patch.changes import Change
    from appserver.tools.patch.diff import TurnDiff

PREPARE_AFTER_SECONDS = 0.2
SHOW_AFTER_SECONDS = 0.1  # Quick commands share one snapshot and one diff.
PATIENCE_SECONDS = 1  # For a snapshot that an interrupt or a shutdown cannot cancel.
TURNED_OFF = "`undo.enabled` is false"
PREPARED_SECONDS = 30
_prepared: dict[str, float] = {}  # When each folder last was.


class TurnChanges:
    """The turn tells it when tools are about to run and when they have. No fault of a snapshot stops the turn."""

    def __init__(self, state: ThreadState, settings: Settings, stage: TurnStage) -> None:
        self._state = state
        self._config = state.config
        self._cwd = settings.cwd
        self._stage = stage
        self._stored = settings.has_environment and not state.rollout.ephemeral
        self._preparing: asyncio.TimerHandle | None = None
        self._showing: asyncio.TimerHandle | None = None
        self._lock = anyio.Lock(fast_acquire=True)  # Over the first snapshot.
        self._catching_up = anyio.Lock(fast_acquire=True)
        self._closed = False  # It is too late for any snapshot or diff.
        self._opened = False
        self._recorder: TurnRecording | None = None  # None unless there is a snapshot from before the first tool.
        self._tools_running = False
        self._batches = 0  # The responses whose tools have begun.
        self._batches_noted = 0  # Those that had ended before the latest snapshot.
        self._patches: TurnDiff | None = None
        self._patch_count = 0
        self._shown_for: tuple[str | None, int] = (None, 0)  # The snapshot and the patches in the last diff.
        self._shown = ""
        self._fault: str | None = None

    def start(self) -> None:
        """While the model thinks, do what would make the first snapshot slow."""
        if self._stored and self._config.values.undo.enabled and not self._preparing:
            loop = asyncio.get_running_loop()
            self._preparing = loop.call_later(PREPARE_AFTER_SECONDS, self._state.tasks.start_soon, self._prepare)

    async def before_tool(self) -> None:
        async with self._lock:
            if self._stored and not self._opened:
                await self._open()
            elif self._recorder and not self._tools_running:
                await self._attempt(self._recorder.resume)
            self._batches += not self._tools_running
            self._tools_running = True

    async def patched(self, changes: list["Change"]) -> None:
        from appserver.tools.patch.diff import TurnDiff

        self._patches = self._patches or TurnDiff(self._project)
        self._patches.add(changes)
        self._patch_count += 1
        with anyio.move_on_after(PATIENCE_SECONDS):  # If it takes longer, `after_tools` sends the diff.
            await self._catch_up(even_if_same=True)

    async def after_tools(self) -> None:
        """The next request to the model does not wait for the snapshot and the diff."""
        if not self._tools_running:
            return
        if self._recorder:
            await self._attempt(self._recorder.pause, bool(self._state.tool_state.sessions))
            if not self._showing:
                loop = asyncio.get_running_loop()
                self._showing = loop.call_later(SHOW_AFTER_SECONDS, self._state.tasks.start_soon, self._show_later)
        else:
            await self._catch_up()
        self._tools_running = False

    async def closing_records(self) -> list[Record]:
        for timer in filter(None, (self._preparing, self._showing)):
            timer.cancel()
        if not (recorder := self._recorder):
            return []
        # If the last snapshot is not taken in time, the one before it will do, unless a tool has run since.
        whole = self._batches_noted == self._batches and not self._fault
        with anyio.move_on_after(PATIENCE_SECONDS / (3 if self._state.closing else 1)):
            async with self._catching_up:
                whole = await self._attempt(recorder.note, False) or whole
                await self._show()
        self._closed = True
        after = recorder.latest if whole else None
        disputed = await in_worker(recorder.finish, urgent=True)
        turn_id = self._stage.ids["turnId"]
        if after is None:
            return [closing_record(turn_id, None, [EVERYTHING], self._fault)]
        return [closing_record(turn_id, after, disputed)]

    async def _open(self) -> None:
        turn_id = self._stage.ids["turnId"]
        records = []
        if self._config.values.undo.enabled:
            recorder = await in_worker(self._new_recorder)
            try:
                if await self._attempt(recorder.resume):
                    records = await in_worker(recorder.end_of, self._state.rollout.fold.snapshots.last_turn)
                    self._recorder = recorder
            finally:
                if not self._recorder:
                    recorder.close()
        before = self._recorder.before if self._recorder else None
        fault = None if before else self._fault or TURNED_OFF
        self._state.rollout.append(*records, opening_record(turn_id, self._state.id, self._cwd, before, fault))
        self._opened = True
        self._shown_for = (before, 0)

    async def _prepare(self) -> None:
        try:
            if not self._opened and _first_in_a_while(self._cwd):
                await in_worker(lambda: self._new_recorder().prepare())
        except Exception:  # It runs in the thread's task group, and must not end the thread.
            log("error", "preparing a snapshot failed", exc_info=True)

    def _new_recorder(self) -> "TurnRecording":
        from appserver.threads.turn.recorder import TurnRecording

        return TurnRecording(self._config, self._state.rollout.header, self._stage.ids["turnId"], self._cwd)

    async def _attempt(self, step: Callable[..., object], *arguments: object) -> bool:
        """A thread is warned once, until snapshots work again."""
        from appserver.snapshots.git import SnapshotError

        try:
            await in_worker(step, *arguments)
        except Exception as error:
            if not isinstance(error, SnapshotError):
                log("error", "a snapshot failed", exc_info=True)
            last = self._state.rollout.fold.snapshots.last_turn
            if not self._fault and not (last and last.fault and last.fault != TURNED_OFF):
                self._stage.warn(encodable(f"Changes to {self._cwd} cannot be undone, as it has no snapshot: {error}."))
            self._fault = encodable(str(error))
            return False
        return True

    async def _show_later(self) -> None:
        self._showing = None
        try:
            await self._catch_up()
        except Exception:  # It runs in the thread's task group, and must not end the thread.
            log("error", "showing a turn's changes failed", exc_info=True)

    async def _catch_up(self, even_if_same: bool = False) -> None:
        async with self._catching_up:
            if self._recorder and not self._closed:
                batch = None if self._tools_running else self._batches
                if await self._attempt(self._recorder.note, True) and batch is not None:
                    self._batches_noted = batch
            if not self._closed:
                await self._show(even_if_same)

    async def _show(self, even_if_same: bool = False) -> None:
        moment = (self._recorder.latest if self._recorder else None, self._patch_count)
        if moment != self._shown_for:
            diff = await in_worker(self._diff)
            if (diff != self._shown or even_if_same) and not self._closed:
                self._stage.notify("turn/diff/updated", diff=diff)
            self._shown_for, self._shown = moment, diff

    def _diff(self) -> str:
        from appserver.snapshots.git import SnapshotError

        without_key = self._state.provider.without_key
        if self._recorder and not self._fault:
            with contextlib.suppress(SnapshotError):
                return without_key(self._recorder.diff(self._project, self._patches))
        return without_key(self._patches.text()) if self._patches else ""

    @cached_property
    def _project(self) -> str:
        """Where the diff's paths start."""
        return os.path.realpath(self._config.folders[0] if self._cwd == str(self._config.cwd) else self._cwd)


def _first_in_a_while(cwd: str) -> bool:
    """So that a hundred turns at once in one folder do not each take a worker."""
    now = time.monotonic()
    for stale in [folder for folder, when in _prepared.items() if now - when > PREPARED_SECONDS]:
        del _prepared[stale]
    first = cwd not in _prepared
    _prepared.setdefault(cwd, now)
    return first
