"""From what a tool asks for, and the files as they are, to the edits that would do it. It does no I/O."""

import json
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from appserver.environment.environment import Edit, FileFacts, Place, State
from appserver.support.text import legible
from appserver.tools.call import ToolError
from appserver.tools.patch.apply_chunks import patched
from appserver.tools.patch.encoding import decoded, encoded
from appserver.tools.patch.replacing import rewritten
from appserver.tools.patch.syntax import Kind, parse_patch


class Intent(NamedTuple):
    """What is asked for one file, before the file has been looked at."""

    kind: Kind | Literal["write"]  # A write is an add, or an update if the file turns out to be there.
    path: str
    content: str = ""  # For an add or a write.
    update: Callable[[str], str] = str  # Makes an update's new text from the old.
    move_to: str | None = None
    is_json: bool = False  # The content is JSON, to be indented as the file is.


class Change(NamedTuple):
    """An `Intent` that has been worked out against the disk. A move has two edits: its source, then its destination."""

    kind: Kind
    name: str  # As the model spelled the path at which the file ends up.
    path: str
    moved_to: str | None
    edits: list[Edit]
    outside: list[str]  # The places among them that the sandbox does not let be written.
    known: bool = True  # Whether the model knows all that the file will hold.

    @property
    def texts(self) -> tuple[str | None, str | None]:
        """Before and after. A missing file is empty, and a binary one is None."""
        before, after = self.edits[0].before, self.edits[-1].after
        return decoded(before.data) if before else "", decoded(after.data) if after else ""


def intents_of(patch: str) -> list[Intent]:
    return [
        Intent(
            each.kind, each.path, each.added_text, partial(patched, chunks=each.chunks, path=each.path), each.move_to
        )
        for each in parse_patch(patch)
    ]


def paths_of(intents: list[Intent]) -> list[str]:
    return list(dict.fromkeys(path for intent in intents for path in (intent.path, intent.move_to) if path))


def plan(intents: list[Intent], found: list[FileFacts], has_seen: Callable[[FileFacts], bool]) -> list[Change]:
    """`found` is what is at `paths_of(intents)`."""
    files = dict(zip(paths_of(intents), found, strict=True))
    changes = [_plan(intent, files, has_seen) for intent in intents]
    counts = Counter(edit.real_path for change in changes for edit in change.edits)
    if twice := next((path for path, count in counts.items() if count > 1), None):
        raise ToolError(
            f"Nothing was changed: {legible(twice)} may appear only once in a patch. "
            "Put all of its chunks under one header, or replace it whole with `*** Add File`."
        )
    return changes


def _plan(intent: Intent, files: dict[str, FileFacts], has_seen: Callable[[FileFacts], bool]) -> Change:
    name, file = intent.path, files[intent.path]
    # A link is written through, but is itself what a delete or a move removes.
    if not (intent.kind == "delete" and file.entry.state and file.entry.state.is_link):
        _check_changeable(name, file)
    if intent.kind == "delete" and file.entry.state:
        return _change("delete", name, file, (file.entry, None))
    if not (before := file.target.state):
        if intent.kind in ("update", "delete"):
            raise ToolError(f"Nothing was changed: {name}: there is no such file")
        return _change("add", name, file, (file.target, State(intent.content.encode(), None)))
    if (text := decoded(before.data)) is None:
        raise ToolError(f"Nothing was changed: {name} is a binary file. To replace it with text, delete it first.")
    if intent.kind != "update":
        if before.data != intent.content.encode():
            _check_seen(name, file, has_seen)
        content = intent.content
        if intent.is_json and (indent := re.search(r"^[ \t]+", text, re.MULTILINE)):
            content = json.dumps(json.loads(content), indent=indent[0], ensure_ascii=False) + "\n"
        after = before._replace(data=encoded(rewritten(text, content, name), before.data, name))
        return _change("add" if intent.kind == "add" else "update", name, file, (file.target, after))
    after = before._replace(data=encoded(intent.update(text), before.data, name))
    name, moved = intent.move_to or name, files[intent.move_to or name]
    if moved.target.path == file.target.path:
        return _change("update", name, file, (file.target, after))._replace(known=has_seen(file))
    _check_changeable(name, moved)
    destination = moved.target
    if moved.spelling_of == file.target.path:
        destination = destination._replace(state=None)
    elif destination.state:
        _check_seen(name, moved, has_seen)
    change = _change("update", name, file, (file.entry, None), (destination, after))
    return change._replace(moved_to=moved.path, known=has_seen(file))


def _change(kind: Kind, name: str, file: FileFacts, *writes: tuple[Place, State | None]) -> Change:
    edits = [Edit(place.path, place.state, after) for place, after in writes]
    return Change(kind, name, file.path, None, edits, [place.path for place, _ in writes if not place.allowed])


def _check_changeable(name: str, file: FileFacts) -> None:
    if file.problem or file.read_only:
        raise ToolError(f"Nothing was changed: {name}: {file.problem or 'it is read-only'}")


def _check_seen(name: str, file: FileFacts, has_seen: Callable[[FileFacts], bool]) -> None:
    if not has_seen(file):
        raise ToolError(
            f"Nothing was changed: {name} has changes that you have not seen, which may be the user's. "
            "Read all of it again and keep them, or edit only the lines that you mean."
        )
