"""A cache of summaries, so that a list opens only the rollouts that have changed. Losing it loses nothing."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from appserver.protocol.errors import RpcError
from appserver.rollout.layout import RolloutFile, current_files, find_files
from appserver.rollout.opening import StoredRollout
from appserver.rollout.summary import Summary, summarize
from appserver.support.files import make_folder
from appserver.support.jsons import dumps, loads
from appserver.support.log import log

T = TypeVar("T")
SortKey = Literal["created_at", "updated_at", "recency_at"]

# A change to what a row holds takes a new name for the table.
SCHEMA = """
pragma synchronous = off;
pragma secure_delete = on;
create table if not exists threads_1 (
    id text primary key, path text, stamp text, archived int,
    created_at int, updated_at int, recency_at int, summary blob
);
create index if not exists by_created_at on threads_1 (archived, created_at, id);
create index if not exists by_updated_at on threads_1 (archived, updated_at, id);
create index if not exists by_recency_at on threads_1 (archived, recency_at, id);
"""


class Scan(NamedTuple):
    archived: bool = False
    key: SortKey = "created_at"
    descending: bool = True
    start: tuple[int, str] | None = None  # The key and id to begin at, inclusive.


class Index:
    """Every method blocks, and is meant for a worker thread."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._path = home / "appserver" / "index.sqlite"
        self._lock = threading.Lock()
        self._memory: sqlite3.Connection | None = None
        self._passed_over: set[str] | None = None  # The threads that were loaded at the last catching up.

    def scan(self, scan: Scan, loaded: Collection[str], take: Callable[[Iterator[Summary]], T]) -> T:
        """Give `take` the summaries in order, but for those of loaded threads, which their owner knows better."""

        def run(db: sqlite3.Connection, fresh: bool) -> T:
            # Later pages go on in the order that the first one saw.
            current = self._passed_over is not None and self._passed_over.issubset(loaded)
            if fresh or not (scan.start and current and db.execute("select 1 from threads_1 limit 1").fetchone()):
                self._catch_up(db, loaded)
                self._passed_over = set(loaded)
            with contextlib.closing(_select(db, scan)) as rows:
                return take(self._summary(path, data) for thread_id, path, data in rows if thread_id not in loaded)

        with self._lock:
            for _ in range(2):
                try:
                    with contextlib.closing(self._connect()) as db:
                        return run(db, False)
                except (sqlite3.OperationalError, OSError) as error:  # Locked, read-only or full.
                    log("info", "the index is unavailable", cause=str(error))
                    break
                except (sqlite3.DatabaseError, ValueError, TypeError) as error:
                    log("info", "the index is damaged; rebuilding it", cause=str(error))
                    for path in self._path.parent.glob(self._path.name + "*"):
                        path.unlink(missing_ok=True)
            if self._memory is None:
                self._memory = sqlite3.connect(":memory:", check_same_thread=False)
                self._memory.executescript(SCHEMA)
            return run(self._memory, True)

    def _connect(self) -> sqlite3.Connection:
        make_folder(self._path.parent)
        if not self._path.exists():
            self._path.touch(0o600)
        db = sqlite3.connect(self._path, timeout=0.2)
        db.executescript(SCHEMA)
        return db

    def _catch_up(self, db: sqlite3.Connection, loaded: Collection[str]) -> None:
        known = dict(db.execute("select id, path || stamp from threads_1"))
        skip = len(str(self._home)) + 1
        rows = []
        for thread_id, file in current_files(find_files(self._home)).items():
            stamp = _stamp(file)
            if known.pop(thread_id, None) != file.path[skip:] + stamp and thread_id not in loaded:
                try:
                    summary = summarize(StoredRollout(self._home, file))
                except (OSError, RpcError) as error:
                    log("info", "a rollout cannot be read", path=file.path, cause=str(error))
                    known[thread_id] = None
                    continue
                summary.thread["path"] = None
                times = summary.created_at, summary.updated_at, summary.recency_at
                data = bytes(memoryview(dumps(tuple(summary))))
                rows.append((thread_id, file.path[skip:], stamp, file.archived, *times, data))
        if rows or known:
            with db:
                db.executemany("replace into threads_1 values (?, ?, ?, ?, ?, ?, ?, ?)", rows)
                db.executemany("delete from threads_1 where id = ?", [(thread_id,) for thread_id in known])

    def _summary(self, path: str, data: bytes) -> Summary:
        summary = Summary(*loads(data))
        summary.thread["path"] = f"{self._home}/{path}"
        return summary


def _stamp(file: RolloutFile) -> str:
    try:
        stat = os.stat(file.path)
    except OSError:
        return ""
    return f" {stat.st_size} {stat.st_mtime_ns}"


def _select(db: sqlite3.Connection, scan: Scan) -> sqlite3.Cursor:
    order, compare = ("desc", "<=") if scan.descending else ("asc", ">=")
    after = f"and ({scan.key}, id) {compare} (?, ?)" if scan.start else ""
    query = (
        f"select id, path, summary from threads_1 where archived = ? {after} order by {scan.key} {order}, id {order}"
    )
    return db.execute(query, (scan.archived, *(scan.start or ())))
