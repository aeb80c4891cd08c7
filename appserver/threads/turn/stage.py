"""Where a turn's items are stored and then shown."""

from typing import Any

from appserver.protocol.items import ThreadItem
from appserver.rollout.fold.recovery import settling
from appserver.rollout.format.records import Record
from appserver.rollout.rollout import Rollout
from appserver.rpc.deltas import Stream
from appserver.support.clock import new_id, now_ms
from appserver.support.text import encodable
from appserver.threads.audience.audience import Audience


class TurnStage:
    """Stores each of a turn's items, and then tells the thread's audience."""

    def __init__(self, rollout: Rollout, audience: Audience, turn_id: str) -> None:
        self.ids = {"threadId": rollout.header.id, "turnId": turn_id}
        self.rollout = rollout
        self.audience = audience
        self.started: set[str] = set()  # The ids of the items that clients have been shown.
        self._taken: set[str] = set()

    def claim(self, item_id: object) -> str:
        """The model's id for an item, unless it gave none or has used it in this turn already."""
        usable = isinstance(item_id, str) and item_id and item_id not in self._taken and "\0" not in item_id
        self._taken.add(claimed := str(item_id) if usable else new_id())
        return claimed

    def notify(self, method: str, **params: object) -> None:
        self.audience.notify(method, self.ids | params)

    def warn(self, text: str) -> None:
        self.audience.notify("warning", {"message": encodable(text)})

    def stream(self, method: str, item_id: str, **params: object) -> Stream:
        return Stream(method, {**self.ids, "itemId": item_id, **params})

    def start(self, item: ThreadItem) -> None:
        self.started.add(item["id"])
        item["startedAtMs"] = item.get("startedAtMs") or now_ms()
        self.notify("item/started", item=item | {"completedAtMs": None}, startedAtMs=item["startedAtMs"])

    def complete(self, item: ThreadItem, *also: Record, settles: str | None = None) -> None:
        """If there is no room to store it, it still completes, and StorageError fails the turn."""
        item["completedAtMs"] = now_ms()
        records = [*self.rollout.fold.item_records(self.ids["turnId"], item), *also]
        try:
            self.rollout.append_or_keep(*settling(settles, records) if settles else records)
        finally:
            self.announce_end(item)

    def announce_end(self, item: ThreadItem) -> None:
        item["completedAtMs"] = item.get("completedAtMs") or now_ms()
        self.notify("item/completed", item=item, completedAtMs=item["completedAtMs"])

    def show(self, item: ThreadItem, *also: Record) -> None:
        self.start(item)
        self.complete(item, *also)

    async def output(self, item_id: str, text: str) -> None:
        self.audience.delta(self.stream("item/commandExecution/outputDelta", item_id), text)
        await self.audience.room()

    async def ask(self, method: str, **params: object) -> Any:
        return await self.audience.ask(method, self.ids | params)
