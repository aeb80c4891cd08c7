"""Working out what it means to take back several changes, newest first, before anything is written."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from appserver.snapshots.entries import (
    Difference,
    PathEntry,
    alike,
    has_bytes,
    is_folder,
    is_left_out,
    left_out,
    parents,
)
from appserver.snapshots.git import Git
from appserver.snapshots.merging import Merger
from appserver.snapshots.objects import compare, reading
from appserver.snapshots.workspace import Workspace


class Stretch(NamedTuple):
    """The changes between two snapshots."""

    before: str
    after: str
    disputed: Collection[str] = ()  # Paths that someone else may have changed. A folder stands for all in it.


@dataclass
class RestorePlan:
    """What would change if it were forced. Without conflicts, that is what simply happens."""

    changes: list[Difference] = field(default_factory=list)
    conflicts: set[str] = field(default_factory=set)
    blocked: bool = False  # Some conflict cannot be forced, as that would destroy what we cannot keep.
    left_out: set[str] = field(default_factory=set)
    fresh: dict[str, bytes] = field(default_factory=dict)  # Bytes that the repository may lack, by id.


def plan_restore(git: Git, workspace: Workspace, stretches: Sequence[Stretch]) -> RestorePlan:
    """`stretches` are in the order in which they happened."""
    planner = _Planner(git, workspace)
    planner.take_back(stretches)
    planner.make_room()
    return planner.finished()


def net_changes(git: Git, stretches: Sequence[Stretch]) -> RestorePlan:
    """What the stretches add up to, without what was done between them. Its `changes` run forwards."""
    planner = _Planner(git, None)
    planner.take_back(stretches)
    plan = planner.finished()
    plan.changes = [change.reversed() for change in plan.changes]
    return plan


class _Planner:
    """With no workspace, each path starts as the last stretch that touched it left it."""

    def __init__(self, git: Git, workspace: Workspace | None) -> None:
        self._git = git
        self._workspace = workspace
        self._plan = RestorePlan()
        self._found: dict[str, PathEntry | None] = {}
        self._wanted: dict[str, PathEntry | None] = {}

    def take_back(self, stretches: Sequence[Stretch]) -> None:
        plan = self._plan
        with reading(self._git, plan.fresh) as read:
            merger = Merger(self._git, read, plan.fresh)
            for stretch in reversed(stretches):
                changes = compare(self._git, stretch.before, stretch.after)
                plan.left_out.update(left_out(changes))
                disputed = set(stretch.disputed)
                for change in changes:
                    if not (is_left_out(change.before) or (is_left_out(change.after) and not change.before)):
                        self._take_back(merger, change, disputed)

    def make_room(self) -> None:
        """A folder goes only if all in it goes, and a file comes only if there are folders to hold it."""
        assert self._workspace
        for path in sorted(self._wanted, reverse=True):
            if is_folder(self._found[path]) and not is_folder(self._wanted[path]) and self._keeps_something(path):
                if self._wanted[path]:
                    self._block(path)
                self._wanted[path] = self._found[path]
        for path in [path for path, entry in self._wanted.items() if entry and not alike(entry, self._found[path])]:
            for parent in parents(path):
                if has_bytes(entry := self._now(parent)) or is_left_out(entry):
                    self._plan.conflicts.add(parent)
                if not is_folder(entry):
                    self._wanted[parent] = PathEntry("folder", access=0o777)
        for path, found in self._found.items():
            if is_left_out(found) and self._wanted[path] != found:
                self._block(path)

    def finished(self) -> RestorePlan:
        changes = (Difference(path, self._found[path], self._wanted[path]) for path in sorted(self._wanted))
        self._plan.changes = [change for change in changes if not alike(change.before, change.after)]
        return self._plan

    def _take_back(self, merger: Merger, change: Difference, disputed: set[str]) -> None:
        now = self._now(change.path, change)
        merged = merger.take_back(change, now)
        is_disputed = change.kind and not disputed.isdisjoint(["", change.path, *parents(change.path)])
        if merged.conflict or (is_disputed and not alike(now, merged.entry)):
            self._plan.conflicts.add(change.path)
        self._wanted[change.path] = merged.entry

    def _now(self, path: str, change: Difference | None = None) -> PathEntry | None:
        """What is at the path at this point of the plan."""
        if path not in self._found:
            last = change.after if change else None
            entry, data = self._workspace.look(path) if self._workspace else (last, None)
            if entry and data is not None and not alike(entry, last):
                self._plan.fresh[entry.id] = data
            self._found[path] = self._wanted[path] = entry
        return self._wanted[path]

    def _keeps_something(self, folder: str) -> bool:
        assert self._workspace
        inside = (f"{folder}/{name}" for name in self._workspace.names_in(folder))
        return any(path not in self._wanted or self._wanted[path] for path in inside)

    def _block(self, path: str) -> None:
        self._plan.conflicts.add(path)
        self._plan.blocked = True
