"""From what a tool asks for to the files that it changes: all of them, or none."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from appserver.support.disk import State, legible, opened_folder, read_state, write_state
from appserver.tools.call import ToolError
from appserver.tools.patch.matching import patched
from appserver.tools.patch.syntax import Kind, Section, parse_patch

MAX_FILE = 32 << 20


class Intent(NamedTuple):
    """What is asked for one file, before the file has been looked at."""

    kind: Kind | Literal["write"]  # A write is an add, or an update if the file turns out to be there.
    path: str
    rewrite: Callable[[str], str]  # Makes the new text. Only an update is given the old.
    move_to: str | None = None


class Edit(NamedTuple):
    """One place on the disk, with what is there and what is to be."""

    real_path: str  # Free of links, so that the place that was approved is the place that is written.
    before: State | None
    after: State | None


class Change(NamedTuple):
    """An `Intent` that has been worked out against the disk. A move has two edits."""

    kind: Kind
    name: str  # As the model spelled the path at which the file ends up.
    path: str
    moved_to: str | None
    edits: list[Edit]


def intents_of(patch: str) -> list[Intent]:
    return [Intent(each.kind, each.path, partial(_rewritten, each), each.move_to) for each in parse_patch(patch)]


def plan(intents: list[Intent], cwd: str, readable: Callable[[str], bool]) -> list[Change]:
    changes = []
    for intent in intents:
        try:
            changes.append(_plan(intent, cwd, readable))
        except UnicodeDecodeError:
            raise ToolError(f"Nothing was changed: {intent.path} is not UTF-8 text.") from None
        except OSError as error:
            raise ToolError(f"Nothing was changed: {intent.path}: {error.strerror or error}") from None
    counts = Counter(edit.real_path for change in changes for edit in change.edits)
    if twice := next((path for path, count in counts.items() if count > 1), None):
        raise ToolError(
            f"Nothing was changed: {legible(twice)} may appear only once in a patch. "
            "Put all of its chunks under one header, or replace it whole with `*** Add File`."
        )
    return changes


def apply(changes: list[Change]) -> None:
    """Raises ToolError, after undoing what was done."""
    undo = contextlib.ExitStack()
    try:
        for path, before, after in (edit for change in changes for edit in change.edits):
            _swap(path, before, after, undo)
            undo.callback(_swap, path, after, before, contextlib.ExitStack())
    except OSError as error:
        fault = f"{legible(path)} could not be written: {error.strerror or error}."
        try:
            undo.close()
        except OSError as second:
            raise ToolError(f"{fault} Undoing the patch failed too, so check its files: {second}") from None
        raise ToolError(f"Nothing was changed: {fault}") from None


def summary(changes: list[Change]) -> str:
    lines = ["Success. These files were changed:\n"]
    for kind, letter in ("add", "A"), ("update", "M"), ("delete", "D"):
        lines += [f"{letter} {change.name}\n" for change in changes if change.kind == kind]
    return "".join(lines)


def _swap(real_path: str, before: State | None, after: State | None, undo: contextlib.ExitStack) -> None:
    parent, name = os.path.split(real_path)
    with opened_folder(parent, on_made=lambda made: undo.callback(os.rmdir, made)) as folder:
        found = _read(name, folder)
        if (found and found.data) != (before and before.data):
            raise OSError("it has changed since it was read")
        if after is None:
            os.unlink(name, dir_fd=folder)
        else:
            write_state(name, folder, after)


def _read(name: str, folder: int | None = None) -> State | None:
    """Raises OSError for a file that must be left alone. Renaming would get round its mode, and so would being root."""
    found = read_state(name, MAX_FILE, folder)
    if found and not found.is_link and not ((found.mode or 0) & 0o222 and os.access(name, os.W_OK, dir_fd=folder)):
        raise OSError("it is read-only")
    return found


def _rewritten(section: Section, text: str) -> str:
    return section.added_text if section.kind == "add" else patched(text, section.chunks, section.path)


def _plan(intent: Intent, cwd: str, readable: Callable[[str], bool]) -> Change:
    path = os.path.normpath(os.path.join(cwd, intent.path))
    moved_to = os.path.normpath(os.path.join(cwd, intent.move_to or path))
    if not (readable(path) and readable(moved_to)):
        raise OSError("the permission profile denies it")
    name = intent.move_to or intent.path
    # A link is written through, but is itself what a delete or a move removes.
    target = os.path.realpath(path)
    entry = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    before = _read(entry if intent.kind == "delete" else target)
    if intent.kind in ("add", "write"):
        after = (before or State(b"", None))._replace(data=intent.rewrite("").encode())
        kind: Kind = "update" if intent.kind == "write" and before and before.text is not None else "add"
        return Change(kind, name, path, None, [Edit(target, before, after)])
    if before is None:
        raise OSError("there is no such file")
    if intent.kind == "delete":
        return Change("delete", name, path, None, [Edit(entry, before, None)])
    after = before._replace(data=intent.rewrite(before.data.decode()).encode())
    if (destination := os.path.realpath(moved_to)) == target:
        return Change("update", name, path, None, [Edit(target, before, after)])
    edits = [Edit(entry, _read(entry), None), Edit(destination, _read(destination), after)]
    return Change("update", name, path, moved_to, edits)
