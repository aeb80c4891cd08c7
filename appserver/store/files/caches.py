"""Answering lists and searches from the caches of a home. Every method blocks, and is meant for a worker thread."""

import contextlib
import heapq
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import Summary
from appserver.store.files.checkpoints import AT_UNLOAD, Checkpoint
from appserver.store.files.index import Index
from appserver.store.files.texts import Texts
from appserver.store.query import Query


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
