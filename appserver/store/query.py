"""Which threads a list wants, and in what order."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from appserver.rollout.summary import Summary
from appserver.support.jsons import Json

SortKey = Literal["created_at", "updated_at", "recency_at"]
Position = tuple[int, str]  # A thread's value of the sort key, and its id.


@dataclass(frozen=True)
class Query:
    """A filter that is empty or None admits every thread.

    Each filter is written twice: in `admits` for the file store, and as SQL in `postgres/lists.py`.
    """

    count: int
    archived: bool = False
    key: SortKey = "created_at"
    descending: bool = True
    start: Position | None = None  # Inclusive.

    unlisted_too: bool = False  # Also those that have had no prompt.
    cwds: Collection[str] = ()
    providers: Collection[str] = ()
    source_kinds: Collection[str] = ()
    included_ids: Collection[str] = ()
    excluded_ids: Collection[str] = ()
    id_part: str | None = None
    name: str | None = None
    title_part: str | None = None  # Of the name or the first prompt, in the same case.
    parent_id: str | None = None
    ancestor_id: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)  # All of these.
    waiting: bool = False  # Only durable threads that wait for an answer.
    runnable: bool = False  # Only durable threads that have work.
    said: str | None = None  # A term for `rollout/message_search.py` to find. Each summary then has a snippet.

    def position(self, summary: Summary) -> Position:
        return getattr(summary, self.key), summary.thread["id"]

    def reaches(self, summary: Summary) -> bool:
        if not self.start:
            return True
        return self.position(summary) <= self.start if self.descending else self.position(summary) >= self.start

    def admits(self, summary: Summary) -> bool:
        """By all that a summary says. `archived`, `ancestor_id` and `said` are for the store to answer."""
        thread = summary.thread
        title = self.title_part
        return (
            (summary.listed or self.unlisted_too)
            and (not self.included_ids or thread["id"] in self.included_ids)
            and thread["id"] not in self.excluded_ids
            and (not self.id_part or self.id_part in thread["id"])
            and (not self.name or self.name == thread["name"])
            and (not self.cwds or thread["cwd"] in self.cwds)
            and (not title or title in thread["preview"] or title in (thread["name"] or ""))
            and (not self.providers or thread["modelProvider"] in self.providers)
            and (not self.source_kinds or any(kind in self.source_kinds for kind in source_kinds(thread["source"])))
            and self.labels.items() <= thread.get("labels", {}).items()
            and (not self.waiting or bool(summary.requests))
            and (not self.runnable or summary.runnable)
            and (not self.parent_id or thread["parentThreadId"] == self.parent_id)
        )


def source_kinds(source: str | Json) -> tuple[str, ...]:
    match source:
        case str():
            return (source,)
        case {"subAgent": "review" | "compact" as kind}:
            return "subAgent", f"subAgent{kind.capitalize()}"
        case {"subAgent": {"thread_spawn": _}}:
            return "subAgent", "subAgentThreadSpawn"
        case {"subAgent": _}:
            return "subAgent", "subAgentOther"
    return ("unknown",)
