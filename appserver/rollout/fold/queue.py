"""The prompts that wait for a turn of their own, as a fold over `appserver_queue` records."""

from typing import Any

from appserver.protocol.queue import QueuedSubmission
from appserver.rollout.format.records import Record
from appserver.rollout.format.shapes import conforming
from appserver.support.jsons import Json


def queue_record(**change: object) -> Record:
    """Any of: `put` an entry, new or changed; `drop` an id; an `order` of ids; and whether the queue is `held`."""
    return Record("appserver_queue", change)


class Queue:
    """The entries in order, by id."""

    def __init__(self, entries: dict[str, QueuedSubmission] | None = None, held: bool = False) -> None:
        self.entries = entries or {}
        self.held = held  # By an interrupt, until a client starts an entry.

    def apply(self, change: Json) -> None:
        if "put" in change:
            entry: QueuedSubmission = conforming(QueuedSubmission, change["put"])
            self.entries[entry["id"]] = entry
        if "drop" in change:
            self.entries.pop(change["drop"], None)
        if "order" in change:
            self.entries = {key: self.entries[key] for key in change["order"] if key in self.entries} | self.entries
        self.held = change.get("held", self.held) is True and bool(self.entries)

    def state(self) -> list[Any]:
        return [self.entries, self.held]
