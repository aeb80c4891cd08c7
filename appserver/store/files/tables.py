"""The index's tables, and how they are kept true to files that other programs write.

A folder whose stamp has changed is read again, which finds files that have come or gone. A summary is checked against
its file as it is handed out. And a thorough catching up checks every file.
"""

import contextlib
import os
import sqlite3
import time
from collections.abc import Collection, Generator
from pathlib import Path
from typing import Literal, NamedTuple

from appserver.protocol.errors import RpcError
from appserver.rollout.format.records import MALFORMED
from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import Summary, summarize
from appserver.store.files.checkpoints import Checkpoint
from appserver.store.files.layout import RolloutFile, find_folders, names_in
from appserver.store.files.stored_rollout import StoredRollout
from appserver.support.jsons import loads, packed
from appserver.support.log import log

SortKey = Literal["created_at", "updated_at", "recency_at"]

NEVER_CURRENT = "unknown"  # A stamp that no file has, so that it is read each time.

# A change to what a row holds takes new names for the tables. Folders are relative to the home.
SCHEMA = """
pragma synchronous = off;
pragma secure_delete = on;
create table if not exists folders_1 (folder text primary key, stamp int);
create table if not exists rollouts_1 (
    folder text, name text, stamp text, id text, parent_id text, newness text, archived int,
    created_at int, updated_at int, recency_at int, summary blob, primary key (folder, name)
);
create index if not exists rollouts_1_id on rollouts_1 (id, newness);
create index if not exists rollouts_1_parent_id on rollouts_1 (parent_id);
create index if not exists rollouts_1_created_at on rollouts_1 (archived, created_at, id);
create index if not exists rollouts_1_updated_at on rollouts_1 (archived, updated_at, id);
create index if not exists rollouts_1_recency_at on rollouts_1 (archived, recency_at, id);
"""


class Scan(NamedTuple):
    archived: bool = False
    key: SortKey = "created_at"
    descending: bool = True
    start: tuple[int, str] | None = None  # The key and id to begin at, inclusive.


class Tables:
    """One use of the index. Changes wait for `commit`, so that no rollout is read while the database is locked."""

    def __init__(self, home: Path, db: sqlite3.Connection, loaded: Collection[str]) -> None:
        self._home = home
        self._db = db
        self._loaded = loaded
        self._changes: list[tuple[str, tuple[object, ...]]] = []

    def catch_up(self, thorough: bool) -> None:
        known = dict(self._db.execute("select folder, stamp from folders_1"))
        for folder in find_folders(self._home):
            stamp = _folder_stamp(f"{self._home}/{folder}")
            if (before := known.pop(folder, None)) != stamp or stamp is None or thorough:
                stamp = stamp if self._read_folder(folder) else None
                if stamp != before or stamp is None:
                    self._changes.append(("replace into folders_1 values (?, ?)", (folder, stamp)))
        for folder in known:
            self._changes += [(f"delete from {t} where folder = ?", (folder,)) for t in ("folders_1", "rollouts_1")]
        self.commit()

    def learn(self, rollouts: Collection[Rollout]) -> None:
        for rollout in rollouts:
            file = RolloutFile.at(str(rollout.storage.path))
            if file and (stamp := _file_stamp(file.path)).startswith(f"{rollout.storage.size} "):  # It is unchanged.
                self._keep(file, stamp, rollout)

    def summaries(self, scan: Scan) -> Generator[Summary, None, None]:
        order, compare = ("desc", "<=") if scan.descending else ("asc", ">=")
        query = f"""
            select folder, name, stamp, id, summary from rollouts_1 as this
            where archived = ? {f"and ({scan.key}, id) {compare} (?, ?)" if scan.start else ""}
            and not exists (
                select 1 from rollouts_1 where id = this.id and (newness, folder) > (this.newness, this.folder)
            )
            order by {scan.key} {order}, id {order}
        """
        with contextlib.closing(self._db.execute(query, (scan.archived, *(scan.start or ())))) as rows:
            for folder, name, stamp, thread_id, data in rows:
                if thread_id in self._loaded:
                    continue
                summary = Summary(*loads(data))
                path = f"{self._home}/{folder}/{name}"
                if stamp != _file_stamp(path):
                    if not (fresh := self._read_file(folder, name)):
                        continue
                    summary = fresh._replace(**{scan.key: getattr(summary, scan.key)})  # It keeps its place for now.
                summary.thread["path"] = path
                yield summary

    def commit(self) -> None:
        with self._db:
            for statement, values in self._changes:
                self._db.execute(statement, values)
        self._changes.clear()

    def descendants(self, thread_id: str) -> list[str]:
        query = """
            with recursive family (id) as (
                select ?1 union select child.id from rollouts_1 as child join family on parent_id = family.id
            )
            select id from family where id != ?1
        """
        return [found for (found,) in self._db.execute(query, (thread_id,))]

    def _read_folder(self, folder: str) -> bool:
        """False if a file could not be read, so that it is tried again."""
        known = dict(self._db.execute("select name, stamp from rollouts_1 where folder = ?", (folder,)))
        whole, prefix = True, f"{self._home}/{folder}/"
        for name in names_in(prefix):
            stamp = known.pop(name, None)
            changed = stamp != _file_stamp(prefix + name)
            if changed and (file := RolloutFile.at(name)) and (stamp is None or file.thread_id not in self._loaded):
                whole &= self._read_file(folder, name) is not None
        for name in known:  # It is gone, perhaps deleted by the reference, which knows nothing of checkpoints.
            self._changes.append(("delete from rollouts_1 where folder = ? and name = ?", (folder, name)))
            if file := RolloutFile.at(name):
                Checkpoint(self._home, file.thread_id).remove()
        return whole

    def _read_file(self, folder: str, name: str) -> Summary | None:
        if not (file := RolloutFile.at(f"{self._home}/{folder}/{name}")):
            raise ValueError(f"{name} is not the name of a rollout")
        stamp = _file_stamp(file.path)
        try:
            rollout = StoredRollout(self._home, file)
            return self._keep(file, NEVER_CURRENT if rollout.missing_base else stamp, rollout)
        except (OSError, RpcError, *MALFORMED) as error:
            log("info", "a rollout cannot be read", path=file.path, cause=str(error))
            return None

    def _keep(self, file: RolloutFile, stamp: str, rollout: Rollout) -> Summary:
        summary = summarize(rollout)
        summary.thread["path"] = None  # The home may move.
        data = packed(summary)
        folder, name = os.path.split(file.path.removeprefix(f"{self._home}/"))
        times = summary.created_at, summary.updated_at, summary.recency_at
        row = folder, name, stamp, file.thread_id, rollout.header.parent_id, file.newness, file.archived, *times, data
        self._changes.append(("replace into rollouts_1 values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row))
        return summary


def _file_stamp(path: str) -> str:
    try:
        stat = os.stat(path)
    except OSError:
        return "gone"
    return f"{stat.st_size} {stat.st_mtime_ns}"


def _folder_stamp(path: str) -> int | None:
    """None while the folder could change again within one tick of its file system's clock."""
    try:
        changed = os.stat(path).st_ctime_ns
    except OSError:
        return 0
    tick = 50_000_000 if changed % 1_000_000_000 else 2_000_000_000
    return changed if time.time_ns() - changed > tick else None
