"""What a snapshot says is at a path, and how that is spelled in a git tree. It does no I/O.

Files and links are ordinary entries. What git has no place for goes in a *note*: an entry named like the path, with
`NOTE` added, of the type that git uses for submodules. Git never looks up the id of such an entry, so its 40 digits can
say that a folder exists, what permissions a file has, or that something was left out and how it looked.
"""

import hashlib
import stat
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from appserver.support.user_files import State

NOTE = "\x01"
NOTE_MODE = "160000"
_LINK_MODE = "120000"
_USUAL_ACCESS = {"100644": 0o644, "100755": 0o755}

EntryKind = Literal["file", "link", "folder", "left out"]
_NOTED: dict[str, EntryKind] = {"1": "folder", "2": "file", "3": "left out"}
_DIGITS = {kind: digit for digit, kind in _NOTED.items()}
FILE_NOTE = _DIGITS["file"]


@dataclass(frozen=True)
class PathEntry:
    """What is at one path."""

    kind: EntryKind
    id: str = ""  # Git's id for the bytes. For what was left out, a digest of its size and times.
    access: int = 0  # Permission bits.

    @classmethod
    def of(cls, state: State) -> Self:
        if state.is_link:
            return cls("link", blob_id(state.data))
        return cls("file", blob_id(state.data), stat.S_IMODE(state.mode or 0))

    @property
    def runs(self) -> bool:
        return self.kind == "file" and bool(self.access & stat.S_IXUSR)

    @property
    def git_mode(self) -> str | None:
        """None for what has no bytes."""
        if self.kind == "file":
            return "100755" if self.runs else "100644"
        return _LINK_MODE if self.kind == "link" else None

    @property
    def note(self) -> str | None:
        """It holds part of the id, so that it is in every comparison that the file is in."""
        if self.kind == "link" or (self.kind == "file" and self.access in _USUAL_ACCESS.values()):
            return None
        return f"{_DIGITS[self.kind]}{self.access:03x}{self.id[:36]:0<36}"


class Difference(NamedTuple):
    """One path at two moments. None means that nothing was there."""

    path: str
    before: PathEntry | None
    after: PathEntry | None

    @property
    def kind(self) -> Literal["add", "update", "delete"] | None:
        """What happened to a file or link. None if neither side is one, or if one side is not known."""
        if is_left_out(self.before) or is_left_out(self.after):
            return None
        if has_bytes(self.before):
            return "update" if has_bytes(self.after) else "delete"
        return "add" if has_bytes(self.after) else None

    def reversed(self) -> "Difference":
        return Difference(self.path, self.after, self.before)


class Move(NamedTuple):
    """A file or folder that keeps its identity, and changes its path."""

    source: str
    target: str

    def reversed(self) -> "Move":
        return Move(self.target, self.source)


Stage = list[Difference] | Move  # Of a restore. Its changes lie between its moves.


def blob_id(data: bytes) -> str:
    digest = hashlib.sha1(b"blob %d\0" % len(data))
    digest.update(data)
    return digest.hexdigest()


def has_bytes(entry: PathEntry | None) -> bool:
    return entry is not None and entry.git_mode is not None


def is_left_out(entry: PathEntry | None) -> bool:
    return entry is not None and entry.kind == "left out"


def is_folder(entry: PathEntry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def alike(one: PathEntry | None, other: PathEntry | None) -> bool:
    """Of the permissions, only the run bit counts."""
    if one is None or other is None:
        return one is other
    return (one.kind, one.id, one.runs) == (other.kind, other.id, other.runs)


def parents(path: str) -> Iterator[str]:
    """Innermost first, and without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def is_within(path: str, folder: str) -> bool:
    """The folder itself counts."""
    return path == folder or path.startswith(folder + "/")


def is_among(path: str, outer: Container[str]) -> bool:
    """Whether the path is one of these, or lies in one. "" is the root."""
    return path in outer or "" in outer or any(parent in outer for parent in parents(path))


def outermost(paths: Iterable[str]) -> list[str]:
    found = set(paths)
    return sorted(path for path in found if found.isdisjoint(parents(path)))


def usual_mode(note: str) -> str:
    """The git mode of the file that this note belongs to."""
    return "100755" if int(note[1:4], 16) & stat.S_IXUSR else "100644"


def decoded(rows: Iterable[tuple[str, str, str]]) -> dict[str, PathEntry]:
    """One side of a comparison, from the name, mode and id of each tree entry that differs."""
    entries: dict[str, PathEntry] = {}
    notes: dict[str, PathEntry] = {}
    for name, mode, git_id in rows:
        if mode == NOTE_MODE:
            notes[name.removesuffix(NOTE)] = PathEntry(_NOTED[git_id[0]], git_id[4:], int(git_id[1:4], 16))
        elif mode == _LINK_MODE:
            entries[name] = PathEntry("link", git_id)
        elif mode in _USUAL_ACCESS:
            entries[name] = PathEntry("file", git_id, _USUAL_ACCESS[mode])
    for path, note in notes.items():
        if note.kind != "file":
            entries[path] = note if note.kind == "left out" else PathEntry("folder", access=note.access)
        elif path in entries:
            entries[path] = PathEntry("file", entries[path].id, note.access)
    return entries


def differences(before: dict[str, PathEntry], after: dict[str, PathEntry]) -> list[Difference]:
    """A folder that one side left out says nothing of its contents: they were neither added nor deleted."""
    found = []
    for path in sorted(before.keys() | after.keys()):
        if any(is_left_out(before.get(parent)) for parent in parents(path)):
            continue
        hidden = any(is_left_out(after.get(parent)) for parent in parents(path))
        difference = Difference(path, before.get(path), PathEntry("left out") if hidden else after.get(path))
        if difference.before != difference.after:
            found.append(difference)
    return found


def left_out(found: Iterable[Difference]) -> list[str]:
    """The outermost paths that changed and are not known on both sides."""
    return outermost(each.path for each in found if is_left_out(each.before) or is_left_out(each.after))
