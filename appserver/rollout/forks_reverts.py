"""Cutting a rollout at a turn: the copy that a fork starts from, and the records of a revert.

A fork is a full copy, so it needs nothing of its source and the reference reads it without conditions.
"""

import bisect
import itertools
from collections.abc import Iterator

from appserver.protocol.responses_api import message
from appserver.rollout.fold.fold import TURN_ENDS
from appserver.rollout.format import message_markers
from appserver.rollout.format.header import Header
from appserver.rollout.format.records import Record, decode, encode, event, response_item
from appserver.rollout.log import lines
from appserver.rollout.rollout import Rollout
from appserver.support.clock import iso, new_id
from appserver.support.jsons import Json

# These belong to the source alone.
_LEFT_BEHIND = (
    "session_meta",
    "appserver_goal",
    "appserver_queue",
    "appserver_turn",  # Or a fork could run a call that its source runs too.
    "appserver_request",
    "appserver_config",
    "appserver_git",
    "appserver_read_state",
    "thread_goal_updated",
    "thread_rolled_back",
)
_OUTLAST_REVERTS = (
    "appserver_instructions",
    "appserver_extended",
    "appserver_snapshot",
    "appserver_restore",
    "thread_settings_applied",
)
# A command may end during a later turn, and still belongs to its own.
_MAY_COME_LATE = ("item_completed", "exec_command_end")

_UNCOUNTED = (*message_markers.REFERENCE_NOTES, message_markers.HOOK_PROMPT)


class Cut:
    """What a fork takes of its source: what that holds now, whenever the copying is done."""

    def __init__(self, source: Rollout, turns: int, last_turn_id: str | None) -> None:
        """The first so many turns. With `last_turn_id`, not even what was injected after the last of them."""
        history = source.fold.history
        self._records = decode(lines(source.log))
        self._end = history.turns[turns].offset if turns < len(history.turns) else source.log.size
        self._last_turn_id = last_turn_id
        self._kept = {turn.id for turn in itertools.islice(history.turns, turns)}
        self._reverted = set(history.reverted)
        self._reverted_edges = _edges(source.fold.reverted)

    def lines(self, header: Header) -> Iterator[bytes]:
        created = iso(header.created_ms)
        paginated = header.mode == "paginated"
        yield encode(header.to_record(), created, 0, paginated)
        for number, line in enumerate(self._taken(), 1):
            if "thread_id" in line["payload"]:
                line["payload"]["thread_id"] = header.id
            record = Record(line["type"], line["payload"], line.get("settles"))
            yield encode(record, line.get("timestamp", created), number, paginated)

    def _taken(self) -> Iterator[Json]:
        for (offset, _), line in self._records:
            if line is None:
                continue
            kind = line["payload"].get("type") if line["type"] == "event_msg" else line["type"]
            turn_id = str(line["payload"].get("turn_id"))
            if self._belongs(kind, turn_id, offset):
                yield line
            if kind in TURN_ENDS and turn_id == self._last_turn_id:
                self._end = min(self._end, offset)

    def _belongs(self, kind: object, turn_id: str, offset: int) -> bool:
        if kind in _LEFT_BEHIND or turn_id in self._reverted:
            return False
        if kind in _MAY_COME_LATE and turn_id in self._kept:
            return True
        reverted = bisect.bisect(self._reverted_edges, offset) % 2
        return offset < self._end and (kind in _OUTLAST_REVERTS or not reverted)


def _edges(spans: list[range]) -> list[int]:
    """Where the stretches that they cover begin and end, in turn. A later revert may cover earlier ones."""
    edges: list[int] = []
    for span in sorted(spans, key=lambda span: span.start):
        if edges and span.start <= edges[-1]:
            edges[-1] = max(edges[-1], span.stop)
        else:
            edges += [span.start, span.stop]
    return edges


def revert_records(rollout: Rollout, position: int) -> list[Record]:
    """They drop the turn at this position, and all after it. We go by the turn's id, and the reference by a count.

    It drops that many user messages from the context and, in a legacy thread, that many turns from the history. A steer
    or a turn without a prompt makes the two differ, so the smaller is made up with blanks, which the revert drops too.
    """
    turns = list(rollout.fold.history.turns.walk(position))
    messages = sum(map(_counts, rollout.fold.context.everything(rollout.payload_at, turns[0].mark.length)))
    count, blanks = messages, []
    if rollout.header.mode == "legacy":
        count = max(messages, len(turns))
        for blank in (new_id() for _ in range(count - len(turns))):
            blanks += [event("task_started", turn_id=blank), event("task_complete", turn_id=blank)]
        blanks += [response_item(message("user", "(reverted)"))] * (count - messages)
    return [*blanks, event("thread_rolled_back", turn_id=turns[0].id, num_turns=count)]


def _counts(item: Json) -> bool:
    said = item["type"] == "message" and item["role"] == "user"
    return said and not any(part.get("text", "").lstrip().startswith(_UNCOUNTED) for part in item["content"])
