"""`Snapshots`: all that the rest of the program asks of this package.

Each call takes and returns plain data, so it could be one round trip to the machine that has the files. Every call
blocks. A stretch is passed as the JSON object that `record` gave, and a list of them is oldest first.
"""

import contextlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from appserver.protocol.undo import FilesChanged
from appserver.snapshots import retention
from appserver.snapshots.diffs import name_only, prefix_of, render
from appserver.snapshots.entries import Move, Stage, blob_id, has_bytes, is_folder, outermost, parents
from appserver.snapshots.git import SnapshotError
from appserver.snapshots.objects import compare, missing, reading, write_sides
from appserver.snapshots.other_writers import WorkMailbox
from appserver.snapshots.recording import Claim, Recorded, Recording
from appserver.snapshots.repository import SnapshotStore
from appserver.snapshots.restore_merge import RestorePlan, net_changes, plan_restore
from appserver.snapshots.restore_writes import HalfDone, Workspace
from appserver.snapshots.scanner import Limits
from appserver.snapshots.stretches import Stretch
from appserver.snapshots.tracker import Tracker, tracker_of
from appserver.support.ignore_rules import IgnoreFiles
from appserver.support.jsons import Json
from appserver.support.text import legible

__all__ = [
    "Allowance",
    "Claim",
    "HalfDone",
    "OnConflict",
    "Planned",
    "Recorded",
    "SnapshotError",
    "Snapshots",
    "blob_id",
]

MAX_FOLDER = 2 << 30
MAX_DIFF = 16 << 20
MAX_LIVE_DIFF = 4 << 20  # It is sent again after each change.
_VARIABLES = ("PATH", "TMPDIR", "HOME", "XDG_CONFIG_HOME")

OnConflict = Literal["stop", "overwrite", "skip"]


class Allowance(NamedTuple):
    """The most that one folder may hold, and that the store may."""

    files: int
    size: int
    days: float

    @property
    def of_one_folder(self) -> Limits:
        return Limits(self.files, min(MAX_FOLDER, self.size))


class Diff(NamedTuple):
    """What some stretches add up to. A `truncated` text lacks its last files."""

    changed: FilesChanged
    text: str
    truncated: bool


class LiveDiff(NamedTuple):
    """The text, and the real paths of the patched files that it leaves to the caller to show."""

    text: str
    left_to_caller: list[str]


class Planned(NamedTuple):
    """A restore that has not been carried out."""

    changed: FilesChanged
    conflicts: list[str]
    may_go_ahead: bool
    steps: list[Json]  # What `apply` takes. They are stretches, and to take them back is a redo.


class Snapshots:
    """One thread's way to the snapshots of a home. Paths in results are relative to `base`. Raises SnapshotError."""

    def __init__(self, home: Path, variables: Mapping[str, str]) -> None:
        self._store = SnapshotStore(home, {name: variables[name] for name in _VARIABLES if name in variables})
        self._trackers: dict[str, Tracker] = {}  # Held, so that a live diff asks the one that took the snapshots.
        self._latest: dict[str, str] = {}  # Each root's snapshot when the store was last seen to.
        self._recording = Recording(self._store, self._tracker)
        self._lock = threading.Lock()  # A caller may have stopped waiting for an earlier `record`.

    def prepare(self, roots: Sequence[str], owner: str, allowance: Allowance) -> None:
        """Do now whatever would make the next `record` slow. It raises nothing."""
        done: list[Tracker] = []
        for tracker in sorted(map(self._tracker, roots), key=lambda each: len(each.folder)):
            if not any(outer.covers(tracker.folder) for outer in done):
                tracker.prepare(owner, allowance.of_one_folder)
                retention.tidy_if_due(self._store, tracker, allowance.size, allowance.days)
                done.append(tracker)

    def record(self, claims: Sequence[Claim], allowance: Allowance) -> Recorded:
        """End the stretches that are open, and begin one for each claim and root. Faults are in the result."""
        with self._lock:
            recorded = self._recording.record(claims, allowance.of_one_folder)
        for (_, root), closing in recorded.closings.items():
            if self._latest.get(root) != closing["after"]:  # Most calls add nothing to the store.
                self._latest[root] = closing["after"]
                retention.tidy_if_due(self._store, self._tracker(root), allowance.size, allowance.days)
        return recorded

    def close_late(self, root: str, owner: str, allowance: Allowance) -> Json:
        """The closing of a stretch that has none, as after a kill: the present stands in for its end."""
        return {"after": self._tracker(root).take([owner], allowance.of_one_folder), "cut_off": True}

    def close(self) -> None:
        """Give up the stretches that are open. It is quick, and waits for no other call."""
        self._recording.close()

    def diff(self, stretches: Sequence[Json], base: str, with_text: bool = True) -> Diff:
        """`git apply` reads the text, binary files included."""
        plans, text, truncated = {}, "", False
        for folder, its in _by_folder(stretches).items():
            with self._store.repository(folder).opened() as git:
                plan = plans[folder] = net_changes(git, its)
                if with_text:
                    shown = render(git, plan.changes, plan.fresh, prefix_of(folder, base), MAX_DIFF, binary=True)
                    text, truncated = text + shown.text, truncated or shown.truncated
        return Diff(_changed(plans, base), text, truncated)

    def live_diff(self, stretches: Sequence[Json], base: str, patched: Mapping[str, Sequence[str | None]]) -> LiveDiff:
        """What is sent to clients unasked. It names binary and ignored files without their contents.

        `patched` has the real path of each file that patches changed, with the ids of its bytes before and after. The
        caller knows of their moves, and so is left to show those that nothing else changed, or that no snapshot has.
        """
        text, unseen, agreed = "", dict(patched), list[str]()
        for folder, its in _by_folder(stretches).items():
            tracker, prefix = self._tracker(folder), prefix_of(folder, base)
            with tracker.repository.opened() as git:
                plan = net_changes(git, its)
            changes = {f"{folder}/{change.path}": change for change in plan.changes if change.kind}
            ignored = {path: change for path, change in changes.items() if tracker.ignores(path)}
            with tracker.repository.opened() as git:
                secrets = {side.id for _, *sides in ignored.values() for side in sides if side}  # Under any name.
                shown = []
                for path, change in changes.items():
                    ids = [side.id if side and has_bytes(side) else None for side in (change.before, change.after)]
                    if path in ignored or not secrets.isdisjoint(ids):
                        text += name_only(prefix + change.path, *map(bool, ids))
                    elif list(patched.get(path, ())) == ids:
                        agreed.append(path)
                    else:
                        shown.append(change)
                is_all = len(its) == 1 and len(shown) == len(changes) and not (plan.passed_over or plan.left_out)
                snapshots = (its[0].before, its[0].after) if is_all else None
                text += render(git, shown, plan.fresh, prefix, MAX_LIVE_DIFF, False, snapshots).text
            unseen = {path: sides for path, sides in unseen.items() if not tracker.covers(path)}
        ignore_files = IgnoreFiles(variables=self._store.variables)
        for path, (before, after) in unseen.items():
            if not ignore_files.ignores(path):
                agreed.append(path)
            elif before != after:
                folder, name = os.path.split(path)
                text += name_only(prefix_of(folder, base) + name, bool(before), bool(after))
        return LiveDiff(text, agreed)

    def plan(
        self, stretches: Sequence[Json], base: str, on_conflict: OnConflict, owner: str | None, cut_off: str | None
    ) -> Planned:
        """What taking them back would do. With an `owner`, both sides of each step are kept durably, for `apply`.

        `cut_off` is the name of an `apply` that has yet to be cleared up.
        """
        draft = _draft(cut_off) if cut_off else None
        by_folder = _by_folder(stretches)
        spared = {folder: set[str]() for folder in by_folder}
        plans = self._plans(by_folder, spared, draft)
        while on_conflict == "skip" and any(plan.conflicts - spared[folder] for folder, plan in plans.items()):
            spared = {folder: spared[folder] | plan.conflicts for folder, plan in plans.items()}
            plans = self._plans(by_folder, spared, draft)
        conflicts: list[str] = []
        for folder, plan in plans.items():
            conflicts += map(_namer(folder, base), sorted(plan.conflicts | spared[folder]))
        goes = not any(plan.blocked if on_conflict == "overwrite" else plan.conflicts for plan in plans.values())
        roots = {os.path.realpath(stretch["cwd"]): stretch["cwd"] for stretch in stretches}
        kept = [step for at in plans for step in self._keep(roots[at], plans[at], owner)] if goes and owner else []
        return Planned(_changed(plans, base), conflicts, goes, kept)

    def apply(self, steps: Sequence[Json], name: str, backwards: bool = False) -> None:
        """All of them, or else none, unless it raises HalfDone. `name` is for `clear_up`."""
        done: list[tuple[str, list[Stretch]]] = []
        try:
            for folder, its in _by_folder(steps).items():
                self._apply(folder, its, name, backwards)
                done.append((folder, its))
        except HalfDone:
            raise
        except SnapshotError:
            for folder, its in done:
                self._apply(folder, its, name, not backwards)
            raise

    def clear_up(self, steps: Sequence[Json], name: str) -> None:
        """After an `apply` that was cut off."""
        for folder, its in _by_folder(steps).items():
            with self._store.repository(folder).opened() as git:
                for changes in compare(git, [(step.before, step.after) for step in its]):
                    Workspace(folder).remove_drafts(changes, _draft(name))

    def share(self, owner: str, heir: str) -> None:
        retention.share(self._store, owner, heir)

    def free(self, owner: str) -> None:
        retention.free(self._store, owner)

    def _tracker(self, root: str) -> Tracker:
        if (folder := os.path.realpath(root)) not in self._trackers:
            self._trackers[folder] = tracker_of(self._store.home, tuple(self._store.variables.items()), folder)
        return self._trackers[folder]

    def _plans(
        self, by_folder: dict[str, list[Stretch]], spared: dict[str, set[str]], stale_draft: str | None
    ) -> dict[str, RestorePlan]:
        plans, returning = {}, set[str]()
        for folder, its in by_folder.items():
            with self._store.repository(folder).opened() as git:
                plan = plans[folder] = plan_restore(git, Workspace(folder, stale_draft), its, spared[folder])
                needed = {change.after.id for change in plan.changes if change.after and has_bytes(change.after)}
                if missing(git, needed - plan.fresh.keys()):
                    raise SnapshotError("a snapshot is damaged")
                returning |= needed
        for plan in plans.values():
            plan.conflicts.update(path for path, blob in plan.only_copies.items() if blob not in returning)
        return plans

    def _keep(self, root: str, plan: RestorePlan, owner: str) -> list[Json]:
        steps: list[Json] = []
        repository = self._store.repository(os.path.realpath(root))
        with repository.opened() as git:
            changes = [[] if isinstance(stage, Move) else stage for stage in plan.stages]
            sides = write_sides(git, changes, plan.fresh)
            for snapshot in {snapshot for pair in sides for snapshot in pair}:
                repository.pin(owner, snapshot, snapshot, durably=True)
        for stage, (before, after) in zip(plan.stages, sides, strict=True):
            moves = {"moves": [list(stage)]} if isinstance(stage, Move) else {}
            steps.append({"cwd": root, "before": before, "after": after} | moves)
        return steps

    def _apply(self, folder: str, steps: list[Stretch], name: str, backwards: bool) -> None:
        with self._store.repository(folder).opened() as git, reading(git, {}) as read:
            compared = compare(git, [(step.before, step.after) for step in steps])
            stages: list[Stage] = [
                step.moves[0] if step.moves else each for step, each in zip(steps, compared, strict=True)
            ]
            if backwards:
                stages = [s.reversed() if isinstance(s, Move) else [c.reversed() for c in s] for s in stages[::-1]]
            paths = [change.path for changes in compared for change in changes]
            with contextlib.suppress(OSError):
                WorkMailbox(self._store, folder).tell(paths + [end for step in steps for m in step.moves for end in m])
            Workspace(folder).apply(stages, read, _draft(name))


def _by_folder(stretches: Sequence[Json]) -> dict[str, list[Stretch]]:
    by_folder = defaultdict[str, list[Stretch]](list)
    for stored in stretches:
        by_folder[os.path.realpath(stored["cwd"])].append(Stretch.of(stored))
    return by_folder


def _changed(plans: dict[str, RestorePlan], base: str) -> FilesChanged:
    changed: FilesChanged = {"files": [], "leftOut": []}
    for folder, plan in plans.items():
        shown, changes, moves = _namer(folder, base), plan.changes, plan.moves
        paths = [*(change.path for change in changes), *(end for move in moves for end in move)]
        holders = {parent for path in paths for parent in parents(path)}
        for change in changes:
            if change.kind:
                changed["files"].append({"path": shown(change.path), "kind": change.kind})
            elif is_folder(change.before) and is_folder(change.after):
                changed.setdefault("folders", []).append({"path": shown(change.path), "kind": "update"})
            elif change.path not in holders and None in (change.before, change.after):
                kind: Literal["add", "delete"] = "add" if change.after else "delete"
                changed.setdefault("folders", []).append({"path": shown(change.path), "kind": kind})
        for source, target in moves:
            changed.setdefault("moves", []).append({"source": shown(source), "target": shown(target)})
        changed["leftOut"] += [path for path in map(shown, outermost(plan.left_out)) if path not in changed["leftOut"]]
    return changed


def _namer(folder: str, base: str) -> Callable[[str], str]:
    """An added folder, or that of an earlier turn, is not the base."""
    base = os.path.realpath(base)
    return legible if folder == base else lambda path: legible(os.path.relpath(os.path.join(folder, path), base))


def _draft(name: str) -> str:
    return f".appserver-{name.encode().hex()[-12:]}.tmp"
