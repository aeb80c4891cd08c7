"""Applying a patch's chunks to a file's text. It does no I/O."""

import re
from collections.abc import Callable
from functools import cached_property

from appserver.tools.patch.syntax import Chunk
from appserver.tools.tool import ToolError

BOM = "\ufeff"
_ASCII = {
    **dict.fromkeys((*range(0x2010, 0x2016), 0x2212), "-"),
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys((0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000), " "),
}
# Ever more forgiving ways to compare lines. Each is tried on the whole file before the next.
_PASSES: tuple[Callable[[str], str], ...] = (str, str.rstrip, str.strip, lambda line: line.translate(_ASCII).strip())


def split_lines(text: str) -> list[str]:
    """With their endings. Only LF ends a line."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def patched(text: str, chunks: list[Chunk], path: str) -> str:
    """Lines that stay keep their own text and ending, and new ones end as the file's first does."""
    file = _File(text.removeprefix(BOM))
    result: list[str] = []
    appended: list[str] = []
    copied = position = 0
    for chunk in chunks:
        if chunk.anchor is not None:
            position = file.find([chunk.anchor], position, False, path) + 1
        if all(mark == "+" for mark, _ in chunk.lines):
            appended += [line + file.ending for _, line in chunk.lines]
            continue
        lines, position = _place(file, chunk, position, path)
        result += file.lines[copied:position]
        for mark, line in lines:
            result += {" ": file.lines[position : position + 1], "-": [], "+": [line + file.ending]}[mark]
            position += mark != "+"
        copied = position
    return "".join([BOM if text.startswith(BOM) else "", *result, *file.lines[copied:], *appended])


def _place(file: "_File", chunk: Chunk, start: int, path: str) -> tuple[list[tuple[str, str]], int]:
    try:
        return chunk.lines, file.find([line for mark, line in chunk.lines if mark != "+"], start, chunk.at_end, path)
    except ToolError:
        # A blank line before the next header is more often spacing than context.
        if chunk.lines[-1] != (" ", "") or not (old := [line for mark, line in chunk.lines[:-1] if mark != "+"]):
            raise
        return chunk.lines[:-1], file.find(old, start, chunk.at_end, path)


class _File:
    def __init__(self, text: str) -> None:
        self.lines = split_lines(text)
        self.ending = "\r\n" if self.lines and self.lines[0].endswith("\r\n") else "\n"
        if self.lines and not self.lines[-1].endswith("\n"):
            self.lines[-1] += self.ending
        self._views: dict[Callable[[str], str], list[str]] = {}

    @cached_property
    def _bare(self) -> list[str]:
        return [line.removesuffix("\n").removesuffix("\r") for line in self.lines]

    def find(self, wanted: list[str], start: int, at_end: bool, path: str) -> int:
        last = len(self.lines) - len(wanted)
        for view in _PASSES:
            if view not in self._views:
                self._views[view] = list(map(view, self._bare))
            lines, pattern = self._views[view], [view(line.removeprefix(BOM)) for line in wanted]
            for position in range(max(start, last) if at_end else start, last + 1):
                if lines[position] == pattern[0] and lines[position : position + len(pattern)] == pattern:
                    return position
        listing = "\n".join(wanted)
        raise ToolError(f"Nothing was changed. These lines were not found in {path}; read it again:\n{listing}")
