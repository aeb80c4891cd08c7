"""The patch format. It does no I/O."""

import re
from dataclasses import dataclass, field
from typing import Literal

from appserver.tools.tool import ToolError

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


@dataclass
class Chunk:
    anchor: str | None = None
    lines: list[tuple[str, str]] = field(default_factory=list)  # Each after its " ", "-" or "+".
    at_end: bool = False


@dataclass
class Section:
    kind: Literal["add", "delete", "update"]
    path: str
    move_to: str | None = None
    chunks: list[Chunk] = field(default_factory=list)


def parse_patch(text: str) -> list[Section]:
    lines = text.strip().replace("\r\n", "\n").split("\n")
    if len(lines) > 2 and re.fullmatch(r"""<<['"]?EOF['"]?""", lines[0].strip()) and lines[-1].strip() == "EOF":
        lines = "\n".join(lines[1:-1]).strip().split("\n")
    if len(lines) < 2 or (lines[0].strip(), lines[-1].strip()) != ("*** Begin Patch", "*** End Patch"):
        raise ToolError("Invalid patch: its first line must be `*** Begin Patch` and its last `*** End Patch`.")
    sections: list[Section] = []
    for number, line in enumerate(lines[1:-1], 2):
        if not line.strip() and lines[number].startswith("+") and sections and sections[-1].kind == "add":
            raise ToolError(f"Invalid patch: line {number}: even an empty line of a new file starts with `+`.")
        # Inside an update, a leading space makes a line context, even one that looks like a header.
        in_update = bool(sections) and sections[-1].kind == "update"
        if header := _HEADER.fullmatch(line.rstrip() if in_update else line.strip()):
            kinds: dict[str, Literal["add", "delete"]] = {"Add": "add", "Delete": "delete"}
            sections.append(Section(kinds.get(header[1], "update"), header[2]))
        elif fault := _add_line(sections[-1] if sections else None, line):
            raise ToolError(f"Invalid patch: line {number} ({line[:80]!r}): {fault}.")
    if not sections:
        raise ToolError("Invalid patch: it names no file.")
    for section in sections:
        if section.kind == "update" and not (section.chunks and all(chunk.lines for chunk in section.chunks)):
            raise ToolError(f"Invalid patch: the update of {section.path} has a chunk with no lines, or no chunk.")
        if "\0" in section.path + (section.move_to or ""):
            raise ToolError("Invalid patch: a path holds a NUL character.")
    return sections


def _add_line(section: Section | None, line: str) -> str | None:
    """Returns what is wrong with the line, if anything."""
    if section is None or section.kind == "delete" or (section.kind == "add" and not line.startswith("+")):
        expected = (
            "a line of a new file starts with `+`" if section and section.kind == "add" else "expected a file header"
        )
        return expected if line.strip() else None
    chunks, marker = section.chunks, line.rstrip()
    if marker.startswith("*** Move to: ") and not chunks and not section.move_to:
        section.move_to = marker.removeprefix("*** Move to: ").strip()
    elif marker == "*** End of File" and chunks:
        chunks[-1].at_end = True
    elif marker == "@@" or marker.startswith("@@ "):
        if chunks and not chunks[-1].anchor and set(chunks[-1].lines) == {(" ", "")}:
            chunks.pop()  # Only spacing.
        chunks.append(Chunk(marker[3:] or None))
    elif line[:1] not in ("", " ", "-", "+"):
        return "a line of a chunk starts with a space, `-` or `+`"
    elif chunks and chunks[-1].at_end:
        return "only `@@` or a file header can follow `*** End of File`" if marker else None
    else:
        chunks += [] if chunks else [Chunk()]
        chunks[-1].lines.append((line[:1] or " ", line[1:]))
    return None
