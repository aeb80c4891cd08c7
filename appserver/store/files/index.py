"""A cache of summaries, so that a list opens only the rollouts that have changed. Losing it loses nothing."""

import contextlib
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TypeVar

from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import Summary
from appserver.store.files.tables import SCHEMA, Scan, Tables
from appserver.support.files import make_folder
from appserver.support.log import log

T = TypeVar("T")


class Index:
    """Every method blocks, and is meant for a worker thread."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._path = home / "appserver" / "index.sqlite"
        self._lock = threading.Lock()
        self._memory: sqlite3.Connection | None = None
        self._passed_over: set[str] | None = None  # The threads that were loaded when every file was last checked.

    def scan(self, scan: Scan, loaded: Collection[str], take: Callable[[Iterator[Summary]], T]) -> T:
        """Give `take` the summaries in order, but for those of loaded threads, which their owner knows better."""
        if thorough := self._must_check_every_file(scan, loaded):
            self._passed_over = set(loaded)

        def work(tables: Tables) -> T:
            tables.catch_up(thorough)
            with contextlib.closing(tables.summaries(scan)) as summaries:
                return take(summaries)

        return self._use(work, loaded)

    def descendants(self, thread_id: str) -> list[str]:
        """The sub-agents that a thread spawned, and theirs, each after its parent."""

        def work(tables: Tables) -> list[str]:
            tables.catch_up(thorough=False)
            return tables.descendants(thread_id)

        return self._use(work)

    def refresh(self) -> None:
        self._use(lambda tables: tables.catch_up(thorough=False))

    def learn(self, rollouts: Collection[Rollout]) -> None:
        """Take the summaries of threads that were loaded here, so that no list has to read them again."""
        self._use(lambda tables: tables.learn(rollouts))

    def _must_check_every_file(self, scan: Scan, loaded: Collection[str]) -> bool:
        """An append changes a thread's place in these orders, so their first page checks.

        A later page need not, unless a thread that the check passed over, as it was loaded, has been unloaded since.
        """
        if scan.key == "created_at":
            return False
        return not scan.start or self._passed_over is None or not self._passed_over.issubset(loaded)

    def _use(self, work: Callable[[Tables], T], loaded: Collection[str] = ()) -> T:
        def run(db: sqlite3.Connection) -> T:
            tables = Tables(self._home, db, loaded)
            result = work(tables)
            tables.commit()
            return result

        with self._lock:
            for _ in range(2):
                try:
                    with contextlib.closing(self._connect()) as db:
                        return run(db)
                except (sqlite3.OperationalError, OSError) as error:  # Locked, read-only or full.
                    log("info", "the index is unavailable", cause=str(error))
                    break
                except (sqlite3.DatabaseError, ValueError, TypeError, LookupError) as error:
                    log("info", "the index is damaged; rebuilding it", cause=str(error))
                    for path in self._path.parent.glob(self._path.name + "*"):
                        with contextlib.suppress(OSError):
                            path.unlink()
            if self._memory is None:
                self._memory = sqlite3.connect(":memory:", check_same_thread=False)
                self._memory.executescript(SCHEMA)
            return run(self._memory)

    def _connect(self) -> sqlite3.Connection:
        make_folder(self._path.parent)
        if not self._path.exists():
            self._path.touch(0o600)
        db = sqlite3.connect(self._path, timeout=0.2)
        db.executescript(SCHEMA)
        return db
