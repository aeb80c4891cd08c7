"""Finding lines in a file, and applying a patch's chunks to its text. It does no I/O."""

import bisect
from collections.abc import Callable, Iterator
from itertools import accumulate, islice

from appserver.tools.call import ToolError
from appserver.tools.patch.alignment import Run
from appserver.tools.patch.encoding import BOM
from appserver.tools.patch.loose_matching import PASSES, File
from appserver.tools.patch.syntax import Chunk, Line

_LISTED = 20


class Search:
    """It searches text, not lists of lines, which takes linear time however much the file repeats itself."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._views: dict[Callable[[str], str], tuple[str, list[int]]] = {}

    def places(
        self, view: Callable[[str], str], wanted: list[str], start: int = 0, apart: bool = False
    ) -> Iterator[int]:
        """Each line from `start` at which the wanted ones begin, when both are seen through the view.

        With `apart`, no match overlaps the one before.
        """
        if view not in self._views:
            lines = list(map(view, self.file.bare_lines))
            self._views[view] = _framed(lines), list(accumulate((len(line) + 1 for line in lines), initial=0))
        text, offsets = self._views[view]  # An offset is that of the line break before a line.
        pattern = _framed(list(map(view, wanted)))
        found = text.find(pattern, offsets[start])
        while found >= 0:
            yield bisect.bisect_left(offsets, found)
            found = text.find(pattern, found + (len(pattern) - 1 if apart else 1))

    def first(self, wanted: list[str], start: int, at_end: bool = False, only: bool = False) -> int | None:
        """With `only`, lines that are indented differently from the wanted ones must be the only such lines."""
        start = max(start, len(self.file.lines) - len(wanted)) if at_end else start
        for view in PASSES:
            alone = only and view not in (str, str.rstrip)
            found = list(islice(self.places(view, wanted, start), _LISTED + 1 if alone else 1))
            if len(found) > 1:
                raise ToolError(
                    f"Nothing was changed: a chunk is not in {self.file.path} exactly, and is like the text at "
                    f"{line_numbers(found)}. Copy its lines exactly, with more of those around them."
                )
            if found:
                return found[0]
        return None


def line_numbers(indexes: list[int]) -> str:
    numbers = [str(index + 1) for index in dict.fromkeys(indexes)]
    return f"line{'s' * (len(numbers) > 1)} {', '.join(numbers[:_LISTED])}{' and more' * (len(numbers) > _LISTED)}"


def patched(text: str, chunks: list[Chunk], path: str) -> str:
    """Lines that stay keep their own text and ending. As in the reference, a last line without an ending gains one."""
    file = File(text.removeprefix(BOM), path)
    search = Search(file)
    result: list[str] = []
    appended: list[str] = []
    position = 0  # What lies before it is in `result`.
    for chunk in chunks:
        lines, start = _place(search, chunk, position)
        result += file.lines[position:start]
        position = start + len(_old(lines))
        if position > start:
            result += _applied(file, start, lines)
        elif chunk.anchor is not None and not chunk.at_end:
            result += (line + file.ending for _, line in lines)
        else:
            appended += (line + file.ending for _, line in lines)
    whole = (*result, *file.lines[position:], *appended)
    after = "".join(line if line.endswith("\n") else line + file.ending for line in whole)
    file.check_tabs("\n".join(line for chunk in chunks for _, line in chunk.lines), after)
    return BOM + after.removeprefix(BOM) if text.startswith(BOM) else after


def _applied(file: File, start: int, lines: list[Line]) -> list[str]:
    old: list[str] = []
    new: list[str] = []
    kept = []
    for mark, line in lines:
        if mark == " ":
            kept.append(Run(len(old), len(new), 1))
            if file.bare_lines[start + len(old)] == " " + line:  # Its own first space was taken for the mark.
                line = " " + line
        if mark != "+":
            old.append(line.removeprefix(BOM))
        if mark != "-":
            new.append(line)
    return file.fitted(start, old, new, kept)


def _place(search: Search, chunk: Chunk, start: int) -> tuple[list[Line], int]:
    """The chunk's lines as they fit the file, and where they begin."""
    file, starts = search.file, [start]
    if chunk.anchor is not None:
        if (anchor := search.first([chunk.anchor.removeprefix(BOM)], start)) is None:
            advice = "Text after `@@` must be one whole line of the file, below the chunk before"
            missing = f"This was not found in {file.path}:\n{chunk.anchor}"
            raise ToolError(f"Nothing was changed. {advice}. {missing}{file.nearest([chunk.anchor])}")
        # Models often repeat that line as the first that stays.
        starts = [anchor + 1, anchor] if chunk.lines[0][0] == " " else [anchor + 1]
    if not (old := _old(chunk.lines)):
        return chunk.lines, starts[0]
    for first in starts:
        for lines in (chunk.lines, _without_last_blank(chunk.lines)):
            if (found := search.first(_old(lines), first, chunk.at_end, only=chunk.anchor is None)) is not None:
                return lines, found
    listing = "\n".join(old)
    if not chunk.at_end and search.first(old, 0) is not None:
        advice = "they are there, but chunks must be in file order, below their `@@` line, and must not overlap"
    else:
        advice, listing = "read it again", listing + file.nearest(old)
    raise ToolError(f"Nothing was changed. These lines were not found in {file.path}; {advice}:\n{listing}")


def _old(lines: list[Line]) -> list[str]:
    return [line.removeprefix(BOM) for mark, line in lines if mark != "+"]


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


def _framed(lines: list[str]) -> str:
    return "\n".join(["", *lines, ""])
