"""Where a turn's items are stored and then shown."""

import contextlib
from typing import Any

import anyio

from appserver.protocol.items import ThreadItem
from appserver.rollout.fold.in_flight import settling
from appserver.rollout.fold.unfinished import answer_record, open_item_record
from appserver.rollout.format.records import Record
from appserver.rollout.rollout import Rollout, StorageError
from appserver.rpc.outbox import Stream
from appserver.support.clock import new_id, now_ms
from appserver.support.jsons import Json, to_text
from appserver.support.text import cut_middle, fingerprint, legible
from appserver.threads.audience.audience import Audience

CALL_ITEMS = ("commandExecution", "fileChange", "mcpToolCall", "dynamicToolCall", "collabAgentToolCall")
_DIFFER_EACH_TIME = ("startedAtMs", "approvalId")
LISTED_DIFF = 64 << 10  # Bytes of each file's diff, in a request that waits.


class ItemPublisher:
    """Stores each of a turn's items, and then tells the thread's audience."""

    def __init__(self, rollout: Rollout, audience: Audience, turn_id: str) -> None:
        self.ids = {"threadId": rollout.header.id, "turnId": turn_id}
        self.rollout = rollout
        self.audience = audience
        self.started: set[str] = set()  # The ids of the items that clients have been shown.
        self.asked_at: dict[str, float] = {}  # When each stored request was sent, by the event loop's clock.
        self.withheld: set[str] = set()  # Items that are not to complete, as their calls will be planned again.
        self._taken: set[str] = set()
        self._patches: dict[str, Any] = {}  # The changes of each patch that is under way.

    def claim(self, item_id: object) -> str:
        """The model's id for an item, unless it gave none or has used it in this turn already."""
        usable = isinstance(item_id, str) and item_id and item_id not in self._taken and "\0" not in item_id
        self._taken.add(claimed := str(item_id) if usable else new_id())
        return claimed

    def notify(self, method: str, **params: object) -> None:
        self.audience.notify(method, self.ids | params)

    def warn(self, text: str) -> None:
        self.audience.notify("warning", {"message": legible(text)})

    def stream(self, method: str, item_id: str, **params: object) -> Stream:
        return Stream(method, {**self.ids, "itemId": item_id, **params})

    def start(self, item: ThreadItem) -> None:
        self.started.add(item["id"])
        item["startedAtMs"] = item.get("startedAtMs") or now_ms()
        if item["type"] == "fileChange":
            self._patches[item["id"]] = item["changes"]
        if item["type"] in CALL_ITEMS and self.rollout.stored:
            self._store_in_case_of_a_crash(item)
        self.notify("item/started", item=item | {"completedAtMs": None}, startedAtMs=item["startedAtMs"])

    def complete(self, item: ThreadItem, *also: Record, settles: str | None = None) -> None:
        """If there is no room to store it, it still completes, and StorageError fails the turn."""
        self._patches.pop(item["id"], None)
        if item["id"] in self.withheld:
            return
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
        """For a tool whose work is to ask."""
        result = await self.ask_about(call_id := str(params.get("callId") or params["itemId"]), method, params)
        if self.rollout.header.durable:
            await self._confirm(call_id)
        return result

    async def ask_about(self, call_id: str, method: str, params: Json) -> Any:
        """The client's result, or None after an error. The caller confirms the log before it acts on that."""
        params = self.ids | params
        if not (self.rollout.header.durable and self.rollout.fold.unfinished.turn):
            return await self.audience.ask(method, params)
        # An answer holds only for the very question that it was given to.
        asked = fingerprint(to_text([call_id, method, {k: v for k, v in params.items() if k not in _DIFFER_EACH_TIME}]))
        await self.rollout.settled()
        if not (request := self._stored_request(asked)):
            request = {"id": new_id(), "call_id": call_id, "asked": asked, "method": method, "params": params}
            if changes := self._patches.get(call_id):  # Whoever finds the request in a list has not seen its item.
                request["changes"] = [one | {"diff": cut_middle(one["diff"], LISTED_DIFF)} for one in changes]
            self.rollout.append(Record("appserver_request", request))
            await self._confirm(call_id)
        if "result" not in (self._stored_request(asked) or request):
            self.asked_at[request["id"]] = anyio.current_time()
            result = await self.audience.ask(method, request["params"], request["id"])
            with anyio.CancelScope(shield=True):  # The client will not answer again, even if the turn is handed over.
                await self.rollout.settled()
            if "result" not in (self._stored_request(asked) or request):  # The first answer counts.
                self.rollout.append(answer_record(request["id"], result))
        return (self._stored_request(asked) or request).get("result")

    async def _confirm(self, call_id: str) -> None:
        try:
            await self.rollout.confirm()
        except StorageError:
            self.withheld.add(call_id)  # The call has not failed: it is taken up when the store is back.
            raise

    def _stored_request(self, asked: str) -> Json | None:
        turn = self.rollout.fold.unfinished.turn
        return next((one for one in turn.requests.values() if one.get("asked") == asked), None) if turn else None

    def _store_in_case_of_a_crash(self, item: ThreadItem) -> None:
        failed: Any = {**item, "status": "failed", "completedAtMs": item["startedAtMs"]}
        if item["type"] == "fileChange":  # A diff may be long, and the call itself is stored.
            failed["changes"] = [{**change, "diff": ""} for change in item["changes"]]
        records = self.rollout.fold.item_records(self.ids["turnId"], failed)
        if self.rollout.keeps(records[0]):
            with contextlib.suppress(StorageError):  # The turn's next write fails it.
                self.rollout.append(open_item_record(self.ids["turnId"], item["id"], records))
