"""A fork is a full copy, so it needs nothing of its source and the reference reads it without conditions."""

import itertools
from collections.abc import Iterator

from appserver.rollout.header import Header
from appserver.rollout.records import Record, decode, encode
from appserver.rollout.rollout import Rollout
from appserver.rollout.storage import lines
from appserver.support.clock import iso

# These belong to the source alone.
_LEFT_BEHIND = ("session_meta", "appserver_goal", "appserver_read_state", "thread_goal_updated", "thread_rolled_back")
_OUTLAST_REVERTS = ("appserver_instructions", "appserver_extended")


def fork_lines(source: Rollout, header: Header, turns: int) -> Iterator[bytes]:
    """The lines of a fork with the first so many turns. What the source holds now is what is copied, whenever it is."""
    history = source.fold.history
    end = history.turns[turns].offset if turns < len(history.turns) else source.storage.size
    kept = {turn.id for turn in itertools.islice(history.turns, turns)}
    reverted, records = list(source.fold.reverted), decode(lines(source.storage))

    def copy() -> Iterator[bytes]:
        created, paginated, number = iso(header.created_ms), header.mode == "paginated", 0
        yield encode(header.to_record(), created, number, paginated)
        for (offset, _), line in records:
            if line is None or (payload := line["payload"]).get("type", line["type"]) in _LEFT_BEHIND:
                continue
            # A command may end during a later turn, and still belongs to its own.
            late = payload.get("type") in ("item_completed", "exec_command_end") and str(payload.get("turn_id")) in kept
            dropped = line["type"] not in _OUTLAST_REVERTS and any(offset in span for span in reverted)
            if late or (offset < end and not dropped):
                if "thread_id" in payload:
                    payload["thread_id"] = header.id
                number += 1
                record = Record(line["type"], payload, line.get("settles"))
                yield encode(record, line.get("timestamp", created), number, paginated)

    return copy()
