"""A cache of summaries, so that a list opens only the rollouts that have changed. Losing it loses nothing."""

import contextlib
import sqlite3
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TypeVar

from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import Summary
from appserver.store.files.database import CacheDatabase
from appserver.store.files.tables import SCHEMA, Tables
from appserver.store.query import Query

T = TypeVar("T")


class Index:
    """The summary of each rollout in a home. Every method blocks, and is meant for a worker thread."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._database = CacheDatabase(home / "appserver" / "index.sqlite", SCHEMA)
        self._passed_over: set[str] | None = None  # The threads that were loaded when every file was last checked.

    def scan(
        self, query: Query, loaded: Collection[str], only: set[str] | None, take: Callable[[Iterator[Summary]], T]
    ) -> T:
        """Give `take` the summaries in order, but for those of loaded threads, which their owner knows better."""
        if thorough := self._must_check_every_file(query, loaded):
            self._passed_over = set(loaded)

        def work(tables: Tables) -> T:
            tables.catch_up(thorough)
            with contextlib.closing(tables.summaries(query, only)) as summaries:
                return take(summaries)

        return self._use(work, loaded)

    def descendants(self, thread_id: str) -> list[str]:
        """The sub-agents that a thread spawned, and theirs, each after its parent."""

        def work(tables: Tables) -> list[str]:
            tables.catch_up(thorough=False)
            return tables.descendants(thread_id)

        return self._use(work)

    def needed_by_others(self, thread_id: str, rollout_ids: set[str]) -> bool:
        """Whether one of the reference's forks goes on from any of these rollouts."""

        def work(tables: Tables) -> bool:
            tables.catch_up(thorough=False)
            return not rollout_ids.isdisjoint(tables.bases_of_others(thread_id))

        return self._use(work)

    def refresh(self) -> None:
        self._use(lambda tables: tables.catch_up(thorough=False))

    def learn(self, rollouts: Collection[Rollout]) -> None:
        """Take the summaries of threads that were loaded here, so that no list has to read them again."""
        self._use(lambda tables: tables.learn(rollouts))

    def _must_check_every_file(self, query: Query, loaded: Collection[str]) -> bool:
        """An append changes a thread's place in these orders, so their first page checks.

        A later page need not, unless a thread that the check passed over, as it was loaded, has been unloaded since.
        """
        if query.key == "created_at":
            return False
        return not query.start or self._passed_over is None or not self._passed_over.issubset(loaded)

    def _use(self, work: Callable[[Tables], T], loaded: Collection[str] = ()) -> T:
        def run(db: sqlite3.Connection) -> T:
            tables = Tables(self._home, db, loaded)
            result = work(tables)
            tables.commit()
            return result

        return self._database.use(run)
