"""Which lines two versions of a file share, in time proportional to their length. It does no I/O.

Lines that occur once in each version are paired first, as in a patience diff. The stretches between them get Myers's
search for the shortest edit, on a budget. Past the budget a stretch counts as replaced whole, which makes a longer
diff that is still right. difflib has no such bound, and takes minutes on a long file that repeats itself.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

_STEPS_PER_LINE = 4
_SPARE_STEPS = 200_000


class Run(NamedTuple):
    """Lines that are the same in both versions: where they start in each, and how many they are."""

    old: int
    new: int
    size: int


def shared_runs(old: list[str], new: list[str]) -> list[Run]:
    """In order. No run is empty, and none continues the one before."""
    runs: list[Run] = []
    for run in _Search(old, new).runs():
        if runs and runs[-1].old + runs[-1].size == run.old and runs[-1].new + runs[-1].size == run.new:
            runs[-1] = Run(runs[-1].old, runs[-1].new, runs[-1].size + run.size)
        elif run.size:
            runs.append(run)
    return runs


class _Search:
    """One comparison, with the steps that it has left."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        self._old = old
        self._new = new
        self._steps = _SPARE_STEPS + _STEPS_PER_LINE * (len(old) + len(new))

    def runs(self) -> Iterator[Run]:
        head, old, new, tail = _without_common_ends(self._old, self._new)
        yield Run(0, 0, head)
        x = y = 0
        for anchor_x, anchor_y in [*_anchors(old, new), (len(old), len(new))]:
            if x < anchor_x and y < anchor_y:
                for run in self._between(old[x:anchor_x], new[y:anchor_y]):
                    yield Run(head + x + run.old, head + y + run.new, run.size)
            yield Run(head + anchor_x, head + anchor_y, 1 if anchor_x < len(old) else tail)
            x, y = anchor_x + 1, anchor_y + 1

    def _between(self, old: list[str], new: list[str]) -> Iterator[Run]:
        head, old, new, tail = _without_common_ends(old, new)
        yield Run(0, 0, head)
        if not set(old).isdisjoint(new):
            for run in self._shortest_edit(old, new):
                yield Run(head + run.old, head + run.new, run.size)
        yield Run(head + len(old), head + len(new), tail)

    def _shortest_edit(self, old: list[str], new: list[str]) -> list[Run]:
        """`rows[d][n]` is how far into `old` one gets with `d` edits, of which `n` are deletions."""
        rows: list[list[int]] = []
        while self._steps > 0:
            edits = len(rows)
            row = []
            for deletions in range(edits + 1):
                x = start = _last_edit(rows[-1], deletions)[1] if rows else 0
                y = x + edits - 2 * deletions
                while x < len(old) and y < len(new) and old[x] == new[y]:
                    x, y = x + 1, y + 1
                self._steps -= 1 + x - start
                if x >= len(old) and y >= len(new):
                    return _retraced(rows, deletions, x)
                row.append(x)
            rows.append(row)
        return []


def _last_edit(row: list[int], deletions: int) -> tuple[int, int]:
    """The better way to go on from a row: the deletions made before this edit, and the place in `old` after it."""
    if deletions == 0 or (deletions < len(row) and row[deletions] > row[deletions - 1]):
        return deletions, row[deletions]
    return deletions - 1, row[deletions - 1] + 1


def _retraced(rows: list[list[int]], deletions: int, end: int) -> list[Run]:
    runs = []
    for edits in range(len(rows), 0, -1):
        earlier, start = _last_edit(rows[edits - 1], deletions)
        runs.append(Run(start, start + edits - 2 * deletions, end - start))
        deletions, end = earlier, rows[edits - 1][earlier]
    return [Run(0, 0, end), *reversed(runs)]


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The most pairs of unique lines that stand in the same order in both versions."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: y for y, line in enumerate(new) if in_new[line] == 1 and in_old[line] == 1}
    pairs = [(x, places[line]) for x, line in enumerate(old) if line in places]
    ends: list[int] = []  # For each length of chain, the lowest place in `new` at which one ends.
    lengths = []
    for _, y in pairs:
        length = bisect_left(ends, y)
        ends[length : length + 1] = [y]
        lengths.append(length)
    chain: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(chain) - 1:
            chain.append(pair)
    return chain[::-1]


def _without_common_ends(old: list[str], new: list[str]) -> tuple[int, list[str], list[str], int]:
    head = common_start(old, new)
    tail = common_start(old[head:][::-1], new[head:][::-1])
    return head, old[head : len(old) - tail], new[head : len(new) - tail], tail


def common_start(old: list[str], new: list[str]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))
