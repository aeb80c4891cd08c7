"""One response of the model, as it arrives: its events become items, context and tool calls."""

import asyncio
import contextlib
from dataclasses import dataclass

from appserver.protocol.items import AgentMessage, Reasoning, WebSearch
from appserver.protocol.responses_api import COMPACTIONS, OUTPUT_OF, fault_in, text_of
from appserver.providers.events import (
    Abandoned,
    Completed,
    Delta,
    Event,
    ItemAdded,
    ItemDone,
    Notice,
    SummaryPartAdded,
    Usage,
)
from appserver.rollout.fold.unfinished import turn_record
from appserver.rollout.format.stored_turns import store_usage
from appserver.rollout.rollout import StorageError
from appserver.rpc.messages import too_deep
from appserver.support.jsons import Json
from appserver.support.text import camel
from appserver.threads.turn.streamed_message import Message
from appserver.threads.turn.token_usage import count
from appserver.threads.turn.tool_calls import Calls
from appserver.threads.turn.turn import Turn

SAVE_SECONDS = 1

_REASONING = {
    "summary": ("item/reasoning/summaryTextDelta", "summaryIndex"),
    "reasoning": ("item/reasoning/textDelta", "contentIndex"),
}


@dataclass
class Outcome:
    """What came of asking the model once."""

    answer: AgentMessage | None = None  # Its last message with any text.
    worked: bool = False  # It said or called something.
    model_is_due: bool = False  # It is to be asked again, as after a call.


class ReplyReader:
    """Turns the events of one response into the turn's items."""

    def __init__(self, turn: Turn, calls: Calls, outcome: Outcome) -> None:
        self.completed: Completed | None = None
        self.spent: Usage | None = None
        self._turn = turn
        self._publisher = turn.publisher
        self._calls = calls
        self._outcome = outcome
        self._message: Message | None = None
        self._reasoning: Reasoning | None = None
        self._thoughts: dict[tuple[str, int], list[str]] = {}
        self._saving = asyncio.get_running_loop().call_later(SAVE_SECONDS, self._save)

    async def hear(self, events: list[Event]) -> None:
        for event in events:
            match event:
                case Delta(kind="text"):
                    (self._message or self._begin_message({})).add(event.text)
                case Delta():
                    self._think(event)
                case SummaryPartAdded():
                    item_id = (self._reasoning or self._begin_reasoning({}))["id"]
                    self._publisher.notify("item/reasoning/summaryPartAdded", itemId=item_id, summaryIndex=event.index)
                case ItemAdded(item={"type": "reasoning"}):
                    self._begin_reasoning(event.item)
                case ItemAdded():
                    self._begin_message(event.item)
                case ItemDone() if not fault_in(event.item) and not too_deep(event.item):
                    self._finish(event.item)
                case Completed():
                    self.completed = event
                    self.spend(event.usage)
                    self._note_progress(done=event.end_turn and not self._calls.made)
                case Abandoned():
                    self.spend(event.usage)
                case Notice():
                    self._publisher.warn(event.text)
        await self._publisher.audience.room()

    def spend(self, usage: Usage | None) -> None:
        if usage:
            self.spent = usage
            count(self._turn, usage)

    def close(self, keep: bool) -> None:
        """Complete what the stream left open. `keep` is false if the request is to be made again."""
        self._saving.cancel()
        try:
            self._cut_reasoning(keep)
        finally:
            self._cut_message(keep)

    def _note_progress(self, done: bool) -> None:
        turn = self._turn
        turn.state.rollout.append(turn_record(turn.id, usage=store_usage(turn.budget.usage), done=done))
        # A parent that waits finishes no response of its own, and its limits must hold if it is continued.
        for payer in map(turn.others.running, turn.budget.payer_ids):
            if payer and payer.accepting:
                with contextlib.suppress(StorageError):  # Its own next write fails it.
                    payer.state.rollout.append(turn_record(payer.id, usage=store_usage(payer.budget.usage)))

    def _save(self) -> None:
        self._saving = asyncio.get_running_loop().call_later(SAVE_SECONDS, self._save)
        if self._message:
            with contextlib.suppress(StorageError):  # The message's own write will fail the turn, if need be.
                self._message.save()

    def _finish(self, item: Json) -> None:
        turn = self._turn
        match item["type"]:
            case "message":
                message = self._message or self._begin_message(item)
                self._message = None
                message.finish(item)
                self._note(message.item)
                self._outcome.worked |= bool(text_of(item["content"]).strip())  # All of it may have been a plan.
            case "reasoning":
                shown = self._reasoning or self._begin_reasoning(item)
                self._reasoning = None
                shown["summary"] = [part["text"] for part in item["summary"]]
                shown["content"] = [part["text"] for part in item.get("content") or ()]
                self._publisher.complete(shown)
                turn.remember(item)
            case "web_search_call":
                self._publisher.show(_web_search(self._publisher.claim(item.get("id")), item.get("action")))
                turn.remember(item)
            case kind if kind in OUTPUT_OF:
                self._outcome.worked = True
                self._calls.start(item)
            case kind if kind not in COMPACTIONS:
                turn.remember(item)

    def _begin_message(self, added: Json) -> Message:
        self._cut_message(keep=True)
        self._message = self._turn.new_message(added)
        return self._message

    def _cut_message(self, keep: bool) -> None:
        message, self._message = self._message, None
        if message:
            message.cut_short(keep)
            self._note(message.item)

    def _note(self, item: AgentMessage) -> None:
        if item["text"].strip():
            self._outcome.answer, self._outcome.worked = item, True

    def _begin_reasoning(self, added: Json) -> Reasoning:
        self._cut_reasoning(keep=True)
        self._reasoning = {
            "type": "reasoning",
            "id": self._publisher.claim(added.get("id")),
            "summary": [],
            "content": [],
        }
        self._thoughts = {}
        self._publisher.start(self._reasoning)
        return self._reasoning

    def _think(self, delta: Delta) -> None:
        item = self._reasoning or self._begin_reasoning({})
        (method, index) = _REASONING[delta.kind]
        self._thoughts.setdefault((delta.kind, delta.index), []).append(delta.text)
        self._publisher.audience.delta(self._publisher.stream(method, item["id"], **{index: delta.index}), delta.text)

    def _cut_reasoning(self, keep: bool) -> None:
        """It stays out of the context, as a provider takes its reasoning back only whole."""
        item, self._reasoning = self._reasoning, None
        if item and keep and self._thoughts:
            for (kind, _), parts in sorted(self._thoughts.items()):
                (item["summary"] if kind == "summary" else item["content"]).append("".join(parts))
            self._publisher.complete(item)
        elif item:
            self._publisher.announce_end(item)


def _web_search(item_id: str, given: object) -> WebSearch:
    action: Json = {"type": "other"}
    if isinstance(given, dict) and given.get("type") in ("search", "open_page", "find_in_page"):
        action = {key: given[key] for key in ("query", "queries", "url", "pattern") if key in given}
        action["type"] = camel(given["type"])
    return {
        "type": "webSearch",
        "id": item_id,
        "query": str(action.get("query") or action.get("url") or ""),
        "action": action,
    }
