"""Answering lists and searches from the caches of a home. Every method blocks, and is meant for a worker thread."""

import contextlib
import heapq
import itertools
import sqlite3
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TypeVar

from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import Summary
from appserver.store.files.checkpoints import AT_UNLOAD, Checkpoint
from appserver.store.files.list_index import SCHEMA, Tables
from appserver.store.files.search_index import Texts
from appserver.store.files.sqlite_cache import CacheDatabase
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


class Caches:
    """The index of summaries, the index of what was said, and the checkpoints. Losing any of them loses nothing."""

    def __init__(self, home: Path) -> None:
        self.index = Index(home)
        self._home = home
        self._texts = Texts(home)

    def select(self, query: Query, live: list[Summary], names: dict[str, str]) -> list[Summary]:
        """`live` are the threads that this process is writing, which it knows better than the index does."""
        only = set(self.index.descendants(query.ancestor_id)) if query.ancestor_id else None
        if query.included_ids:  # The index then looks them up, instead of passing by all the others.
            only = set(query.included_ids) if only is None else only.intersection(query.included_ids)
        if not query.said:
            return self._select(query, live, names, only, lambda _: None)

        def among(candidates: set[str], snippet_of: Callable[[str], str | None]) -> list[Summary]:
            return self._select(query, live, names, candidates if only is None else candidates & only, snippet_of)

        return self._texts.search(query.said, among)

    def learn(self, closed: list[Rollout]) -> None:
        """Keep what is known of these, so that the next list or resume need not read them again."""
        current = list(filter(_is_its_file, closed))
        for rollout in current:
            (checkpoint := Checkpoint(self._home, rollout.header.id)).save(rollout, AT_UNLOAD)
            if not _is_its_file(rollout):  # It may have been deleted just now.
                checkpoint.remove()
        if current:
            self.index.learn(current)

    def forget(self, thread_id: str) -> None:
        """The thread has been deleted, and its words must go too."""
        self.index.refresh()
        self._texts.forget(thread_id)

    def _select(
        self,
        query: Query,
        live: list[Summary],
        names: dict[str, str],
        only: set[str] | None,
        snippet_of: Callable[[str], str | None],
    ) -> list[Summary]:
        own = [summary for summary in live if query.reaches(summary) and (only is None or summary.thread["id"] in only)]
        own = [] if query.archived else sorted(own, key=query.position, reverse=query.descending)

        def admitted(indexed: Iterator[Summary]) -> Iterator[Summary]:
            for summary in heapq.merge(own, indexed, key=query.position, reverse=query.descending):
                thread = summary.thread
                thread["name"] = names.get(thread["id"], thread["name"])
                if query.admits(summary) and ((snippet := snippet_of(thread["id"])) or not query.said):
                    yield summary._replace(snippet=snippet)

        loaded = {summary.thread["id"] for summary in live}
        return self.index.scan(query, loaded, only, lambda rest: list(itertools.islice(admitted(rest), query.count)))


def _is_its_file(rollout: Rollout) -> bool:
    """Whether the file holds all that was folded, and nothing else."""
    with contextlib.suppress(OSError):
        if rollout.log.path and rollout.folded and not rollout.header.history_base:
            return rollout.log.path.stat().st_size == rollout.log.size
    return False
