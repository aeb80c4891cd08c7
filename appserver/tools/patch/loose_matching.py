"""Fitting a model's lines to a file that it did not copy exactly. It does no I/O.

Lines that the model kept stay as the file has them. Its new lines take the file's line ends, and whatever it got wrong
in the old lines, such as their indentation or their quotes, is put right in the new ones too. If that could be done in
two ways, the edit is refused.
"""

import re
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from itertools import pairwise

from appserver.tools.call import ToolError
from appserver.tools.patch.alignment import Run, common_start
from appserver.tools.patch.encoding import bare, ending_of, numbered, shown, split_lines, usual_ending

_ASCII = {
    **dict.fromkeys((*range(0x2010, 0x2016), 0x2212), "-"),
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys((0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000), " "),
}
_TOKEN = re.compile(r"\w+(?:['\u2018-\u201b]\w+)*|[\udc80-\udcff\ufffd]+|.", re.DOTALL)
_INDENT = re.compile(r"\s+")
_TAB_LED = re.compile(r"^\t+\S", re.MULTILINE)
_SPACE_LED = re.compile(r"^  +\S", re.MULTILINE)
_SHOWN_LINES = 30
_SHOWN_WIDTH = 300


def plain(line: str) -> str:
    return shown(line).translate(_ASCII).strip()


# Ever more forgiving ways to compare lines. Each is tried on the whole file before the next.
PASSES: tuple[Callable[[str], str], ...] = (str, str.rstrip, str.strip, plain)


class Unclear(Exception):
    """It names what the model got wrong, and what cannot be put right."""


class File:
    """The lines of the file that is being edited."""

    def __init__(self, text: str, path: str) -> None:
        self.path = path
        self.text = text
        self.lines = split_lines(text)
        self.ending = usual_ending(text)
        self.has_ends = "\n" in text  # If not, the model's are as good as any.

    @cached_property
    def bare_lines(self) -> list[str]:
        return list(map(bare, self.lines))

    def fitted(self, start: int, old: list[str], new: list[str], kept: list[Run]) -> list[str]:
        """What takes the place of the lines from `start`, which the model gave as `old`. Each has an ending."""
        real = self.bare_lines[start : start + len(old)]
        endings = [ending_of(line) or self.ending for line in self.lines[start : start + len(old)]]
        result: list[str] = []
        x = y = 0
        for run in (*kept, Run(len(old), len(new), 0)):
            if added := new[y : run.new]:
                try:
                    added = _with_marks(real[x : run.old], old[x : run.old], added)
                    added = self._indented(real, old, slice(x, run.old), added)
                except Unclear as wrong:
                    raise ToolError(
                        f"Nothing was changed: your lines differ from those of {self.path} in their {wrong}, so it is "
                        f"not clear what the new ones should be. Copy these exactly:\n{self.listing(start, len(old))}"
                    ) from None
                own = endings[x : run.old] if len(added) == run.old - x else [self.ending] * len(added)
                result += map(str.__add__, added, own)
            x, y = run.old + run.size, run.new + run.size
            result += map(str.__add__, real[run.old : x], endings[run.old : x])
        return result

    def check_tabs(self, given: str, after: str) -> None:
        """Refuse spaces in a file of tabs, from a model whose `given` text shows that it has not noticed them."""
        if "\t" not in self.text or not _SPACE_LED.search(after) or _TAB_LED.search(given):
            return
        if _TAB_LED.search(self.text) and not _SPACE_LED.search(self.text) and after.split() != self.text.split():
            raise ToolError(
                f"Nothing was changed: {self.path} is indented with tabs, and your new lines with spaces. Use tabs. "
                "If you do mean spaces, include a line that starts with a tab, or change only the indentation first."
            )

    def listing(self, start: int, count: int) -> str:
        return "\n".join(numbered(self.lines[start : start + min(count, _SHOWN_LINES)], start + 1, _SHOWN_WIDTH))

    def nearest(self, wanted: list[str]) -> str:
        """A passage on the lines that are most like these, if any are."""
        from difflib import SequenceMatcher
        from heapq import nlargest
        from itertools import accumulate

        # Pieces of words pick a few places in linear time, and only those are compared letter by letter.
        pieces = re.compile(r"\w{1,4}").findall
        target = "\n".join(map(plain, wanted))[:1000]
        known = set(pieces(target))
        found = (set(pieces(line[:1000])) for line in self.lines)
        sums = list(accumulate((len(each & known) ** 2 / (len(each) or 1) for each in found), initial=0))
        size = min(len(wanted), len(self.lines))

        def likeness(start: int) -> float:
            passage = "\n".join(map(plain, self.lines[start : start + size]))[:1000]
            return SequenceMatcher(None, passage, target, autojunk=False).ratio()

        starts = nlargest(8, range(len(sums) - size), key=lambda start: sums[start + size] - sums[start])
        best = max(starts, key=likeness)
        if not size or likeness(best) < 0.4:
            return ""
        first = max(0, best - 1)
        return f"\nThe nearest lines are:\n{self.listing(first, best + size + 1 - first)}"

    def _indented(self, real: list[str], old: list[str], removed: slice, added: list[str]) -> list[str]:
        """`added` takes the place of `old[removed]`."""
        local = _levels(real[removed], old[removed])
        levels = _levels(real, old)
        wanted = [indent_of(line) for line in added if line.strip()]
        wrong = {given for given, actual in levels if given != actual}
        if not (wanted and wrong):
            return added
        if local and all(given == actual for given, actual in local):
            right = {given for given, _ in local}
            if right.issuperset(wanted) or (any(right) and wrong.isdisjoint(wanted)):
                return added  # The lines that it replaces were copied with care, whatever those around them were.
        if not any(map(indent_of, old + added)) and {" ", "\t"} <= {actual[:1] for _, actual in levels}:
            return added  # Neither side has an indentation to go by, and the reference writes such lines as they are.
        if wanted == [given for given, _ in local]:
            indents = [actual for _, actual in local]
        else:
            indents = self._translated(levels, wanted)
        each = iter(indents)
        return [next(each) + line.lstrip() if line.strip() else "" for line in added]

    def _translated(self, levels: list[tuple[str, str]], wanted: list[str]) -> list[str]:
        """The file's indentation for each of the model's, going by how its old lines differed from the file's."""
        known = dict(levels)
        if not len(set(levels)) == len(known) == len(set(known.values())):
            raise Unclear("indentation")
        if set(wanted) <= set(known):
            return [known[indent] for indent in wanted]
        ours, theirs, new = (set("".join(indents)) for indents in (known.values(), known, wanted))
        if ours == new and theirs and not theirs & new:
            return wanted  # Only the old lines had the wrong character.
        ours = ours or set(self._step)
        shallowest = min(wanted, key=len)
        # New lines at the file's own depth may be right already, or may be meant one level deeper.
        if len(ours) > 1 or len(theirs | new) > 1 or (shallowest not in known and shallowest in known.values()):
            raise Unclear("indentation")
        (given, actual), *deeper = sorted((len(given), len(actual)) for given, actual in known.items())
        scales = {Fraction(b - actual, a - given) for a, b in deeper}
        scale = scales.pop() if scales else self._scale(given, actual, wanted, same=ours == theirs | new)
        widths = [actual + scale * (len(indent) - given) for indent in wanted]
        if scales or scale <= 0 or any(width < 0 or width.denominator > 1 for width in widths):
            raise Unclear("indentation")
        return [min(ours) * int(width) for width in widths]

    def _scale(self, given: int, actual: int, wanted: list[str], same: bool) -> Fraction:
        """How many of the file's characters one of the model's stands for, where its old lines had only one depth."""
        step = min(b - a for a, b in pairwise(sorted({given, *map(len, wanted)})))
        scale = Fraction(len(self._step), step)
        return Fraction(1) if same and not (given and given * scale == actual) else scale

    @cached_property
    def _step(self) -> str:
        """One level of the file's indentation."""
        indents = (indent_of(line) for line in self.lines if line.strip())
        steps = Counter(b.removeprefix(a) for a, b in pairwise(indents) if b != a and b.startswith(a))
        return steps.most_common(1)[0][0] if steps else "\t" if self.text.startswith("\t") else "    "


def indent_of(line: str) -> str:
    found = _INDENT.match(line)
    return found[0] if found else ""


def _levels(real: list[str], old: list[str]) -> list[tuple[str, str]]:
    """Each line's indentation as the model gave it, and as it is."""
    pairs = zip(old, real, strict=True)
    return [(indent_of(given), indent_of(actual)) for given, actual in pairs if given.strip()]


def _with_marks(real: list[str], old: list[str], added: list[str]) -> list[str]:
    """Give the new lines the quotes, dashes and unreadable letters that the model got wrong in the old ones."""
    real, old = [line.strip() for line in real], [line.strip() for line in old]
    if real == old:
        return added
    bodies = [line.lstrip() for line in added]
    if len(old) == len(added):
        bodies = list(map(_marked, real, old, bodies))
    else:
        bodies = _marked("\n".join(real), "\n".join(old), "\n".join(bodies)).split("\n")
    return [indent_of(line) + body for line, body in zip(added, bodies, strict=True)]


def _marked(real: str, old: str, new: str) -> str:
    """The start and the end that the model left alone are the file's. Between them, a mark cannot be placed."""
    if real == old:
        return new
    actual, given, wanted = map(_TOKEN.findall, (real, old, new))
    if len(actual) != len(given):
        raise Unclear("quotes, dashes or spaces")
    head = common_start(given, wanted)
    tail = common_start(given[head:][::-1], wanted[head:][::-1])
    middle = slice(head, len(given) - tail)
    between = "".join(wanted[head : len(wanted) - tail])
    for meant, written in zip(actual[middle], given[middle], strict=True):
        if any(letter in between for letter in set(written) - set(meant)):
            raise Unclear("quotes, dashes or spaces" if "\ufffd" not in written else "letters that are not UTF-8")
    return "".join([*actual[:head], between, *actual[middle.stop :]])
