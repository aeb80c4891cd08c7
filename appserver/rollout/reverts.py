"""The records of a revert. We go by the turn's id, and the reference by a count.

It drops that many user messages from the context and, in a legacy thread, that many turns from the history. A steer
or a turn without a prompt makes the two differ, so the smaller is made up with blanks, which the revert drops too.
"""

from appserver.protocol.responses import message
from appserver.rollout.format import tags
from appserver.rollout.format.records import Record, event, response_item
from appserver.rollout.rollout import Rollout
from appserver.support.clock import new_id
from appserver.support.jsons import Json

_UNCOUNTED = (*tags.REFERENCE_NOTES, tags.HOOK_PROMPT)


def revert_records(rollout: Rollout, position: int) -> list[Record]:
    """They drop the turn at this position, and all after it."""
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
