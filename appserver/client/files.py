"""What a thread's turns did to the files. Paths are relative to the thread's folder."""

from dataclasses import dataclass, field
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
    folders: Changes = field(default_factory=dict)  # Empty ones, and those whose permissions changed.
    moves: dict[str, str] = field(default_factory=dict)  # From and to, where snapshots do not cover both.

    @classmethod
    def of(cls, result: Json) -> "FilesDiff":
        return cls(result["diff"], _changes(result), result["leftOut"], result["truncated"], *_others(result))


@dataclass(frozen=True, slots=True)
class FilesRestored:
    """What an undo or a redo did to the files. Unless it was `applied`, nothing changed, and `files` is what would."""

    applied: bool
    files: Changes
    conflicts: list[str]
    left_out: list[str]
    folders: Changes = field(default_factory=dict)
    moves: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, result: Json) -> "FilesRestored":
        return cls(result["applied"], _changes(result), result["conflicts"], result["leftOut"], *_others(result))


def _changes(result: Json, key: str = "files") -> Changes:
    return {each["path"]: each["kind"] for each in result.get(key, ())}


def _others(result: Json) -> tuple[Changes, dict[str, str]]:
    return _changes(result, "folders"), {move["source"]: move["target"] for move in result.get("moves", ())}
