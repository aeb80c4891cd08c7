"""What a turn does to the files: the snapshots around its tools, and the diff that clients are shown."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator
from functools import cached_property
from typing import TYPE_CHECKING

import anyio

from appserver.config.permissions import tmpdir
from appserver.config.thread_settings import Settings
from appserver.rollout.fold.snapshots import watched_record
from appserver.support.jsons import Json
from appserver.support.log import log
from appserver.support.tasks import in_worker
from appserver.threads.state.snapshot_recorder import (
    PATIENCE_SECONDS,
    FileRecorder,
    TurnOf,
    Work,
    allowance_of,
    snapshots_of,
    store_fault,
)
from appserver.threads.state.state import ThreadState
from appserver.threads.turn.item_publisher import ItemPublisher
from appserver.tools.call import Writes

if TYPE_CHECKING:  # A turn that is quick and calls no tool imports none of these.
    from appserver.tools.patch.changes import Change
    from appserver.tools.patch.diff import TurnDiff

PREPARE_AFTER_SECONDS = 0.2
SHOW_AFTER_SECONDS = 0.1  # Quick commands share one diff.
TURNED_OFF = "`undo.enabled` is false"
PREPARED_SECONDS = 30
_prepared: dict[tuple[str, ...], float] = {}  # When each set of folders last was.


class TurnChanges:
    """Each call acts within `acting`. What changes at any other time is the user's."""

    def __init__(
        self,
        state: ThreadState,
        settings: Settings,
        publisher: ItemPublisher,
        recorder: FileRecorder,
        root: TurnOf | None,
    ) -> None:
        """For a sub-agent, `root` is the turn that it works for, which counts these changes as its own."""
        self._state = state
        self._config = state.config
        self._settings = settings
        self._publisher = publisher
        self._turn_id: str = publisher.ids["turnId"]
        self._turns: tuple[TurnOf, ...] = (TurnOf(state.rollout, self._turn_id),)
        if root and root.turn_id in root.rollout.fold.snapshots.turns:
            self._turns += (root,)
        self._recorder = recorder
        self._stored = settings.has_environment and not state.rollout.ephemeral
        self._preparing: asyncio.TimerHandle | None = None
        self._showing: asyncio.TimerHandle | None = None
        self._catching_up = anyio.Lock(fast_acquire=True)
        self._closed = False  # It is too late for any diff.
        self._patches: TurnDiff | None = None
        self._patch_count = 0
        self._shown_for: tuple[list[Json], int] = ([], 0)  # The stretches and the patches in the last diff.
        self._shown = ""

    def start(self) -> None:
        """While the model thinks, do what would make the first snapshot slow."""
        if self._stored and self._config.values.undo.enabled and not self._preparing:
            loop = asyncio.get_running_loop()
            self._preparing = loop.call_later(PREPARE_AFTER_SECONDS, self._state.tasks.start_soon, self._prepare)

    @contextlib.asynccontextmanager
    async def acting(self, writes: Writes | None) -> AsyncIterator[None]:
        """`writes` is None for a call that changes no file."""
        patch_count = self._patch_count
        if self._stored and not self._is_watched:
            self._state.rollout.append(watched_record(self._turn_id))
        if writes and writes.paths:
            await self._state.environment_for(self._settings).save_unsaved(writes.paths)
        if writes and self._stored and (work := await self._work(writes)):
            async with self._recorder.at_work(work, self._state.tasks, writes.lingering):
                yield
        else:
            yield
        if self._patch_count != patch_count:
            with anyio.move_on_after(PATIENCE_SECONDS, shield=True):  # If it takes longer, the diff is sent later.
                await self._show(even_if_same=True)

    async def patched(self, changes: list["Change"]) -> None:
        from appserver.tools.patch.diff import TurnDiff

        if not self._patches:
            self._patches = TurnDiff(self._project if self._settings.remote else os.path.realpath(self._project))
        self._patches.add(changes)
        self._patch_count += 1

    async def after_tools(self) -> None:
        """The next request to the model does not wait for the diff."""
        if not self._showing and self._moment() != self._shown_for:
            loop = asyncio.get_running_loop()
            self._showing = loop.call_later(SHOW_AFTER_SECONDS, self._state.tasks.start_soon, self._show_later)

    async def close(self) -> None:
        """A command or a sub-agent may go on, but what it has done so far is in the turn's last diff."""
        for timer in filter(None, (self._preparing, self._showing)):
            timer.cancel()
        if self._patches or self._is_watched:
            with anyio.move_on_after(PATIENCE_SECONDS / (3 if self._state.closing else 1)):
                await self._recorder.catch_up(self._state.tasks, self._recorder.goes_on_for(self._turn_id))
                await self._show()
        self._closed = True

    async def _work(self, writes: Writes) -> Work | None:
        """None if no snapshot is due."""
        if writes.paths is not None:
            writable = dict.fromkeys(writes.paths, True)
        elif not writes.confinement:
            writable = {"": True}
        elif writes.confinement[0].writable_roots(writes.confinement[1]):
            rules = await self._state.environment_for(self._settings).write_rules(writes.confinement)
            writable = {path.rstrip("/"): how == "write" for path, how in rules.items()}
        else:
            return None
        if not self._config.values.undo.enabled:
            store_fault(self._turns, {"cwd": self._settings.cwd, "before": None}, TURNED_OFF)
            return None
        exact = writes.paths is not None
        return Work(self._turns, self._roots, tuple(writable.items()), exact, self._config, self._publisher.warn)

    async def _prepare(self) -> None:
        def prepare() -> None:  # Its imports alone would hold up every stream.
            snapshots = snapshots_of(self._config.source, self._recorder.remote)
            snapshots.prepare(self._roots, self._state.id, allowance_of(self._config))

        try:
            place = (self._settings.remote or "", *self._roots)
            if not self._recorder.goes_on_for(self._turn_id) and _first_in_a_while(place):
                await in_worker(prepare)
        except Exception:  # It runs in the thread's task group, and must not end the thread.
            log("error", "preparing a snapshot failed", exc_info=True)

    async def _show_later(self) -> None:
        self._showing = None
        try:
            await self._show()
        except Exception:  # It runs in the thread's task group, and must not end the thread.
            log("error", "showing a turn's changes failed", exc_info=True)

    async def _show(self, even_if_same: bool = False) -> None:
        async with self._catching_up:
            if not self._closed and (moment := self._moment()) != self._shown_for:
                diff = await in_worker(self._diff, moment[0])
                if (diff != self._shown or even_if_same) and not self._closed:
                    self._publisher.notify("turn/diff/updated", diff=diff)
                self._shown_for, self._shown = moment, diff

    def _moment(self) -> tuple[list[Json], int]:
        spans = self._state.rollout.fold.snapshots.of_turn(self._turn_id)
        return [span.stretch for span in spans if span.stretch.get("after")], self._patch_count

    def _diff(self, stretches: list[Json]) -> str:
        from appserver.snapshots.service import SnapshotError, blob_id

        snapshots, patches = self._recorder.snapshots(self._config.source), self._patches
        edits = patches.edits() if patches else []
        patched = {path: [side and blob_id(side.data) for side in sides] for path, *sides in edits}
        try:
            text, left_to_us = snapshots.live_diff(stretches, self._project, patched)
        except SnapshotError:
            text, left_to_us = snapshots.live_diff([], self._project, patched)
        of_patches = patches.text(without=patched.keys() - left_to_us) if patches else ""
        return self._state.provider.without_key(of_patches + text)

    @property
    def _is_watched(self) -> bool:
        return self._turn_id in self._state.rollout.fold.snapshots.turns

    @cached_property
    def _roots(self) -> tuple[str, ...]:
        """The thread's folder, its workspace roots and its added folders. Temporary folders are nobody's work."""
        settings = self._settings
        named = (*settings.workspace_roots, *settings.permissions.writable_roots(settings.cwd))
        others = (root for root in named if root not in ("/", "/tmp", *tmpdir()))
        return tuple(dict.fromkeys([settings.cwd, *others]))

    @cached_property
    def _project(self) -> str:
        """Where the diff's paths start."""
        cwd = self._settings.cwd
        if project := self._state.remote_project(self._settings):
            return project.real_root if cwd == str(project.folders[-1]) else cwd
        return str(self._config.folders[0]) if cwd == str(self._config.cwd) else cwd


def _first_in_a_while(roots: tuple[str, ...]) -> bool:
    """So that a hundred turns at once in one folder do not each take a worker."""
    now = time.monotonic()
    for stale in [each for each, when in _prepared.items() if now - when > PREPARED_SECONDS]:
        del _prepared[stale]
    first = roots not in _prepared
    _prepared.setdefault(roots, now)
    return first
