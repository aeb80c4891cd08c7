"""Working out what it means to take back several stretches, newest first, before anything is written."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from appserver.snapshots.entries import (
    Difference,
    Move,
    PathEntry,
    Stage,
    alike,
    blob_id,
    has_bytes,
    is_among,
    is_folder,
    is_left_out,
    is_within,
    left_out,
    parents,
)
from appserver.snapshots.git import Git
from appserver.snapshots.objects import compare, entries_of, reading
from appserver.snapshots.restore_writes import Workspace
from appserver.snapshots.stretches import Stretch

_MOST_CONFLICTS = 127  # `git merge-file` exits with their number, and with more than this if a file is binary.

_EMPTY = blob_id(b"")


class Merged(NamedTuple):
    """What is to be at a path. After a conflict, it is what forcing would put there."""

    entry: PathEntry | None
    conflict: bool = False


class Merger:
    """Holds in `fresh` the bytes that it makes, by their ids."""

    def __init__(self, git: Git, read: Callable[[str], bytes], fresh: dict[str, bytes]) -> None:
        self._git = git
        self._read = read
        self._fresh = fresh

    def take_back(self, change: Difference, now: PathEntry | None) -> Merged:
        _, before, after = change
        if before and after and now and before.kind == after.kind == now.kind and now.kind in ("file", "folder"):
            return self._merge(before, after, now)
        if is_left_out(before) or alike(now, before):
            return Merged(now)
        if is_left_out(after):  # What the change made of it is not known, so only a gap can be filled safely.
            if before is None or (now and is_folder(before)):
                return Merged(now)
            return Merged(before, conflict=now is not None)
        if alike(now, after):
            return Merged(before)
        if now is None and before and after and is_folder(before) != is_folder(after):
            return Merged(before)  # A restore that swaps a file and a folder may be cut off between the two.
        if not (has_bytes(before) or has_bytes(after)):  # Only a folder came or went, and something else is there.
            return Merged(now)
        return Merged(before, conflict=True)

    def _merge(self, before: PathEntry, after: PathEntry, now: PathEntry) -> Merged:
        access = now.access ^ ((before.access ^ after.access) & ~(now.access ^ after.access))  # Bit by bit.
        if now.id in (after.id, before.id):
            return Merged(PathEntry(now.kind, before.id, access))
        if before.id == after.id:
            return Merged(PathEntry("file", now.id, access))
        with tempfile.TemporaryDirectory(".tmp", dir=self._git.path) as scratch:
            paths = [str(Path(scratch, name)) for name in ("now", "after", "before")]
            for path, entry in zip(paths, (now, after, before), strict=True):
                Path(path).write_bytes(self._read(entry.id))
            merged = self._git.run("merge-file", "--stdout", *paths, most_status=255)
            if merged.returncode > _MOST_CONFLICTS:
                return Merged(PathEntry("file", before.id, access), conflict=True)
            forced = self._git.run("merge-file", "--stdout", "--theirs", *paths) if merged.returncode else merged
        self._fresh[blob := blob_id(forced.stdout)] = forced.stdout
        return Merged(PathEntry("file", blob, access), conflict=merged.returncode > 0)


@dataclass
class RestorePlan:
    """What would change if it were forced. Without conflicts, that is what simply happens."""

    stages: list[Stage] = field(default_factory=list)
    conflicts: set[str] = field(default_factory=set)
    blocked: bool = False  # Some conflict cannot be forced, as that would destroy what we cannot keep.
    # Files that it removes, with the ids of their bytes. Each is a conflict, unless those come back in another folder.
    only_copies: dict[str, str] = field(default_factory=dict)
    left_out: set[str] = field(default_factory=set)
    passed_over: bool = False  # The stretches hold changes that are not the tools'.
    fresh: dict[str, bytes] = field(default_factory=dict)  # Bytes that the repository may lack, by id.

    @property
    def moves(self) -> list[Move]:
        return [stage for stage in self.stages if isinstance(stage, Move)]

    @property
    def changes(self) -> list[Difference]:
        """What the stages between the moves add up to."""
        net: dict[str, Difference] = {}
        for change in (change for stage in self.stages if not isinstance(stage, Move) for change in stage):
            net[change.path] = net.get(change.path, change)._replace(after=change.after)
        return [change for _, change in sorted(net.items()) if change.before != change.after]


def plan_restore(git: Git, folder: Workspace, stretches: Sequence[Stretch], spared: Collection[str]) -> RestorePlan:
    """`stretches` are in the order in which they happened. What is `spared` stays as it is."""
    return _Planner(git, _Foresight(folder), spared).take_back(stretches)


def net_changes(git: Git, stretches: Sequence[Stretch]) -> RestorePlan:
    """What the stretches add up to, without what was done between them. Its stages run forwards."""
    plan = _Planner(git, None, ()).take_back(stretches)
    moves = [move for stretch in stretches for move in stretch.moves]
    plan.stages = [[change.reversed() for change in plan.changes], *moves]
    return plan


class _Foresight:
    """The folder as it will be once some stages have been carried out."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._stages: list[dict[str, PathEntry | None] | Move] = []  # Newest first.

    def add(self, stage: Stage) -> None:
        self._stages.insert(0, stage if isinstance(stage, Move) else {each.path: each.after for each in stage})

    def look(self, path: str, read: bool = True) -> tuple[PathEntry | None, bytes | None]:
        for stage in self._stages:
            if not isinstance(stage, Move):
                if path in stage:
                    return stage[path], None
            elif is_within(path, stage.target):
                path = stage.source + path.removeprefix(stage.target)
            elif is_within(path, stage.source):
                return None, None
        return self._workspace.look(path, read)

    def names_in(self, folder: str) -> list[str]:
        there: dict[str, bool] = {}
        for stage in self._stages:
            if isinstance(stage, Move) and is_within(folder, stage.target):
                folder = stage.source + folder.removeprefix(stage.target)
            elif isinstance(stage, Move) and is_within(folder, stage.source):
                break
            else:
                for path, entry in (
                    [(stage.target, True), (stage.source, False)] if isinstance(stage, Move) else stage.items()
                ):
                    if os.path.dirname(path) == folder:
                        there.setdefault(os.path.basename(path), bool(entry))
        else:
            there = dict.fromkeys(self._workspace.names_in(folder), True) | there
        return [name for name, is_there in there.items() if is_there]


class _Planner:
    """With no folder to look at, each path starts as the last stretch that touched it left it."""

    def __init__(self, git: Git, folder: _Foresight | None, spared: Collection[str]) -> None:
        self._git = git
        self._folder = folder
        self._spared = spared
        self._plan = RestorePlan()
        self._found: dict[str, PathEntry | None] = {}  # These two are the sides of the stage that is being planned.
        self._wanted: dict[str, PathEntry | None] = {}
        self._blobs_of = cache(lambda snapshot: {entry.id for entry in entries_of(git, snapshot).values()})

    def take_back(self, stretches: Sequence[Stretch]) -> RestorePlan:
        plan = self._plan
        compared = compare(self._git, [(stretch.before, stretch.after) for stretch in stretches])
        with reading(self._git, plan.fresh) as read:
            merger = Merger(self._git, read, plan.fresh)
            for stretch, found in zip(reversed(stretches), reversed(compared), strict=True):
                changes = list(filter(stretch.could_make, found))
                plan.passed_over |= len(changes) < len(found)
                if self._folder and stretch.moves:
                    changes = self._move_back(self._folder, stretch, changes)
                plan.left_out.update(left_out(changes), stretch.left_out)
                holders = {parent for change in changes for parent in parents(change.path)}
                for change in changes:
                    if not is_among(change.path, self._spared):
                        self._take_back(merger, stretch, change, speaks_for_itself=change.path not in holders)
        self._end_stage()
        return plan

    def _take_back(self, merger: Merger, stretch: Stretch, change: Difference, speaks_for_itself: bool) -> None:
        path, before, after = change
        if is_left_out(before) or (is_left_out(after) and not before):
            if self._folder and path in stretch.brought and self._folder.look(path, read=False)[0]:
                self._plan.conflicts.add(path)  # It was moved here, and nobody knows from where.
            return
        now = self._now(path, change)
        merged = merger.take_back(change, now)
        # To bring back what a killed command seems to have deleted harms nothing.
        doubtful = is_among(path, stretch.disputed) or (stretch.cut_off and now is not None)
        if merged.conflict or (doubtful and now != merged.entry and (change.kind or speaks_for_itself)):
            self._plan.conflicts.add(path)
        elif after and not alike(now, merged.entry) and self._is_only_copy(stretch, path, after):
            self._plan.only_copies[path] = after.id
        self._wanted[path] = merged.entry

    def _is_only_copy(self, stretch: Stretch, path: str, entry: PathEntry) -> bool:
        if not (self._folder and has_bytes(entry) and entry.id != _EMPTY and is_among(path, stretch.brought)):
            return False
        return entry.id not in self._blobs_of(stretch.before)

    def _move_back(self, folder: _Foresight, stretch: Stretch, changes: list[Difference]) -> list[Difference]:
        """Returns the changes that are left to take back."""
        self._end_stage()
        befores = {change.path: change.before for change in changes}
        waiting, moved = list(stretch.moves), []
        while ready := [move for move in waiting if self._try_move(folder, move.reversed(), befores)]:
            moved += ready  # One may have made room for another.
            waiting = [move for move in waiting if move not in ready]
        self._plan.conflicts.update(move.target for move in moved if any(map(stretch.is_doubtful, move)))
        stuck = [move for move in waiting if befores.get(move.source) is None or is_left_out(befores[move.source])]
        for move in stuck:  # The others come back from the snapshot.
            source, target = (folder.look(end, read=False)[0] for end in move)
            if (target or not source) and not any(is_among(end, self._spared) for end in move):
                self._plan.conflicts.add(move.target if target else move.source)
            self._plan.left_out.update([move.source] if target or not source else ())
        sources, targets = {move.source for move in moved}, {move.target for move in moved + stuck}
        rest = [
            change
            for change in changes
            if not (is_among(change.path, targets) or (is_left_out(change.before) and is_among(change.path, sources)))
        ]
        for move in moved:  # Whatever it took the place of.
            if move.target not in sources and (move.target not in befores or befores[move.target]):
                replaced = entries_of(self._git, stretch.before, move.target)
                rest += [Difference(path, entry, None) for path, entry in replaced.items()]
        return rest

    def _try_move(self, folder: _Foresight, move: Move, befores: dict[str, PathEntry | None]) -> bool:
        look = partial(folder.look, read=False)
        if any(is_among(end, self._spared) for end in move) or not look(move.source)[0] or look(move.target)[0]:
            return False
        holders = {parent: look(parent)[0] for parent in parents(move.target)}
        if move.source in holders or any(entry and not is_folder(entry) for entry in holders.values()):
            return False
        made = {path: befores.get(path) for path, entry in holders.items() if not entry}
        usual = _folder_like(holders.values())
        self._add([Difference(path, None, entry if is_folder(entry) else usual) for path, entry in made.items()])
        self._add(move)
        return True

    def _end_stage(self) -> None:
        if self._folder:
            self._make_room(self._folder)
        changes = (Difference(path, self._found[path], self._wanted[path]) for path in sorted(self._wanted))
        self._add([change for change in changes if change.before != change.after])
        self._found, self._wanted = {}, {}

    def _add(self, stage: Stage) -> None:
        if stage:
            self._plan.stages.append(stage)
            if self._folder:
                self._folder.add(stage)

    def _make_room(self, folder: _Foresight) -> None:
        """A folder goes only if all in it goes, and a file comes only if there are folders to hold it."""
        for path in sorted(self._wanted, reverse=True):
            if is_folder(self._found[path]) and not is_folder(self._wanted[path]):
                inside = (f"{path}/{name}" for name in folder.names_in(path))
                if any(self._wanted.get(each, True) for each in inside):
                    if self._wanted[path]:
                        self._block(path)
                    self._wanted[path] = self._found[path]
        for path in [path for path, entry in self._wanted.items() if entry and not alike(entry, self._found[path])]:
            holders = {parent: self._now(parent) for parent in parents(path)}
            for parent, entry in holders.items():
                if has_bytes(entry) or is_left_out(entry):
                    self._plan.conflicts.add(parent)
                if not is_folder(entry):
                    self._wanted[parent] = _folder_like([self._found[parent], *holders.values()])
        for path, found in self._found.items():
            if is_left_out(found) and self._wanted[path] != found:
                self._block(path)

    def _now(self, path: str, change: Difference | None = None) -> PathEntry | None:
        """What is at the path at this point of the plan."""
        if path not in self._found:
            last = change.after if change else None
            entry, data = self._folder.look(path) if self._folder else (last, None)
            if entry and data is not None and not alike(entry, last):
                self._plan.fresh[entry.id] = data
            self._found[path] = self._wanted[path] = entry
        return self._wanted[path]

    def _block(self, path: str) -> None:
        self._plan.conflicts.add(path)
        self._plan.blocked = True


def _folder_like(entries: Iterable[PathEntry | None]) -> PathEntry:
    """A folder that no snapshot describes takes after the nearest one that holds it."""
    return next((entry for entry in entries if entry and is_folder(entry)), PathEntry("folder", access=0o755))
