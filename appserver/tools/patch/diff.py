"""Changes as clients are shown them: in a `fileChange` item, and as a turn's net diff."""

import difflib
import itertools
import os

from appserver.protocol.items import MOVED, FileUpdateChange
from appserver.tools.patch.changes import Change, State
from appserver.tools.patch.matching import split_lines


def to_wire(change: Change) -> FileUpdateChange:
    before, after = change.edits[0].before, change.edits[-1].after
    if change.section.kind != "update":
        shown = after or before
        return {"path": change.path, "kind": {"type": change.section.kind}, "diff": shown.text if shown else ""}
    diff = _hunks(before, after, context=1) + (MOVED + change.moved_to if change.moved_to else "")
    return {"path": change.path, "kind": {"type": "update", "move_path": change.moved_to}, "diff": diff}


class TurnDiff:
    """What a turn's patches add up to, in the form that `git apply` takes."""

    def __init__(self, root: str) -> None:
        self._root = os.path.realpath(root)
        self._originals: dict[str, State | None] = {}
        self._diffs: dict[str, str] = {}

    def add(self, changes: list[Change]) -> str:
        for path, before, after in (edit for change in changes for edit in change.edits):
            self._diffs[path] = self._describe(path, self._originals.setdefault(path, before), after)
        return "".join(diff for _, diff in sorted(self._diffs.items()))

    def _describe(self, path: str, before: State | None, after: State | None) -> str:
        if (before and before.data) == (after and after.data):
            return ""
        name = path.removeprefix(self._root + "/").lstrip("/")
        lines = [f"diff --git a/{name} b/{name}\n"]
        if not (before and after) and (state := before or after):
            executable = (state.mode or 0) & 0o100
            lines.append(f"{'new' if after else 'deleted'} file mode {'100755' if executable else '100644'}\n")
        if hunks := _hunks(before, after, context=3):
            old, new = f"a/{name}" if before else os.devnull, f"b/{name}" if after else os.devnull
            lines.append(f"--- {old}\n+++ {new}\n{hunks}")
        return "".join(lines)


def _hunks(before: State | None, after: State | None, context: int) -> str:
    old, new = (split_lines(state.text) if state else [] for state in (before, after))
    lines = itertools.islice(difflib.unified_diff(old, new, n=context), 2, None)
    return "".join(line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines)
