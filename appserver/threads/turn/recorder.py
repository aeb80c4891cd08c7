"""A turn's snapshots, in the terms of its thread and its config. All of it blocks."""

import os
from typing import TYPE_CHECKING

from appserver.config.layers import Config
from appserver.rollout.fold.snapshots import EVERYTHING, TurnSnapshots, closing_record
from appserver.rollout.format.header import Header
from appserver.rollout.format.records import Record
from appserver.snapshots import upkeep
from appserver.snapshots.diffs import render
from appserver.snapshots.entries import PathEntry, alike
from appserver.snapshots.recording import Recording
from appserver.snapshots.scanner import Limits

if TYPE_CHECKING:
    from appserver.tools.patch.diff import TurnDiff

MAX_FOLDER = 2 << 30
MAX_TURN_DIFF = 4 << 20  # It is sent again after each change.


class TurnRecording(Recording):
    """The `Recording` of one turn. A sub-agent works for the thread that the user talks to."""

    def __init__(self, config: Config, header: Header, turn_id: str, cwd: str) -> None:
        self._config = config
        self._header = header
        self._cwd = cwd
        self._most_bytes = config.values.undo.max_megabytes << 20
        limits = Limits(config.values.undo.max_files, min(MAX_FOLDER, self._most_bytes))
        super().__init__(config.home, cwd, limits, header.id, turn_id, header.session_id if header.parent_id else "")

    def prepare(self) -> None:
        self.tracker.prepare(self._header.id, self._limits)
        self._tidy()

    def finish(self) -> list[str]:
        """Returns the disputed paths."""
        disputed = self.disputed()
        self.close()
        self._tidy()
        return disputed

    def end_of(self, last: TurnSnapshots | None) -> list[Record]:
        """If the last turn was cut off, it ends where this one begins."""
        if not last or not last.before or last.cwd != self._cwd:
            return []
        earlier = TurnRecording(self._config, self._header, last.turn_id, last.cwd)
        records = [] if last.after else [closing_record(last.turn_id, self.before, earlier.disputed_in(last))]
        earlier.close()  # A kill leaves its mailbox behind.
        return records

    def disputed_in(self, turn: TurnSnapshots) -> list[str]:
        """For a turn that has no end. A fork cannot know who has been at work since its source's turn."""
        return self.disputed() if turn.owner == self._header.id else [EVERYTHING]

    def diff(self, project: str, patches: "TurnDiff | None") -> str:
        """Paths start at the project's root. Raises SnapshotError.

        A file that only patches changed is shown by their diff, which knows of moves. So is one that no snapshot has.
        """
        changes = {f"{self.folder}/{change.path}": change for change in self.changes() if change.kind}
        changed_again = set()
        for path, *states in patches.edits() if patches else ():
            before, after = (state and PathEntry.of(state) for state in states)
            if (change := changes.get(path)) and alike(change.before, before) and alike(change.after, after):
                del changes[path]
            elif self.tracker.covers(path):
                changed_again.add(path)
        text = patches.text(without=changed_again) if patches else ""
        if changes:
            with self.tracker.repository.opened() as git:
                prefix = prefix_of(self.folder, project)
                text += render(git, list(changes.values()), {}, prefix, MAX_TURN_DIFF, binary=False).text
        return text

    def _tidy(self) -> None:
        upkeep.tidy_if_due(self._config.home, self.tracker, self._most_bytes, self._config.values.undo.max_days)


def prefix_of(folder: str, root: str) -> str:
    """What goes before a path of the folder in a diff. A diff has no `..`, so outside the root it is the whole path."""
    return (os.path.realpath(folder) + "/").removeprefix(os.path.realpath(root) + "/").lstrip("/")
