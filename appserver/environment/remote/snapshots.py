"""The snapshots that an executor keeps beside its files, so that undo works whichever server has the thread."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from appserver.environment import wire
from appserver.environment.remote.connection import Dropped, Refusal
from appserver.environment.remote.link import Link
from appserver.rpc.messages import too_deep
from appserver.snapshots.service import (
    Allowance,
    Claim,
    Diff,
    HalfDone,
    LiveDiff,
    OnConflict,
    Planned,
    Recorded,
    SnapshotError,
    Snapshots,
)
from appserver.support.jsons import Json, dumps
from appserver.support.text import legible

SECONDS = 600  # The first snapshot of a large folder is slow.
MAX_STORED = 8 << 20  # Bytes that one answer may add to a rollout.


class RemoteSnapshots(Snapshots):
    """As the calls block, they are made in a worker, and carried out on the link's event loop."""

    def __init__(self, link: Link, loop: asyncio.AbstractEventLoop) -> None:
        self._link = link
        self._loop = loop
        self._any_open = False

    def prepare(self, roots: Sequence[str], owner: str, allowance: Allowance) -> None:
        with contextlib.suppress(SnapshotError):
            self._call(None, "prepare", roots, owner, allowance)

    def record(self, claims: Sequence[Claim], allowance: Allowance) -> Recorded:
        wanted = {(claim.name, root): claim for claim in claims for root in claim.roots}
        self._any_open = bool(claims)
        try:
            closings, openings, faults = self._call(Recorded, "record", claims, allowance)
            _check(list(closings.values()), "after")
            _check([opening for opening in openings.values() if opening.get("before") is not None], "before")
            if openings.keys() - wanted.keys():
                raise SnapshotError("the executor sent snapshots that were not asked for")
        except SnapshotError as error:
            openings = {(claim.name, claim.roots[0]): {} for claim in claims}
            closings, faults = {}, {root: str(error) for _, root in openings}
        for (name, root), opening in openings.items():
            if not opening.get("before"):
                opening = {"before": None} | ({} if root == wanted[name, root].roots[0] else {"added": True})
                faults[root] = faults.get(root, "the executor took none")[:1000]
            openings[name, root] = opening | {"cwd": root, "environment": self._link.environment_id}
        return Recorded(closings, openings, faults)

    def close_late(self, root: str, owner: str, allowance: Allowance) -> Json:
        closing: Json = self._call(Json, "close_late", root, owner, allowance)
        _check([closing], "after")
        return closing

    def close(self) -> None:
        if self._any_open and self._link.greeting and self._link.greeting.ours:
            self._any_open = False
            self._link.tell(wire.OURS + "snapshots/close", wire.pack([]))

    def diff(self, stretches: Sequence[Json], base: str, with_text: bool = True) -> Diff:
        diff: Diff = self._call(Diff, "diff", stretches, base, with_text)
        return diff

    def live_diff(self, stretches: Sequence[Json], base: str, patched: Mapping[str, Sequence[str | None]]) -> LiveDiff:
        try:
            text, left_to_caller = self._call(LiveDiff, "live_diff", stretches, base, patched)
        except SnapshotError:
            return LiveDiff("", list(patched))
        return LiveDiff(legible(text), left_to_caller)

    def plan(
        self, stretches: Sequence[Json], base: str, on_conflict: OnConflict, owner: str | None, cut_off: str | None
    ) -> Planned:
        planned: Planned = self._call(Planned, "plan", stretches, base, on_conflict, owner, cut_off)
        _check(planned.steps, "cwd", "before", "after")
        return planned._replace(steps=[step | {"environment": self._link.environment_id} for step in planned.steps])

    def apply(self, steps: Sequence[Json], name: str, backwards: bool = False) -> None:
        self._call(None, "apply", steps, name, backwards)

    def clear_up(self, steps: Sequence[Json], name: str) -> None:
        self._call(None, "clear_up", steps, name)

    def share(self, owner: str, heir: str) -> None:
        self._call(None, "share", owner, heir)

    def free(self, owner: str) -> None:
        self._call(None, "free", owner)

    def _call(self, result: Any, name: str, *arguments: object) -> Any:
        async def call() -> Any:
            try:
                _, greeting = await self._link.reach()
                if not greeting.ours:
                    raise OSError("this executor keeps no snapshots, as `appserver exec-server` does")
                return await self._link.call(result, f"snapshots/{name}", *arguments, once=True, seconds=SECONDS)
            except OSError as error:
                unsure = isinstance(error, Dropped) or (isinstance(error, Refusal) and error.code == wire.HALF_DONE)
                raise (HalfDone if unsure and name == "apply" else SnapshotError)(str(error)) from None

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()


def _check(parts: list[Json], *texts: str) -> None:
    """These go into a rollout, whose fold must be able to read them, and must not take them for anything else."""
    with contextlib.suppress(TypeError):  # They hold something that JSON cannot.
        if not too_deep(parts) and len(dumps(parts)) <= MAX_STORED and all(_is_part(part, texts) for part in parts):
            return
    raise SnapshotError("the executor sent a malformed snapshot")


def _is_part(part: Json, texts: Sequence[str]) -> bool:
    reserved = {"turn", "turn_id", "span", "owner", "environment"} | (
        {"cwd", "before"} if texts == ("after",) else set()
    )
    well_typed = all(isinstance(part.get(key), str) for key in texts) and isinstance(part.get("disputed", []), list)
    return well_typed and reserved.isdisjoint(part)
