"""When a thread's tools are at work, so that snapshots tell their changes from the user's.

A snapshot is taken whenever the work that may change files begins or ends. A thread and its sub-agents share one
recorder, so that their stretches follow one another and never overlap in part.
"""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import anyio
from anyio.abc import TaskGroup

from appserver.config.layers import Config, ConfigSource
from appserver.rollout.fold.snapshots import closing_record, opening_record
from appserver.rollout.format.records import Record
from appserver.rollout.rollout import Rollout, StorageError
from appserver.support.clock import new_id
from appserver.support.jsons import Json
from appserver.support.log import log
from appserver.support.tasks import in_worker
from appserver.support.text import legible

if TYPE_CHECKING:  # A turn that is quick and calls no tool does not import it.
    from appserver.environment.remote.remote import RemoteEnvironment
    from appserver.snapshots.service import Allowance, Claim, Recorded, Snapshots

PATIENCE_SECONDS = 1  # For a snapshot that an interrupt or a shutdown cannot cancel.


class TurnOf(NamedTuple):
    """A turn, and the rollout that holds it."""

    rollout: Rollout
    turn_id: str


@dataclass(frozen=True)
class Work:
    """A call, or a command in the background, that may change files. Calls that are equal share their stretches."""

    turns: tuple[TurnOf, ...]  # Its own. For a sub-agent, also that of the thread that the user talks to.
    roots: tuple[str, ...]
    writable: tuple[tuple[str, bool], ...]
    exact: bool
    config: Config = field(compare=False)
    warn: Callable[[str], None] = field(compare=False)
    background: bool = False


def snapshots_of(source: ConfigSource, remote: "RemoteEnvironment | None" = None) -> "Snapshots":
    """The threads' one way to the snapshots of their files."""
    from appserver.snapshots.service import Snapshots

    return remote.snapshots() if remote else Snapshots(source.home, source.caller.variables)


def allowance_of(config: Config) -> "Allowance":
    from appserver.snapshots.service import Allowance

    undo = config.values.undo
    return Allowance(undo.max_files, undo.max_megabytes << 20, undo.max_days)


class FileRecorder:
    """No fault of a snapshot stops a turn. `tasks` are always those of the thread that is calling."""

    def __init__(self, remote: "RemoteEnvironment | None" = None) -> None:
        self.remote = remote
        self._works: list[Work] = []
        self._open: dict[str, Work] = {}  # What the open stretches are of, by the name of its claim.
        self._span_ids: dict[tuple[str, str], str] = {}  # By that name and a root.
        self._paused = False
        self._warned: set[str] = set()  # Roots, until their snapshots work again.
        self._lock = anyio.Lock(fast_acquire=True)
        self._snapshots: Snapshots | None = None

    @contextlib.asynccontextmanager
    async def at_work(
        self, work: Work, tasks: TaskGroup, lingering: Callable[[], anyio.Event | None]
    ) -> AsyncIterator[None]:
        """`lingering` is asked at the end. If the work goes on in the background, it gives the event of its end."""
        self._works.append(work)
        try:
            await self.catch_up(tasks)
            yield
        finally:
            self._works.remove(work)
            if over := lingering():
                self._works.append(background := replace(work, background=True))
                tasks.start_soon(self._see_out, background, over)
            with anyio.move_on_after(PATIENCE_SECONDS, shield=True):
                await self.catch_up(tasks)

    @contextlib.asynccontextmanager
    async def paused(self, tasks: TaskGroup) -> AsyncIterator[None]:
        """For a restore, whose changes are not those of a command in the background."""
        self._paused = True
        try:
            await self.catch_up(tasks)
            yield
        finally:
            self._paused = False
            self._works = [work for work in self._works if not (work.background and _is_taken_back(work))]
            with anyio.move_on_after(PATIENCE_SECONDS, shield=True):
                await self.catch_up(tasks)

    async def catch_up(self, tasks: TaskGroup, even_if_same: bool = False) -> None:
        """Take a snapshot if the work has changed. It goes on even if the caller stops waiting."""

        async def turn_over() -> None:
            try:
                await self._turn_over(even_if_same)
            finally:
                done.set()

        if self._lock.locked() or even_if_same or self._current() != set(self._open.values()):
            done = anyio.Event()
            tasks.start_soon(turn_over)
            await done.wait()

    def snapshots(self, source: ConfigSource) -> "Snapshots":
        self._snapshots = self._snapshots or snapshots_of(source, self.remote)
        return self._snapshots

    def goes_on_for(self, turn_id: str) -> bool:
        """Whether a stretch of that turn is open."""
        return any(turn.turn_id == turn_id for work in self._open.values() for turn in work.turns)

    async def _see_out(self, work: Work, over: anyio.Event) -> None:
        try:
            await over.wait()
        finally:  # Also when the thread closes. Otherwise the stretch would take in all that the user does next.
            with contextlib.suppress(ValueError):
                self._works.remove(work)
            with anyio.move_on_after(PATIENCE_SECONDS, shield=True):
                await self._turn_over(even_if_same=False)

    def _current(self) -> set[Work]:
        """What changes while a call runs is the call's, though a command in the background may have done it."""
        calls = {work for work in self._works if not work.background}
        if self._paused or any(not work.exact for work in calls):
            return calls
        named = tuple((path, False) for work in calls for path, _ in work.writable)
        return calls | {replace(work, writable=work.writable + named) for work in self._works if work.background}

    async def _turn_over(self, even_if_same: bool) -> None:
        async with self._lock:
            if self._works and not self._snapshots:  # Their imports would hold up every stream.
                await in_worker(self.snapshots, self._works[0].config.source)
            works, ending = self._current(), self._open
            if not (works or ending) or (works == set(ending.values()) and not even_if_same):
                return
            config = next(iter(works or ending.values())).config
            snapshots = self.snapshots(config.source)
            # A call's stretch comes last, and so is taken back first.
            beginning = {new_id(): work for work in sorted(works, key=lambda work: not work.background)}
            self._open = {}  # If this is cancelled, they stay open in the rollouts, as after a kill.
            try:
                claims = [_claim(name, work) for name, work in beginning.items()]
                self._store(await in_worker(snapshots.record, claims, allowance_of(config)), ending, beginning)
                self._open = beginning
            except Exception:  # It runs in the thread's task group, and must not end the thread.
                log("error", "recording a snapshot failed", exc_info=True)
            finally:
                if not self._open:
                    snapshots.close()

    def _store(self, recorded: "Recorded", ending: dict[str, Work], beginning: dict[str, Work]) -> None:
        span_ids, self._span_ids = self._span_ids, {}
        for (name, root), closing in recorded.closings.items():
            for rollout, _ in ending[name].turns if name in ending else ():
                _append(rollout, [closing_record(span_ids[name, root], closing)])
        for root, fault in recorded.faults.items():
            if root not in self._warned:
                work = next((work for work in (*beginning.values(), *ending.values()) if root in work.roots), None)
                if work:
                    work.warn(legible(f"Changes to {root} cannot be undone, as it has no snapshot: {fault}."))
            self._warned.add(root)
        for (name, root), opening in recorded.openings.items():
            if not opening["before"]:
                store_fault(beginning[name].turns, opening, recorded.faults[root])
                continue
            self._warned.discard(root)
            span_id = self._span_ids[name, root] = new_id()
            for rollout, turn_id in beginning[name].turns:
                late = {"after": opening["before"], "cut_off": True}  # One that was cut off ends where this begins.
                unclosed = rollout.fold.snapshots.unclosed(root).difference(self._span_ids.values())
                closings = [closing_record(each, late) for each in unclosed]
                _append(rollout, [*closings, opening_record(turn_id, span_id, opening)])


def store_fault(turns: Sequence[TurnOf], opening: Json, fault: str) -> None:
    """That tools ran without a snapshot is stored once for each turn and folder."""
    for rollout, turn_id in turns:
        if (span_id := f"{turn_id} {opening['cwd']}") not in rollout.fold.snapshots.spans:
            _append(rollout, [opening_record(turn_id, span_id, opening | {"fault": legible(fault)})])


def _claim(name: str, work: Work) -> "Claim":
    from appserver.snapshots.service import Claim

    owners = tuple(turn.rollout.header.id for turn in work.turns)
    return Claim(name, owners, work.turns[-1].turn_id, work.roots, dict(work.writable), work.exact, work.background)


def _append(rollout: Rollout, records: list[Record]) -> None:
    with contextlib.suppress(StorageError):  # The records wait for room, and the turn's next write fails the turn.
        rollout.append_or_keep(*records)


def _is_taken_back(work: Work) -> bool:
    rollout, turn_id = work.turns[-1]
    spans = rollout.fold.snapshots
    return bool(spans.of_turn(turn_id)) and not any(span.turn_id == turn_id for span in spans.standing())
