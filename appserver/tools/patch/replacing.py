"""Replacing one piece of a file's text with another, for `edit_file`. It does no I/O."""

import re
from itertools import accumulate

from appserver.tools.call import ToolError
from appserver.tools.patch.matching import BOM, PASSES, split_lines

Span = tuple[int, int]

_NEWLINE = r"(?:\r\n|(?<!\r)\n)"


def replaced(text: str, old: str, new: str, everywhere: bool, path: str) -> str:
    """The file keeps its byte order mark and its kind of line ending."""
    bom = BOM if text.startswith(BOM) else ""
    text, old = text.removeprefix(BOM), old.removeprefix(BOM)
    if bom:
        new = new.removeprefix(BOM)
    if text and not old:
        raise ToolError("Nothing was changed: old_text is empty. Give the text to replace, or use write_file.")
    if old == new:
        raise ToolError(f"Nothing was changed: old_text and new_text are the same. Read {path}, then try again.")
    spans = _exact(text, old) or _tolerant(text, old, new)
    if not spans:
        raise ToolError(f"Nothing was changed: old_text is not in {path}. Read the file, and copy the text exactly.")
    if len(spans) > 1 and not everywhere:
        raise ToolError(
            f"Nothing was changed: old_text is in {path} {len(spans)} times. "
            "Add nearby lines to pick one, or set replace_all."
        )
    if text.count("\r\n") * 2 > text.count("\n"):
        new = re.sub(_NEWLINE, "\r\n", new)
    pieces, position = [bom], 0
    for start, end in spans:
        if start >= position:
            ends_bare = end == len(text) and old.endswith("\n") and not text.endswith("\n")
            pieces += [text[position:start], _bare(new) if ends_bare else new]
            position = end
    return "".join(pieces) + text[position:]


def _exact(text: str, old: str) -> list[Span]:
    """Matches that overlap count too, since they leave open which one is meant."""
    pattern = _NEWLINE.join(map(re.escape, re.split(_NEWLINE, old)))
    return [match.span(1) for match in re.finditer(f"(?=({pattern}))", text)]


def _tolerant(text: str, old: str, new: str) -> list[Span]:
    """Whole lines, compared as a patch's are."""
    if not old.strip():
        return []
    lines = split_lines(text)
    starts = [0, *accumulate(map(len, lines))]
    for view in PASSES:
        seen = [view(_bare(line)) for line in lines]
        wanted = [view(_bare(line)) for line in split_lines(old)]
        spans = []
        for first, line in enumerate(seen):
            if line != wanted[0] or seen[first : first + len(wanted)] != wanted:
                continue
            last = first + len(wanted) - 1
            start = starts[first]
            if new and not (_indent(old) or _indent(new)):  # Both begin after the indentation, so that stays.
                start += _indent(lines[first])
            spans.append((start, starts[last] + len(lines[last] if old.endswith("\n") else _bare(lines[last]))))
        if spans:
            return spans
    return []


def _bare(line: str) -> str:
    return line.removesuffix("\n").removesuffix("\r")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))
