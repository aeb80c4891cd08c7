"""Changing a thread's queue. Each function gives the record to commit or refuses. The thread need not be loaded."""

from appserver.protocol.errors import RpcError
from appserver.protocol.items import UserInput
from appserver.protocol.queue import QueuedSubmission
from appserver.rollout.fold.queue import queue_record
from appserver.rollout.format.records import Record
from appserver.rollout.rollout import Rollout
from appserver.support.clock import new_id
from appserver.threads.state.user_input import check_prompt

MAX_ENTRIES = 1000


def added(rollout: Rollout, client_id: str, content: list[UserInput]) -> tuple[QueuedSubmission, list[Record]]:
    """A message that is queued or delivered already is not added again, so a client may send it twice."""
    entries = rollout.fold.queue.entries
    entry: QueuedSubmission = {"id": new_id(), "clientUserMessageId": client_id, "input": _checked(content)}
    if earlier := next((e for e in entries.values() if client_id and e["clientUserMessageId"] == client_id), None):
        return earlier, []
    if is_delivered(rollout, entry):
        return entry, []
    if len(entries) >= MAX_ENTRIES:
        raise RpcError(f"the queue is full: it holds at most {MAX_ENTRIES} submissions")
    return entry, [queue_record(put=entry)]


def updated(rollout: Rollout, entry_id: str, content: list[UserInput]) -> tuple[QueuedSubmission, Record]:
    entry: QueuedSubmission = {**find_entry(rollout, entry_id), "input": _checked(content)}
    return entry, queue_record(put=entry)


def reordered(rollout: Rollout, ids: list[str]) -> Record:
    if sorted(ids) != sorted(rollout.fold.queue.entries):
        raise RpcError("queue reorder must include every queued submission exactly once")
    return queue_record(order=ids)


def holding(rollout: Rollout) -> list[Record]:
    """After an interrupt, the entries wait until a client starts one."""
    queue = rollout.fold.queue
    return [queue_record(held=True)] if queue.entries and not queue.held else []


def find_entry(rollout: Rollout, entry_id: str | None) -> QueuedSubmission:
    """Without an id, the first."""
    entries = rollout.fold.queue.entries
    if entry_id is not None and entry_id not in entries:
        raise RpcError(f"queued submission not found: {entry_id[:80]}")
    if not entries:
        raise RpcError("queue is empty")
    return entries[next(iter(entries)) if entry_id is None else entry_id]


def is_delivered(rollout: Rollout, entry: QueuedSubmission) -> bool:
    return rollout.fold.history.turn_of_client_id(entry["clientUserMessageId"]) is not None


def _checked(content: list[UserInput]) -> list[UserInput]:
    if not content:
        raise RpcError("only user input can be added to the user-message queue")
    check_prompt(content)
    return content
