"""Taking back changes in one folder: plan, keep what is about to be replaced, and write."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from appserver.snapshots.diffs import DiffText, render
from appserver.snapshots.entries import has_bytes
from appserver.snapshots.git import SnapshotError
from appserver.snapshots.objects import compare, missing, reading, write_sides
from appserver.snapshots.other_writers import WorkMailbox
from appserver.snapshots.plans import RestorePlan, Stretch, net_changes, plan_restore
from appserver.snapshots.repository import Repository
from appserver.snapshots.workspace import Workspace


class Restoration:
    """Making one plans it, and changes nothing. Every step raises SnapshotError."""

    def __init__(self, home: Path, cwd: str, stretches: Sequence[Stretch]) -> None:
        self.cwd = cwd
        self._home = home
        self._repository = Repository.of(home, os.path.realpath(cwd))
        self._workspace = Workspace(self._repository.folder)
        with self._repository.opened() as git:
            self.plan = plan_restore(git, self._workspace, stretches)
            needed = {change.after.id for change in self.plan.changes if change.after and has_bytes(change.after)}
            if missing(git, needed - self.plan.fresh.keys()):
                raise SnapshotError("a snapshot is damaged")

    def keep(self, owner: str, name: str) -> Stretch:
        """Store both sides of the plan durably. Taking back the stretch that this returns is a redo."""
        with self._repository.opened() as git:
            before, after = write_sides(git, self.plan.changes, self.plan.fresh)
            self._repository.pin(owner, f"{name}-before", before, durably=True)
            self._repository.pin(owner, f"{name}-after", after, durably=True)
        return Stretch(before, after)

    def apply(self, owner: str, name: str, backwards: bool = False) -> None:
        changes = [change.reversed() if backwards else change for change in self.plan.changes]
        with self._repository.opened() as git, reading(git, self.plan.fresh) as read:
            with contextlib.suppress(OSError):
                mailbox = WorkMailbox(self._home, name, self._repository.folder, owner, owner)
                mailbox.tell(change.path for change in changes)
            self._workspace.apply(changes, read, _draft(name))


def remove_drafts(home: Path, cwd: str, stretch: Stretch, name: str) -> None:
    """Clear up after a restore or redo of that name that was cut off."""
    repository = Repository.of(home, os.path.realpath(cwd))
    with repository.opened() as git:
        Workspace(repository.folder).remove_drafts(compare(git, stretch.before, stretch.after), _draft(name))


def net_diff(
    home: Path, cwd: str, stretches: Sequence[Stretch], prefix: str, limit: int
) -> tuple[RestorePlan, DiffText]:
    with Repository.of(home, os.path.realpath(cwd)).opened() as git:
        plan = net_changes(git, stretches)
        return plan, render(git, plan.changes, plan.fresh, prefix, limit, binary=True)


def _draft(name: str) -> str:
    return f".appserver-{name.encode().hex()[-12:]}.tmp"
