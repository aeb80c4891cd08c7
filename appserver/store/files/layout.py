"""Where rollouts lie in a home, and what their names say."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from appserver.support.clock import UUID

_NAME = re.compile(rf"rollout-([0-9-]{{10}}T[0-9-]{{8}})-({UUID})(?:_({UUID}))?\.jsonl(?:\.zst)?")

SESSIONS = "sessions"
ARCHIVED = "archived_sessions"


class RolloutFile(NamedTuple):
    """A rollout's path, and what its name says."""

    path: str
    stamp: str  # Local time.
    thread_id: str
    rollout_id: str  # Differs from the thread's id in a file that the reference began at a revert.

    @classmethod
    def at(cls, path: str) -> "RolloutFile | None":
        name = _NAME.fullmatch(path, path.rfind("/") + 1)
        return cls(path, name[1], name[2], name[3] or name[2]) if name else None

    @property
    def archived(self) -> bool:
        return self.path.rpartition("/")[0].endswith(ARCHIVED)

    @property
    def compressed(self) -> bool:
        return self.path.endswith(".zst")

    @property
    def newness(self) -> str:
        """Of a thread's files, it goes on in the one that sorts last."""
        reverted = self.rollout_id != self.thread_id
        weightiest_first = reverted, self.rollout_id, not self.compressed, not self.archived, self.stamp
        return "{:d}{}{:d}{:d}{}".format(*weightiest_first)  # Text, so that the index can compare it too.

    def moved(self, home: Path, archived: bool) -> Path:
        folder = home / ARCHIVED if archived else home / SESSIONS / self.stamp[:10].replace("-", "/")
        return folder / os.path.basename(self.path)


def new_path(home: Path, thread_id: str, created_ms: int) -> Path:
    name = time.strftime(f"%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S-{thread_id}.jsonl", time.localtime(created_ms / 1000))
    return home / SESSIONS / name


def displaced(path: Path) -> Path:
    """Where to keep another file that is in a rollout's place."""
    return path.with_name(f"{path.name}.displaced-{time.time_ns() // 1_000_000}")


def find_folders(home: Path) -> list[str]:
    """Those that may hold rollouts, relative to the home."""
    folders = [SESSIONS]
    for _ in ("year", "month", "day"):
        folders = [f"{folder}/{name}" for folder in folders for name in names_in(f"{home}/{folder}") if name.isdigit()]
    return [*folders, ARCHIVED]


def find_files(home: Path, containing: str = "") -> Iterator[RolloutFile]:
    """Every rollout, or those with an id in their name. No file is opened."""
    for folder in find_folders(home):
        for name in names_in(prefix := f"{home}/{folder}/"):
            if containing in name and (file := RolloutFile.at(prefix + name)):
                yield file


def current_files(files: Iterable[RolloutFile]) -> dict[str, RolloutFile]:
    """For each thread, the file that it goes on in."""
    current: dict[str, RolloutFile] = {}
    for file in files:
        other = current.get(file.thread_id)
        if not other or (file.newness, file.path) > (other.newness, other.path):
            current[file.thread_id] = file
    return current


def names_in(folder: str) -> list[str]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)
    return []


def file_stamp(path: str) -> str:
    """It changes whenever the file does."""
    try:
        stat = os.stat(path)
    except OSError:
        return "gone"
    return f"{stat.st_size} {stat.st_mtime_ns}"
