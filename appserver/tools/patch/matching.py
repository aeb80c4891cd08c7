"""Applying a patch's chunks to a file's text. It does no I/O."""

import bisect
import re
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate

from appserver.tools.call import ToolError
from appserver.tools.patch.syntax import Chunk, Line

BOM = "\ufeff"
_ASCII = {
    **dict.fromkeys((*range(0x2010, 0x2016), 0x2212), "-"),
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys((0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000), " "),
}
# Ever more forgiving ways to compare lines. Each is tried on the whole file before the next.
PASSES: tuple[Callable[[str], str], ...] = (str, str.rstrip, str.strip, lambda line: line.translate(_ASCII).strip())


def split_lines(text: str) -> list[str]:
    """With their endings. Only LF ends a line."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def patched(text: str, chunks: list[Chunk], path: str) -> str:
    """Lines that stay keep their own text and ending, and new ones end as the file's first does."""
    file = _File(text.removeprefix(BOM))
    result: list[str] = []
    appended: list[str] = []
    position = 0  # What lies before it is in `result`.
    for chunk in chunks:
        lines, start = _place(file, chunk, position, path)
        result += file.lines[position:start]
        position = start
        if not _old(lines):
            below_anchor = chunk.anchor is not None and not chunk.at_end
            (result if below_anchor else appended).extend(line + file.ending for _, line in lines)
            continue
        for mark, line in lines:
            if mark == "+":
                result.append(line + file.ending)
                continue
            if mark == " ":
                result.append(file.lines[position])
            position += 1
    return "".join([BOM if text.startswith(BOM) else "", *result, *file.lines[position:], *appended])


def _place(file: "_File", chunk: Chunk, start: int, path: str) -> tuple[list[Line], int]:
    """The chunk's lines as they fit the file, and where they begin."""
    starts = [start]
    if chunk.anchor is not None:
        if (anchor := file.find([chunk.anchor], start)) is None:
            advice = "Text after `@@` must be one whole line of the file, below the chunk before"
            raise ToolError(f"Nothing was changed. {advice}. This was not found in {path}:\n{chunk.anchor}")
        # Models often repeat that line as the first that stays.
        starts = [anchor + 1, anchor] if chunk.lines[0][0] == " " else [anchor + 1]
    if not _old(chunk.lines):
        return chunk.lines, starts[0]
    for first in starts:
        for lines in (chunk.lines, _without_last_blank(chunk.lines)):
            if (found := file.find(_old(lines), first, chunk.at_end)) is not None:
                return lines, found
    advice = "read it again"
    if not chunk.at_end and file.find(_old(chunk.lines), 0) is not None:
        advice = "they are there, but chunks must be in file order, below their `@@` line, and must not overlap"
    listing = "\n".join(_old(chunk.lines))
    raise ToolError(f"Nothing was changed. These lines were not found in {path}; {advice}:\n{listing}")


def _old(lines: list[Line]) -> list[str]:
    return [line for mark, line in lines if mark != "+"]


def _without_last_blank(lines: list[Line]) -> list[Line]:
    """A last old line that is empty is often only spacing, or the file's final newline taken for a line."""
    old = [index for index, (mark, _) in enumerate(lines) if mark != "+"]
    mark, text = lines[old[-1]]
    if text or len(old) == 1:
        return lines
    added = lines[old[-1] + 1 :]
    if mark == " ":
        added = [("+", ""), *added]
    return lines[: old[-1]] + (added[:-1] if added[-1:] == [("+", "")] else added)


class _File:
    """The lines of the file that is being patched, and the search among them."""

    def __init__(self, text: str) -> None:
        self.lines = split_lines(text)
        self.ending = "\r\n" if self.lines and self.lines[0].endswith("\r\n") else "\n"
        if self.lines and not self.lines[-1].endswith("\n"):
            self.lines[-1] += self.ending
        self._views: dict[Callable[[str], str], tuple[str, list[int]]] = {}

    @cached_property
    def _bare(self) -> list[str]:
        return [line.removesuffix("\n").removesuffix("\r") for line in self.lines]

    def find(self, wanted: list[str], start: int, at_end: bool = False) -> int | None:
        """It searches text, not lists of lines, which takes linear time however much the file repeats itself."""
        first = max(start, len(self.lines) - len(wanted)) if at_end else start
        for view in PASSES:
            text, offsets = self._seen_through(view)
            pattern = _framed([view(line.removeprefix(BOM)) for line in wanted])
            if (found := text.find(pattern, offsets[first])) >= 0:
                return bisect.bisect_left(offsets, found)
        return None

    def _seen_through(self, view: Callable[[str], str]) -> tuple[str, list[int]]:
        """The text, and the place in it of the line break before each line and of the last one."""
        if view not in self._views:
            lines = list(map(view, self._bare))
            self._views[view] = _framed(lines), list(accumulate((len(line) + 1 for line in lines), initial=0))
        return self._views[view]


def _framed(lines: list[str]) -> str:
    return "\n".join(["", *lines, ""])
