"""Differences as text that `git apply` reads."""

import dataclasses
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from appserver.snapshots.entries import Difference, has_bytes
from appserver.snapshots.git import Git
from appserver.snapshots.objects import write_sides


class DiffText(NamedTuple):
    """A diff of whole files. It lacks the last ones if it is `truncated`."""

    text: str
    truncated: bool = False


def render(
    git: Git, found: list[Difference], fresh: Mapping[str, bytes], prefix: str, limit: int, binary: bool
) -> DiffText:
    """`prefix` goes before each path. With `binary` the bytes of binary files are included, in git's encoding."""
    files = [
        Difference(prefix + each.path, *(side if has_bytes(side) else None for side in (each.before, each.after)))
        for each in found
        if each.kind
    ]
    if not files:
        return DiffText("")
    with tempfile.TemporaryDirectory(".tmp", dir=git.path) as scratch:
        git = dataclasses.replace(git, scratch=scratch)
        command = ["diff-tree", "-p", "--full-index", "--ignore-submodules", *write_sides(git, files, fresh)]
        if binary:
            command.append("--binary")
        output = git.head_of(limit, *command, "--find-renames", settings={"core.quotePath": "false"})
        sections, truncated = _sections(output, limit)
        if all(map(_is_text, sections)):
            return DiffText(b"".join(sections).decode(), truncated)
        # JSON cannot carry bytes that are not UTF-8. So names are quoted, and such files are treated as binary.
        sections, truncated = _sections(git.head_of(limit, *command, settings={}), limit)
        (attributes := Path(scratch, "attributes")).write_text("* -diff\n")
        encoded, _ = _sections(git.head_of(limit, *command, settings={"core.attributesFile": str(attributes)}), limit)
    chosen = [plain if _is_text(plain) else other for plain, other in zip(sections, encoded, strict=False)]
    return DiffText(b"".join(chosen).decode(errors="replace"), truncated or len(encoded) < len(sections))


def _sections(output: bytes, limit: int) -> tuple[list[bytes], bool]:
    sections = re.split(rb"(?m)^(?=diff --git )", output)[1:]
    return (sections[:-1], True) if len(output) == limit else (sections, False)


def _is_text(section: bytes) -> bool:
    return section.decode(errors="replace").encode() == section
