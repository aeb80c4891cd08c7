"""What turns did to a thread's files, and taking that back. Paths are relative to the thread's folder."""

from typing import Literal

from typing_extensions import TypedDict

from appserver.protocol.base import ThreadParams


class FilesDiffParams(ThreadParams):
    """Without `turnId`, for all of the thread's turns that have not been taken back."""

    turn_id: str | None = None


class FilesRestoreParams(ThreadParams):
    """Takes back what that turn and all later ones did."""

    before_turn_id: str
    dry_run: bool = False
    force: bool = False


class ChangedFile(TypedDict):
    """A file or link, and what was or would be done to it."""

    path: str
    kind: Literal["add", "update", "delete"]


class FilesDiffResponse(TypedDict):
    """`leftOut` names what changed but is not in snapshots. A `truncated` diff lacks its last files."""

    diff: str
    files: list[ChangedFile]
    leftOut: list[str]
    truncated: bool


class FilesRestoreResponse(TypedDict):
    """Unless it was `applied`, nothing changed, and `files` is what would."""

    applied: bool
    files: list[ChangedFile]
    conflicts: list[str]
    leftOut: list[str]
