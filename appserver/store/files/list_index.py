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

from appserver.protocol.errors import RpcError
from appserver.rollout.format.records import MALFORMED
from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import Summary, summarize
from appserver.store.files.checkpoints import Checkpoint
from appserver.store.files.file_rollout import FileRollout
from appserver.store.files.layout import RolloutFile, file_stamp, find_folders, names_in
from appserver.store.files.sqlite_cache import SAVE_SECONDS
from appserver.store.query import Query
from appserver.support.clock import now_ms
from appserver.support.jsons import packed
from appserver.support.log import log

FEW = 500
NEVER_CURRENT = "unknown"  # A stamp that no file has, so that it is read each time.

# A change to what a row holds takes new names for the tables. Folders are relative to the home.
SCHEMA = """
drop table if exists folders_1;
drop table if exists rollouts_1;
drop table if exists folders_2;
drop table if exists rollouts_2;
create table if not exists folders_3 (folder text primary key, stamp int);
create table if not exists rollouts_3 (
    folder text, name text, stamp text, id text, parent_id text, newness text, archived int,
    created_at int, updated_at int, recency_at int, bases text, summary blob, durable int,
    primary key (folder, name)
);
create index if not exists rollouts_3_id on rollouts_3 (id, newness);
create index if not exists rollouts_3_parent_id on rollouts_3 (parent_id);
create index if not exists rollouts_3_created_at on rollouts_3 (archived, created_at, id);
create index if not exists rollouts_3_updated_at on rollouts_3 (archived, updated_at, id);
create index if not exists rollouts_3_recency_at on rollouts_3 (archived, recency_at, id);
create index if not exists rollouts_3_durable on rollouts_3 (archived, created_at, id) where durable;
"""


class Tables:
    """One use of the index. Changes wait for `commit`, so that no rollout is read while the database is locked."""

    def __init__(self, home: Path, db: sqlite3.Connection, loaded: Collection[str]) -> None:
        self._home = home
        self._db = db
        self._loaded = loaded
        self._changes: list[tuple[str, tuple[object, ...]]] = []
        self._saved = time.monotonic()

    def catch_up(self, thorough: bool) -> None:
        known = dict(self._db.execute("select folder, stamp from folders_3"))
        for folder in find_folders(self._home):
            stamp = _folder_stamp(f"{self._home}/{folder}")
            if (before := known.pop(folder, None)) != stamp or stamp is None or thorough:
                stamp = stamp if self._read_folder(folder) else None
                if stamp != before or stamp is None:
                    self._changes.append(("replace into folders_3 values (?, ?)", (folder, stamp)))
        for folder in known:
            self._changes += [(f"delete from {t} where folder = ?", (folder,)) for t in ("folders_3", "rollouts_3")]
        self.commit()

    def learn(self, rollouts: Collection[Rollout]) -> None:
        for rollout in rollouts:
            file = RolloutFile.at(str(rollout.log.path))
            if file and (stamp := file_stamp(file.path)).startswith(f"{rollout.log.size} "):  # It is unchanged.
                self._keep(file, stamp, rollout)

    def summaries(self, query: Query, only: set[str] | None) -> Generator[Summary, None, None]:
        order, compare = ("desc", "<=") if query.descending else ("asc", ">=")
        few = list(only) if only is not None and len(only) <= FEW else []  # Quicker to look up than to pass by.
        if only is not None and not only:
            return
        statement = f"""
            select folder, name, stamp, id, summary from rollouts_3 as this {"indexed by rollouts_3_id" if few else ""}
            where archived = ? {f"and ({query.key}, id) {compare} (?, ?)" if query.start else ""}
            {f"and id in ({', '.join('?' * len(few))})" if few else ""}
            {"and durable" if query.waiting or query.runnable else ""}
            and not exists (
                select 1 from rollouts_3 where id = this.id and (newness, folder) > (this.newness, this.folder)
            )
            order by {query.key} {order}, id {order}
        """
        with contextlib.closing(self._db.execute(statement, (query.archived, *(query.start or ()), *few))) as rows:
            for folder, name, stamp, thread_id, data in rows:
                if thread_id in self._loaded or (only is not None and thread_id not in only):
                    continue
                summary = Summary.unpack(data)
                path = f"{self._home}/{folder}/{name}"
                if stamp != file_stamp(path) or summary.updated_at > now_ms():  # The clock may have been put right.
                    if not (fresh := self._read_file(folder, name)):
                        continue
                    summary = fresh._replace(**{query.key: getattr(summary, query.key)})  # It keeps its place for now.
                summary.thread["path"] = path
                yield summary

    def commit(self) -> None:
        with self._db:
            for statement, values in self._changes:
                self._db.execute(statement, values)
        self._changes.clear()
        self._saved = time.monotonic()

    def descendants(self, thread_id: str) -> list[str]:
        query = """
            with recursive family (id) as (
                select ?1 union select child.id from rollouts_3 as child join family on parent_id = family.id
            )
            select id from family where id != ?1
        """
        return [found for (found,) in self._db.execute(query, (thread_id,))]

    def bases_of_others(self, thread_id: str) -> set[str]:
        rows = self._db.execute("select bases from rollouts_3 where bases != '' and id != ?", (thread_id,))
        return {base for (bases,) in rows for base in bases.split()}

    def _read_folder(self, folder: str) -> bool:
        """False if a file could not be read, so that it is tried again."""
        known = dict(self._db.execute("select name, stamp from rollouts_3 where folder = ?", (folder,)))
        whole, prefix = True, f"{self._home}/{folder}/"
        for name in names_in(prefix):
            stamp = known.pop(name, None)
            changed = stamp != file_stamp(prefix + name)
            if changed and (file := RolloutFile.at(name)) and (stamp is None or file.thread_id not in self._loaded):
                whole &= self._read_file(folder, name) is not None
                if time.monotonic() - self._saved > SAVE_SECONDS:
                    self.commit()
        for name in known:  # It is gone, perhaps deleted by the reference, which knows nothing of checkpoints.
            self._changes.append(("delete from rollouts_3 where folder = ? and name = ?", (folder, name)))
            if file := RolloutFile.at(name):
                Checkpoint(self._home, file.thread_id).remove()
        return whole

    def _read_file(self, folder: str, name: str) -> Summary | None:
        if not (file := RolloutFile.at(f"{self._home}/{folder}/{name}")):
            raise ValueError(f"{name} is not the name of a rollout")
        stamp = file_stamp(file.path)
        try:
            rollout = FileRollout(self._home, file)
            return self._keep(file, NEVER_CURRENT if rollout.missing_base else stamp, rollout)
        except (OSError, RpcError, *MALFORMED) as error:
            log("info", "a rollout cannot be read", path=file.path, cause=str(error))
            return None

    def _keep(self, file: RolloutFile, stamp: str, rollout: Rollout) -> Summary:
        summary = summarize(rollout)
        summary.thread["name"] = rollout.fold.name  # Names in the shared file are laid over it at each list.
        summary.thread["path"] = None  # The home may move.
        data = packed(summary)
        folder, name = os.path.split(file.path.removeprefix(f"{self._home}/"))
        bases = " ".join(rollout.base_ids if isinstance(rollout, FileRollout) else ())
        durable = rollout.header.durable
        times = summary.created_at, summary.updated_at, summary.recency_at
        row = folder, name, stamp, file.thread_id, rollout.header.parent_id, file.newness, file.archived, *times
        self._changes.append(
            ("replace into rollouts_3 values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (*row, bases, data, durable))
        )
        return summary


def _folder_stamp(path: str) -> int | None:
    """None while the folder could change again within one tick of its file system's clock."""
    try:
        changed = os.stat(path).st_ctime_ns
    except OSError:
        return 0
    tick = 50_000_000 if changed % 1_000_000_000 else 2_000_000_000
    return changed if time.time_ns() - changed > tick else None
