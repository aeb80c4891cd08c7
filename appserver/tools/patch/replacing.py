"""Replacing a piece of a file's text for `edit_file`, or all of it for `write_file`. It does no I/O."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, islice

from appserver.tools.call import ToolError
from appserver.tools.patch.alignment import Run, shared_runs
from appserver.tools.patch.apply_chunks import Search, line_numbers
from appserver.tools.patch.encoding import BOM, bare, ending_of, shown, split_lines
from appserver.tools.patch.loose_matching import PASSES, File, indent_of

_COUNTED = 100
_NEWLINE = r"(?:\r\n|(?<!\r)\n)"


def replaced(text: str, old: str, new: str, everywhere: bool, path: str) -> str:
    """The exact text is looked for first, and then whole lines that are like it."""
    bom = BOM if text.startswith(BOM) else ""
    file, old = File(text.removeprefix(BOM), path), old.removeprefix(BOM)
    if bom:
        new = new.removeprefix(BOM)
    if file.text and not old:
        raise ToolError("Nothing was changed: old_text is empty. Give the text to replace, or use write_file.")
    if old == new:
        raise ToolError(f"Nothing was changed: old_text and new_text are the same. Read {path}, then try again.")
    result = _exactly(file, old, new, everywhere)
    if result is None:
        result = _loosely(file, old, new, everywhere)
    if result == file.text:
        raise ToolError(f"Nothing was changed: an edit keeps the line ends of {path}. Convert them with a command.")
    file.check_tabs(f"{old}\n{new}", result)
    return bom + result


def rewritten(text: str, content: str, path: str) -> str:
    """A file's whole new content, with the mark and the line ends that it had, and the bytes of the lines that stay."""
    bom = BOM if text.startswith(BOM) else ""
    file = File(text.removeprefix(BOM), path)
    content = content.removeprefix(bom)
    file.check_tabs(content, content)
    old, new = list(map(shown, file.bare_lines)), list(map(bare, split_lines(content)))
    if old == file.bare_lines:
        return bom + (_with_endings(file, file.text, content) if file.has_ends else content)
    kept = shared_runs(old, new)
    _check_told_apart(file, old, kept)
    result = "".join(file.fitted(0, old, new, kept))
    return bom + (result if content.endswith("\n") else bare(result))


def _exactly(file: File, old_text: str, new: str, everywhere: bool) -> str | None:
    """None if the text is not there. LF and CRLF count as the same."""
    text, old = file.text.replace("\r\n", "\n"), old_text.replace("\r\n", "\n")
    if not (starts := list(_chosen(_occurrences(text, old, len(old) if everywhere else 1), everywhere))):
        return None
    offsets = list(accumulate((len(line) + 1 for line in file.bare_lines[:-1]), initial=0))
    real_offsets = list(accumulate(map(len, file.lines[:-1]), initial=0))

    def in_file(position: int) -> int:
        number = bisect_right(offsets, position) - 1
        return len(file.text) if position == len(text) else real_offsets[number] + position - offsets[number]

    numbers = [bisect_right(offsets, start) - 1 for start in starts]
    _check_one_place(file, numbers, everywhere)
    deletes_lines = not new and old.endswith("\n") and bool(old.partition("\n")[0].strip())
    pieces, position = [], 0
    for found, number in zip(starts, numbers, strict=True):
        start, end, column = in_file(found), in_file(found + len(old)), found - offsets[number]
        _check_start(file, number, column, old, new)
        if deletes_lines and column <= len(indent_of(file.lines[number])):
            start -= column  # The indentation goes too, or it would deepen the next line.
        pieces += [file.text[position:start], _with_endings(file, file.text[start:end], new) if file.has_ends else new]
        position = end
    return "".join(pieces) + file.text[position:]


def _occurrences(text: str, old: str, step: int) -> Iterator[int]:
    found = text.find(old)
    while found >= 0:
        yield found
        found = text.find(old, found + max(1, step))


def _chosen(places: Iterator[int], everywhere: bool) -> Iterator[int]:
    """Where only one is wanted, matches that overlap count too, since they leave open which one is meant."""
    return places if everywhere else islice(places, _COUNTED)


def _loosely(file: File, old_text: str, new_text: str, everywhere: bool) -> str:
    old, new = re.split(_NEWLINE, old_text), re.split(_NEWLINE, new_text)
    if not old[-1]:
        old, new = old[:-1], new if new[-1] else new[:-1]
    search = Search(file)
    found = (
        list(_chosen(search.places(view, old, apart=everywhere), everywhere)) for view in PASSES if old_text.strip()
    )
    if not (starts := next(filter(None, found), None)):
        advice = file.nearest(old) or " Read the file, and copy the text exactly."
        raise ToolError(f"Nothing was changed: old_text is not in {file.path}.{advice}")
    _check_one_place(file, starts, everywhere)
    result: list[str] = []
    position = 0
    for start in starts:
        before, after = _from_line_start(file.bare_lines[start : start + len(old)], old, new)
        result += file.lines[position:start] + file.fitted(start, before, after, shared_runs(before, after))
        position = start + len(old)
    text = "".join(result + file.lines[position:])
    return bare(text) if new and position == len(file.lines) and not file.text.endswith("\n") else text


def _from_line_start(real: list[str], old: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    """Text that is indented rightly but for its first line was copied from after that line's indentation."""
    rest = [indent_of(a) == indent_of(b) for a, b in zip(real[1:], old[1:], strict=True) if b.strip()]
    bare_start = new and old[0][:1].strip() and new[0][:1].strip()
    if rest and all(rest) and bare_start and not _leaves_block("\n".join(old), "\n".join(new)):
        return [indent_of(real[0]) + old[0], *old[1:]], [indent_of(real[0]) + new[0], *new[1:]]
    return old, new


def _with_endings(file: File, old_text: str, new_text: str) -> str:
    """Lines that stay keep their own ending, and others get the file's usual one."""
    if "\n" not in new_text:
        return new_text
    if old_text.count("\r\n") == (old_text.count("\n") if file.ending == "\r\n" else 0):
        return re.sub(_NEWLINE, file.ending, new_text)
    old, new = split_lines(old_text), split_lines(new_text)
    endings = [ending_of(line) and file.ending for line in new]
    x = y = 0
    for run in (*shared_runs(list(map(bare, old)), list(map(bare, new))), Run(len(old), len(new), 0)):
        changed = run.new - y if run.old - x == run.new - y else 0  # Lines that were changed one for one.
        x, y = run.old + run.size, run.new + run.size
        for back in range(1, changed + run.size + 1):
            endings[y - back] = endings[y - back] and (ending_of(old[x - back]) or file.ending)
    return "".join(bare(line) + ending for line, ending in zip(new, endings, strict=True))


def _check_one_place(file: File, lines: list[int], everywhere: bool) -> None:
    if len(lines) > 1 and not everywhere:
        count = f"at least {_COUNTED}" if len(lines) == _COUNTED else len(lines)
        raise ToolError(
            f"Nothing was changed: old_text is in {file.path} {count} times, at {line_numbers(lines)}. "
            "Add nearby lines to pick one, or set replace_all."
        )


def _check_start(file: File, number: int, column: int, old: str, new: str) -> None:
    """An exact match can still be a mistake, if it starts inside a line's indentation or inside one of its letters."""
    if not column:
        return
    line = file.lines[number]
    # In Shift JIS, GBK and Big5, the second byte of a letter can be one that ASCII uses.
    if "\udc80" <= line[column - 1] <= "\udcff" and "@" <= old[0] <= "~" and old[0] != new[:1]:
        problem = "old_text may start inside a letter that is not UTF-8"
    elif column <= len(indent_of(line)) and _leaves_block(old, new):
        problem = "the line is indented more than old_text, so it is not clear how deep the new lines go"
    else:
        return
    raise ToolError(
        f"Nothing was changed in {file.path}: {problem}. Give the whole line, as it is here:\n{file.listing(number, 1)}"
    )


def _leaves_block(old_text: str, new_text: str) -> bool:
    """Whether the new lines would be out of place, as `old_text` lacks some of the indentation of its first line."""
    (first, *old), (start, *new) = (text.rstrip().replace("\r\n", "\n").split("\n") for text in (old_text, new_text))
    if not first.strip():
        return False
    if start in old and len(indent_of(start)) > len(indent_of(first)):
        return True  # A later line has moved up with its own indentation, which would be added to the first one's.
    if not new or not new[0].strip() or new[0] in old or new[0].lstrip()[0] in ")]}":
        return False
    return indent_of(new[0]) == indent_of(first) or (bool(indent_of(first)) and not old)


def _check_told_apart(file: File, old: list[str], kept: list[Run]) -> None:
    """Lines that differ only in letters that are not UTF-8 look the same to the model."""
    staying = {number for run in kept for number in range(run.old, run.old + run.size)}
    looks = {old[number]: file.bare_lines[number] for number in staying}
    for number, line in enumerate(file.bare_lines):
        if number not in staying and looks.get(old[number], line) != line:
            raise ToolError(
                f"Nothing was changed: {file.path} is not UTF-8, and line {number + 1} differs from another only in "
                "letters that you cannot see. Edit it together with the lines around it."
            )
