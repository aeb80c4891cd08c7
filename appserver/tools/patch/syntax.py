"""The patch format. It does no I/O."""

import re
from dataclasses import dataclass, field
from typing import Literal

from appserver.tools.call import ToolError

GRAMMAR = r"""
start: "*** Begin Patch\n" (added | deleted | updated)+ "*** End Patch" "\n"?
added: "*** Add File: " PATH "\n" ("+" TEXT? "\n")*
deleted: "*** Delete File: " PATH "\n"
updated: "*** Update File: " PATH "\n" ("*** Move to: " PATH "\n")? (anchor | edit)+ "*** End of File\n"?
anchor: "@@" (" " TEXT)? "\n"
edit: (" " | "-" | "+") TEXT? "\n"
PATH: /[^\n]+/
TEXT: /[^\n]+/
"""

_HEADER = re.compile(r"\*\*\* (Add|Delete|Update) File: *(\S.*)")
_KINDS: dict[str, "Kind"] = {"Add": "add", "Delete": "delete", "Update": "update"}
_LINE_NUMBERS = re.compile(r"@@ -\d+(,\d+)? \+\d+(,\d+)? @@")

Kind = Literal["add", "delete", "update"]
Line = tuple[str, str]  # Its mark, which is " ", "-" or "+", and its text.


@dataclass
class Chunk:
    """One run of changed lines, with the lines around it that find its place."""

    anchor: str | None = None
    lines: list[Line] = field(default_factory=list)
    at_end: bool = False


@dataclass
class Section:
    """All that a patch says about one file."""

    kind: Kind
    path: str
    move_to: str | None = None
    chunks: list[Chunk] = field(default_factory=list)

    @property
    def added_text(self) -> str:
        return "".join(line + "\n" for chunk in self.chunks for _, line in chunk.lines)


def parse_patch(text: str) -> list[Section]:
    lines = _framed(text)
    sections: list[Section] = []
    for number, line in enumerate(lines[1:-1], 2):
        if not line.strip() and lines[number].startswith("+") and sections and sections[-1].kind == "add":
            raise ToolError(f"Invalid patch: line {number}: even an empty line of a new file starts with `+`.")
        # Inside an update, a leading space makes a line context, even one that looks like a header.
        in_update = bool(sections) and sections[-1].kind == "update"
        if header := _HEADER.fullmatch(line.rstrip() if in_update else line.strip()):
            sections.append(Section(_KINDS[header[1]], header[2]))
        elif fault := _add_line(sections[-1] if sections else None, line):
            raise ToolError(f"Invalid patch: line {number} ({line[:80]!r}): {fault}.")
    if not sections:
        raise ToolError("Invalid patch: it names no file.")
    for section in sections:
        if section.kind == "update" and not section.chunks:
            raise ToolError(f"Invalid patch: the update of {section.path} has no chunk. Even a move needs one line.")
        if not all(chunk.lines for chunk in section.chunks):
            raise ToolError(f"Invalid patch: an `@@` in {section.path} has no lines under it. Give each change one.")
        if "\0" in section.path + (section.move_to or ""):
            raise ToolError("Invalid patch: a path holds a NUL character.")
    return sections


def _framed(text: str) -> list[str]:
    """The lines from `*** Begin Patch` to `*** End Patch`, without the wrappings that models put around them."""
    lines = text.strip().replace("\r\n", "\n").split("\n")
    if len(lines) > 2 and re.fullmatch(r"""<<['"]?EOF['"]?""", lines[0].strip()) and lines[-1].strip() == "EOF":
        lines = "\n".join(lines[1:-1]).strip().split("\n")
    if len(lines) < 2 or (lines[0].strip(), lines[-1].strip()) != ("*** Begin Patch", "*** End Patch"):
        raise ToolError("Invalid patch: its first line must be `*** Begin Patch` and its last `*** End Patch`.")
    while lines[-2] == "*** End Patch":
        lines.pop()
    return lines


def _add_line(section: Section | None, line: str) -> str | None:
    """Returns what is wrong with the line, if anything."""
    if section is None or section.kind == "delete":
        return "expected a file header" if line.strip() else None
    if section.kind == "add" and not line.startswith("+"):
        return "a line of a new file starts with `+`" if line.strip() else None
    chunks, marker = section.chunks, line.rstrip()
    if marker.startswith("*** Move to: ") and not chunks and not section.move_to:
        section.move_to = marker.removeprefix("*** Move to: ").strip()
    elif marker == "*** End of File" and chunks:
        chunks[-1].at_end = True
    elif _LINE_NUMBERS.match(marker):
        return "this format has no line numbers; write `@@` alone"
    elif marker == "@@" or marker.startswith("@@ "):
        if chunks and not chunks[-1].anchor and set(chunks[-1].lines) == {(" ", "")}:
            chunks.pop()  # Only spacing.
        chunks.append(Chunk(marker[3:] or None))
    elif line[:1] not in ("", " ", "-", "+"):
        return "a line of a chunk starts with a space, `-` or `+`"
    elif chunks and chunks[-1].at_end:
        return "only `@@` or a file header can follow `*** End of File`" if marker else None
    else:
        if not chunks:
            chunks.append(Chunk())
        chunks[-1].lines.append((line[:1] or " ", line[1:]))
    return None
