"""Changes as clients are shown them: in a `fileChange` item, and as a turn's net diff."""

import difflib
import hashlib
import os
import re
import stat
from functools import cache

from appserver.protocol.items import MOVED, FileUpdateChange
from appserver.tools.patch.changes import Change, State
from appserver.tools.patch.matching import split_lines


def to_wire(change: Change) -> FileUpdateChange:
    before = change.edits[0].before
    after = change.edits[-1].after
    if change.section.kind != "update":
        shown = after or before
        return {"path": change.path, "kind": {"type": change.section.kind}, "diff": shown.text if shown else ""}
    diff = _hunks(before, after, context=1) + (MOVED + change.moved_to if change.moved_to else "")
    return {"path": change.path, "kind": {"type": "update", "move_path": change.moved_to}, "diff": diff}


class TurnDiff:
    """What a turn's patches add up to, in the form that `git apply` takes."""

    def __init__(self, root: str) -> None:
        self._root = os.path.realpath(root)
        self._first: dict[str, State | None] = {}
        self._last: dict[str, State | None] = {}
        self._moves: dict[str, str] = {}  # Where a moved file is now, and where it began.
        self._entry = cache(_entry)

    def add(self, changes: list[Change]) -> str:
        for change in changes:
            for path, before, after in change.edits:
                name = self._name(path)
                self._first.setdefault(name, before)
                self._last[name] = after
            if change.moved_to:
                source, destination = (self._name(edit.real_path) for edit in change.edits)
                self._moves[destination] = self._moves.pop(source, source)
        renamed = {old: new for new, old in self._moves.items() if self._is_rename(old, new)}
        pairs = [(old, renamed.get(old, old)) for old in sorted(self._first.keys() - renamed.values())]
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
    a, b = _quoted(f"a/{old}"), _quoted(f"b/{new}")
    lines = [f"diff --git {a} {b}\n"]
    if old != new:
        lines.append(f"rename from {_quoted(old)}\nrename to {_quoted(new)}\n")
    elif not (before and after) and (state := before or after):
        lines.append(f"{'new' if after else 'deleted'} file mode {_mode(state)}\n")
    if blobs[0] != blobs[1]:
        a = a if before else os.devnull
        b = b if after else os.devnull
        lines.append(f"index {blobs[0]}..{blobs[1]}\n")
        if before and before.text.encode() != before.data:
            lines.append(f"Binary files {a} and {b} differ\n")
        elif hunks := _hunks(before, after, context=3):
            lines.append(f"--- {a}\n+++ {b}\n{hunks}")
    return "".join(lines)


def _mode(state: State) -> str:
    mode = state.mode or 0
    return "120000" if stat.S_ISLNK(mode) else "100755" if mode & stat.S_IXUSR else "100644"


def _blob(state: State | None) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(state.data), state.data)).hexdigest() if state else "0" * 40


def _quoted(name: str) -> str:
    escaped = re.sub(r'["\\\x00-\x1f]', lambda match: f"\\{ord(match[0]):03o}", name)
    return name if escaped == name else f'"{escaped}"'


def _hunks(before: State | None, after: State | None, context: int) -> str:
    old, new = (split_lines(state.text) if state else [] for state in (before, after))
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
    """Compares only what lies between the common ends: on a long file that repeats itself, difflib is quadratic."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        self._head = head = _common(old, new)
        self._tail = tail = _common(old[head:][::-1], new[head:][::-1])
        self._sizes = len(old), len(new)
        super().__init__(None, old[head : len(old) - tail], new[head : len(new) - tail])

    def get_matching_blocks(self) -> list[difflib.Match]:
        head = self._head
        tail = self._tail
        (old, new) = self._sizes
        middle = [(a + head, b + head, size) for a, b, size in super().get_matching_blocks()[:-1]]
        return [
            difflib.Match(*block) for block in [(0, 0, head), *middle, (old - tail, new - tail, tail), (old, new, 0)]
        ]


def _common(old: list[str], new: list[str]) -> int:
    return next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
