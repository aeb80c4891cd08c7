"""The turns that a client sees, as a fold over a rollout's records. Items stay in the log until asked for."""

from typing import Any

from appserver.rollout.fold.context import ContextMark
from appserver.rollout.fold.turns import StoredItem, StoredTurn, Turns
from appserver.rollout.format.legacy_items import ITEM_OF
from appserver.rollout.format.records import Place
from appserver.rollout.format.shapes import number_or_none, text_or_none
from appserver.rollout.format.stored_items import PLAIN, wire_type
from appserver.rollout.format.stored_turns import load_error
from appserver.support.jsons import Json

_WIRE_TYPES = {kind[0].upper() + kind[1:]: kind for kind in PLAIN}


class History:
    """A thread's turns, and which of them each of the client's message ids went to."""

    def __init__(self) -> None:
        self.turns = Turns()
        self.reverted: set[str] = set()
        self.had_prompt = False
        self._client_ids: dict[str, str] = {}
        self._numbered = 0

    def position(self, turn_id: str | None) -> int | None:
        return self.turns.position(turn_id or "")

    def find(self, turn_id: str | None) -> StoredTurn | None:
        position = self.position(turn_id)
        return None if position is None else self.turns[position]

    def turn_of_client_id(self, client_id: str) -> StoredTurn | None:
        return self.find(self._client_ids.get(client_id))

    def open(self, turn_id: str, offset: int, mark: ContextMark) -> StoredTurn:
        self.turns.append(turn := StoredTurn(turn_id, offset, mark, self._numbered))
        return turn

    def describe(self, turn: StoredTurn, payload: Json) -> None:
        """Take what any of a turn's records says of it, so that the loss of one loses little."""
        attribution = payload.get("turn_attribution") or {}
        root_id = text_or_none(payload.get("root_turn_id")) or text_or_none(attribution.get("root_turn_id"))
        turn.root_id = turn.root_id or root_id
        turn.parent_id = turn.parent_id or text_or_none(attribution.get("parent_turn_id"))
        turn.started_at = turn.started_at or number_or_none(payload.get("started_at"))

    def close(self, turn: StoredTurn, payload: Json, place: Place) -> None:
        turn.usage_at = place if "usage" in payload else turn.usage_at
        turn.cause = payload["cause"] if payload.get("cause") in ("user", "shutdown") else None
        turn.error = load_error(payload["error"]) if payload.get("error") else turn.error
        turn.status = "interrupted" if payload["type"] == "turn_aborted" else "failed" if turn.error else "completed"
        turn.completed_at = number_or_none(payload.get("completed_at"))
        turn.duration_ms = number_or_none(payload.get("duration_ms"))

    def note_progress(self, turn: StoredTurn, payload: Json, place: Place) -> None:
        turn.usage_at = place if "usage" in payload else turn.usage_at
        if payload.get("stopped"):
            turn.cause = "user"
        elif payload.get("continued"):
            turn.status, turn.cause, turn.completed_at, turn.duration_ms = "inProgress", None, None, None

    def add_item(self, turn: StoredTurn, item: Json, place: Place) -> None:
        if (kind := _WIRE_TYPES.get(item["type"])) and text_or_none(item["id"]):
            self._add(turn, item["id"], StoredItem(kind, (place,)), item)

    def add_legacy_item(self, turn: StoredTurn, payload: Json, place: Place) -> None:
        kind = wire_type(ITEM_OF[payload["type"]])
        last = next(reversed(turn.items), None)
        if kind == "reasoning" and last and turn.items[last].type == kind:
            turn.items[last] = StoredItem(kind, (*turn.items[last].places, place))
            return
        if not (item_id := text_or_none(payload.get("call_id") or payload.get("item_id"))):
            self._numbered += 1
            item_id = f"item-{self._numbered}"
        self._add(turn, item_id, StoredItem(kind, (place,)), payload)

    def drop_from(self, position: int) -> StoredTurn:
        """Revert the turn at this position and all after it, and return the first of them."""
        dropped = self.turns.drop_from(position)
        self.reverted.update(turn.id for turn in dropped)
        self._numbered = dropped[0].numbered
        return dropped[0]

    def state(self) -> list[Any]:
        return [self.turns.state(), sorted(self.reverted), self.had_prompt, self._client_ids, self._numbered]

    def restore(self, state: list[Any]) -> None:
        turns, reverted, self.had_prompt, self._client_ids, self._numbered = state
        self.turns.restore(turns)
        self.reverted = set(reverted)

    def _add(self, turn: StoredTurn, item_id: str, item: StoredItem, fields: Json) -> None:
        turn.items[item_id] = item
        if item.type == "userMessage":
            self.had_prompt = True
            if client_id := text_or_none(fields.get("client_id")):
                self._client_ids[client_id] = turn.id
