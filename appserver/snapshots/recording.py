"""One stretch of work in a folder, from the snapshot before it to the snapshot after it."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from appserver.snapshots.entries import Difference
from appserver.snapshots.git import SnapshotError
from appserver.snapshots.objects import compare
from appserver.snapshots.other_writers import WorkMailbox
from appserver.snapshots.scanner import Limits
from appserver.snapshots.tracker import tracker_of
from appserver.support.disk import legible

_MOST_DISPUTED = 1000  # With more paths than this, the whole folder is disputed.


class Recording:
    """Its snapshots raise SnapshotError. They take turns, since a caller may have stopped waiting for one."""

    def __init__(self, home: Path, cwd: str, limits: Limits, owner: str, name: str, principal: str = "") -> None:
        """`name` tells it from the owner's other stretches. `principal` is whom the owner works for."""
        self.folder = os.path.realpath(cwd)
        self.tracker = tracker_of(home, self.folder)
        self.before: str | None = None
        self.latest: str | None = None
        self._mailbox = WorkMailbox(home, f"{owner}-{name}", self.folder, owner, principal or owner)
        self._limits = limits
        self._owner = owner
        self._name = name
        self._lock = threading.Lock()

    def resume(self) -> None:
        """Files are about to be changed. The first call takes the snapshot `before`."""
        with self._alone():
            if not self.before:
                self._mailbox.open()
                self.before = self.latest = self.take("before")
            elif not self._mailbox.is_busy and self._mailbox.has_company:
                self.latest = self.take("after")  # So that what the others have done is not told as ours.
            self._mailbox.set_busy(True)

    def note(self, busy: bool) -> None:
        """Take a snapshot of how far it has come. `busy` is whether it may go on changing files."""
        with self._alone():
            earlier, was_busy = self.latest, self._mailbox.is_busy
            now = self.take("after")
            if earlier and earlier != now and was_busy and self._mailbox.has_company:
                self._mailbox.tell(change.path for change in self._changes(earlier, now))
            self.latest = now
            if not busy:
                self._mailbox.set_busy(False)

    def pause(self, busy: bool) -> None:
        """Some tools have ended. It takes a snapshot only if there are others to tell of what those changed."""
        if self._mailbox.has_company:
            self.note(busy)
        elif not busy:
            with self._alone():
                self._mailbox.set_busy(False)

    def disputed(self) -> list[str]:
        """The paths that others have changed meanwhile, or may have. "" is the whole folder."""
        try:
            paths = sorted(self._mailbox.disputed())
        except OSError:
            return [""]
        storable = len(paths) <= _MOST_DISPUTED and all(legible(path) == path for path in paths)
        return paths if storable else [""]

    def changes(self) -> list[Difference]:
        """From `before` to the latest snapshot."""
        return self._changes(self.before, self.latest) if self.before and self.latest else []

    def close(self) -> None:
        """It is quick, and waits for no other method."""
        self._mailbox.remove()

    def take(self, moment: str) -> str:
        """A snapshot, which replaces any earlier one of that moment of this stretch."""
        return self.tracker.take(self._owner, f"{self._name}-{moment}", self._limits)

    def _changes(self, before: str, after: str) -> list[Difference]:
        with self.tracker.repository.opened() as git:
            return compare(git, before, after)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except OSError as error:
            raise SnapshotError(str(error)) from None
