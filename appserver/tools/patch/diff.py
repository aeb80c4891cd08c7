"""Changes as clients are shown them: in a `fileChange` item, and as a turn's net diff."""

import difflib
import hashlib
import os
import stat
from collections.abc import Container
from functools import cache

from appserver.environment.environment import Edit, State
from appserver.protocol.items import MOVED, FileUpdateChange
from appserver.support.git_folders import git_quoted
from appserver.support.text import legible
from appserver.tools.patch.alignment import shared_runs
from appserver.tools.patch.changes import Change
from appserver.tools.patch.encoding import shown, split_lines


def to_wire(change: Change) -> FileUpdateChange:
    """A binary file is shown with no content."""
    before, after = (text and shown(text) for text in change.texts)
    path = legible(change.path)
    if change.kind != "update":
        return {"path": path, "kind": {"type": change.kind}, "diff": (after if change.kind == "add" else before) or ""}
    moved_to = change.moved_to and legible(change.moved_to)
    diff = (_hunks(before, after, context=1) or "") + (MOVED + moved_to if moved_to else "")
    return {"path": path, "kind": {"type": "update", "move_path": moved_to}, "diff": diff}


class TurnDiff:
    """What a turn's patches add up to, in the form that `git apply` takes."""

    def __init__(self, real_root: str) -> None:
        self._root = real_root
        self._paths: dict[str, str] = {}  # The real path for each name in the diff.
        self._first: dict[str, State | None] = {}
        self._last: dict[str, State | None] = {}
        self._moves: dict[str, str] = {}  # Where a moved file is now, and where it began.
        self._entry = cache(_entry)

    def add(self, changes: list[Change]) -> None:
        for change in changes:
            for path, before, after in change.edits:
                name = self._name(path)
                self._first.setdefault(name, before)
                self._last[name] = after
                self._paths[name] = path
            if change.moved_to:
                source, destination = (self._name(edit.real_path) for edit in change.edits)
                self._moves[destination] = self._moves.pop(source, source)

    def edits(self) -> list[Edit]:
        """For each file, from before its first patch to after its last."""
        return [Edit(path, self._first[name], self._last[name]) for name, path in list(self._paths.items())]

    def text(self, without: Container[str] = ()) -> str:
        """`without` holds the real paths of files to leave out."""
        wanted = {name for name, path in list(self._paths.items()) if path not in without}
        moves = {new: old for new, old in self._moves.items() if {old, new} <= wanted}
        renamed = {old: new for new, old in moves.items() if self._is_rename(old, new)}
        pairs = [(old, renamed.get(old, old)) for old in sorted(wanted.difference(renamed.values()))]
        return "".join(self._entry(old, new, self._first[old], self._last[new]) for old, new in pairs)

    def _name(self, path: str) -> str:
        return path.removeprefix(self._root + "/").lstrip("/")

    def _is_rename(self, old: str, new: str) -> bool:
        before = self._first[old]
        after = self._last[new]
        return bool(before and after and _mode(before) == _mode(after) and not (self._first[new] or self._last[old]))


def _entry(old: str, new: str, before: State | None, after: State | None) -> str:
    if before and after and _mode(before) != _mode(after):
        return _entry(old, old, before, None) + _entry(new, new, None, after)
    blobs = _blob(before), _blob(after)
    if old == new and blobs[0] == blobs[1]:
        return ""
    a, b = git_quoted(f"a/{old}"), git_quoted(f"b/{new}")
    lines = [f"diff --git {a} {b}\n"]
    if old != new:
        lines.append(f"rename from {git_quoted(old)}\nrename to {git_quoted(new)}\n")
    elif not (before and after) and (state := before or after):
        lines.append(f"{'new' if after else 'deleted'} file mode {_mode(state)}\n")
    if blobs[0] != blobs[1]:
        a = a if before else os.devnull
        b = b if after else os.devnull
        lines.append(f"index {blobs[0]}..{blobs[1]}\n")
        if (hunks := _hunks(before.text if before else "", after.text if after else "", context=3)) is None:
            lines.append(f"Binary files {a} and {b} differ\n")
        elif hunks:
            lines.append(f"--- {a}\n+++ {b}\n{hunks}")
    return "".join(lines)


def _mode(state: State) -> str:
    mode = state.mode or 0
    return "120000" if stat.S_ISLNK(mode) else "100755" if mode & stat.S_IXUSR else "100644"


def _blob(state: State | None) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(state.data), state.data)).hexdigest() if state else "0" * 40


def _hunks(old_text: str | None, new_text: str | None, context: int) -> str | None:
    """None if either side is binary."""
    if old_text is None or new_text is None:
        return None
    old, new = split_lines(old_text), split_lines(new_text)
    lines = []
    for group in _Matcher(old, new).get_grouped_opcodes(context):
        lines.append(f"@@ -{_span(group[0][1], group[-1][2])} +{_span(group[0][3], group[-1][4])} @@\n")
        for tag, a, b, c, d in group:
            lines += [(" " if tag == "equal" else "-") + line for line in old[a:b]]
            lines += ["+" + line for line in new[c:d] if tag != "equal"]
    return "".join(line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines)


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


class _Matcher(difflib.SequenceMatcher[str]):
    """difflib's grouping of changes into hunks, over an alignment that is not difflib's own."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, [], [])
        self._runs = [*shared_runs(old, new), (len(old), len(new), 0)]

    def get_matching_blocks(self) -> list[difflib.Match]:
        return [difflib.Match(*run) for run in self._runs]
