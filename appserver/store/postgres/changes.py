"""What one commit carries: a rollout's new bytes, and the rows for lists and searches that follow from them."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from appserver.rollout.message_search import Utterance, caseless, utterances
from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import Summary, summarize
from appserver.store.postgres import search_grams
from appserver.store.postgres.connections import key, raw
from appserver.store.query import source_kinds
from appserver.support.jsons import Json, packed, to_text

PIECE_BYTES = 2 << 20


class SummaryRow(NamedTuple):
    """A thread's row of `summaries`, in the order of its columns after the id."""

    archived: bool
    listed: bool
    parent_id: str | None
    source_kind: str
    cwd_digest: bytes
    provider_digest: bytes
    created_at: int
    updated_at: int
    recency_at: int
    summary: bytes
    labels: list[bytes]
    waiting: bool | None  # These two are None unless the thread is durable.
    runnable: bool | None


class Shown(NamedTuple):
    """All that a list shows of a thread. A part that is None is left as it is."""

    listing: SummaryRow | None = None
    preview: str | None = None

    def beyond(self, stored: "Shown") -> "Shown":
        return Shown(
            None if self.listing == stored.listing else self.listing,
            None if self.preview == stored.preview else self.preview,
        )


@dataclass(frozen=True)
class RolloutChange:
    """A rollout from `start` to `end`, taken at one moment."""

    start: int
    end: int
    running: str | None
    shown: Shown
    said: list[Utterance]
    reverted: list[str]

    @classmethod
    def of(cls, rollout: Rollout, start: int, running: str | None) -> "RolloutChange":
        end = rollout.log.size
        if end == start:
            return cls(start, end, running, _shown(rollout) if end else Shown(), [], [])
        reverts = rollout.fold.reverted
        reverted = list(rollout.fold.history.reverted) if reverts and reverts[-1].stop > start else []
        return cls(start, end, running, _shown(rollout), list(utterances(rollout, start)), reverted)

    def pieces(self, stored: Shown) -> Iterator[tuple[range, Json]]:
        """The bytes that each statement carries, and its other values. For a long change, it is work for a worker."""
        count = max(1, math.ceil((self.end - self.start) / PIECE_BYTES))
        listing, preview = self.shown.beyond(stored)
        for number in range(count):
            start = self.start + number * PIECE_BYTES
            said = self.said[len(self.said) * number // count : len(self.said) * (number + 1) // count]
            folded = [caseless(utterance.text) for utterance in said]
            values = {
                "running": None if self.running is None else raw(self.running),
                **(listing._asdict() if listing else dict.fromkeys(SummaryRow._fields)),
                "preview": None if preview is None else raw(preview),
                "preview_grams": None if preview is None else search_grams.of_text(preview),
                "reverted": [] if number else list(map(raw, self.reverted)),
                "turn_ids": [raw(utterance.turn_id) for utterance in said],
                "texts": [raw(utterance.text) for utterance in said],
                "caseless": list(map(raw, folded)),
                "grams": list(map(search_grams.of_text, folded)),
            }
            yield range(start, min(self.end, start + PIECE_BYTES)), values
            listing = preview = None


def digest(text: str) -> bytes:
    return hashlib.blake2b(raw(text), digest_size=16).digest()


def label_digests(labels: Mapping[str, str]) -> list[bytes]:
    return [digest(to_text(label)) for label in labels.items()]


def _shown(rollout: Rollout) -> Shown:
    summary = _summary_after_a_crash(rollout)
    thread = summary.thread
    preview = thread["preview"]
    thread["preview"], thread["name"] = "", None  # `titles` has these.
    parent_id = thread["parentThreadId"]
    listing = SummaryRow(
        archived=rollout.archived,
        listed=summary.listed,
        parent_id=parent_id and key(parent_id),
        source_kind=source_kinds(thread["source"])[-1],
        cwd_digest=digest(thread["cwd"]),
        provider_digest=digest(thread["modelProvider"]),
        created_at=summary.created_at,
        updated_at=summary.updated_at,
        recency_at=summary.recency_at,
        summary=packed(summary),
        labels=label_digests(rollout.header.labels),
        waiting=bool(summary.requests) if rollout.header.durable else None,
        runnable=summary.runnable if rollout.header.durable else None,
    )
    return Shown(listing, preview)


def _summary_after_a_crash(rollout: Rollout) -> Summary:
    """A first prompt that is acknowledged may still be waiting for its place, and its thread must be listed."""
    summary = summarize(rollout)
    if summary.listed or not rollout.fold.unsettled():
        return summary
    recovered = Rollout(rollout.header, rollout.log)
    recovered.recover()
    return summarize(recovered)
