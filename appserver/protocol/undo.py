"""What turns did to a thread's files, and taking that back. Paths are relative to the thread's folder."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from appserver.protocol.base import ThreadParams


class FilesDiffParams(ThreadParams):
    """Of one turn, of the turn that an undo would take next, or else of all that have not been taken back."""

    turn_id: str | None = None
    last_turn: bool = False


class FilesRestoreParams(ThreadParams):
    """Takes back a turn and all later ones. `lastTurn` is the last that changed files and has not been taken back."""

    before_turn_id: str | None = None
    last_turn: bool = False
    dry_run: bool = False
    force: bool = False
    skip_conflicts: bool = False


class FilesRedoParams(ThreadParams):
    """What `force` overwrites comes back with the next restore."""

    force: bool = False


class ChangedFile(TypedDict):
    """A path, and what was or would be done to it."""

    path: str
    kind: Literal["add", "update", "delete"]


class MovedFile(TypedDict):
    """A file or folder that was or would be moved, where snapshots do not cover both ends."""

    source: str
    target: str


class FilesChanged(TypedDict):
    """`folders` has empty ones, and those whose permissions change. `leftOut` changed, but is not in snapshots."""

    files: list[ChangedFile]
    folders: NotRequired[list[ChangedFile]]
    moves: NotRequired[list[MovedFile]]
    leftOut: list[str]
    turnId: NotRequired[str]  # The turn that `lastTurn` stood for, if there is one.


class FilesDiffResponse(FilesChanged):
    """A `truncated` diff lacks its last files."""

    diff: str
    truncated: bool


class FilesRestoreResponse(FilesChanged):
    """Unless it was `applied`, nothing changed, and the rest is what would."""

    applied: bool
    conflicts: list[str]
