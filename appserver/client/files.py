"""What a thread's turns did to the files. Paths are relative to the thread's folder."""

from dataclasses import dataclass
from typing import Literal

from appserver.support.jsons import Json

Changes = dict[str, Literal["add", "update", "delete"]]


@dataclass(frozen=True, slots=True)
class FilesDiff:
    """`text` is a unified diff, which lacks its last files if `truncated`. `left_out` changed, but has no snapshot."""

    text: str
    files: Changes
    left_out: list[str]
    truncated: bool

    @classmethod
    def of(cls, result: Json) -> "FilesDiff":
        return cls(result["diff"], _changes(result), result["leftOut"], result["truncated"])


@dataclass(frozen=True, slots=True)
class FilesRestored:
    """What an undo or a redo did to the files. Unless it was `applied`, nothing changed, and `files` is what would."""

    applied: bool
    files: Changes
    conflicts: list[str]
    left_out: list[str]

    @classmethod
    def of(cls, result: Json) -> "FilesRestored":
        return cls(result["applied"], _changes(result), result["conflicts"], result["leftOut"])


def _changes(result: Json) -> Changes:
    return {file["path"]: file["kind"] for file in result["files"]}
