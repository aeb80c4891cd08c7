"""Differences as text that `git apply` reads."""

import dataclasses
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from appserver.snapshots.entries import Difference, has_bytes
from appserver.snapshots.git import Git
from appserver.snapshots.objects import write_sides
from appserver.support.git_folders import git_quoted


class DiffText(NamedTuple):
    """A diff of whole files. It lacks the last ones if it is `truncated`."""

    text: str
    truncated: bool = False


def render(
    git: Git,
    found: list[Difference],
    fresh: Mapping[str, bytes],
    prefix: str,
    limit: int,
    binary: bool,
    snapshots: tuple[str, str] | None = None,
) -> DiffText:
    """`prefix` goes before each path. With `binary` the bytes of binary files are included, in git's encoding.

    If two `snapshots` differ in just these files, no trees need be made of them.
    """
    files = [
        Difference(prefix + each.path, *(side if has_bytes(side) else None for side in (each.before, each.after)))
        for each in found
        if each.kind
    ]
    if not files:
        return DiffText("")
    with tempfile.TemporaryDirectory(".tmp", dir=git.path) as scratch:
        git = dataclasses.replace(git, scratch=scratch)
        sides = snapshots if snapshots and not prefix else write_sides(git, [files], fresh)[0]
        command = ["diff-tree", "-p", "--full-index", "--ignore-submodules", *sides]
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


def name_only(path: str, was_there: bool, is_there: bool) -> str:
    """A file's section with neither its contents nor their ids. Clients know this form from binary files."""
    old, new = git_quoted(f"a/{path}"), git_quoted(f"b/{path}")
    mode = "" if was_there and is_there else f"{'new' if is_there else 'deleted'} file mode 100644\n"
    sides = f"{old if was_there else os.devnull} and {new if is_there else os.devnull}"
    return f"diff --git {old} {new}\n{mode}Binary files {sides} differ\n"


def prefix_of(folder: str, root: str) -> str:
    """What goes before a path of the folder in a diff. A diff has no `..`, so outside the root it is the whole path."""
    return (os.path.realpath(folder) + "/").removeprefix(os.path.realpath(root) + "/").lstrip("/")


def _sections(output: bytes, limit: int) -> tuple[list[bytes], bool]:
    sections = re.split(rb"(?m)^(?=diff --git )", output)[1:]
    return (sections[:-1], True) if len(output) == limit else (sections, False)


def _is_text(section: bytes) -> bool:
    return section.decode(errors="replace").encode() == section
