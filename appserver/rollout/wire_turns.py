"""A rollout's turns and items, as clients are shown them."""

from collections.abc import Iterable, Iterator

from appserver.protocol.items import ThreadItem
from appserver.protocol.turns import ItemsView, WireTurn
from appserver.rollout.fold.turns import StoredTurn
from appserver.rollout.format import legacy_items
from appserver.rollout.format.records import MALFORMED
from appserver.rollout.format.shapes import number_or_none
from appserver.rollout.format.stored_items import load_item
from appserver.rollout.format.stored_turns import load_usage
from appserver.rollout.rollout import Rollout


def shown_items(rollout: Rollout, turn: StoredTurn, ids: Iterable[str]) -> Iterator[ThreadItem]:
    """One whose record is damaged is left out."""
    for item_id in ids:
        payloads = [rollout.payload_at(place) for place in turn.items[item_id].places]
        first = payloads[0]
        try:
            legacy = first["type"] != "item_completed"
            item = load_item(legacy_items.from_events(payloads, item_id) if legacy else first["item"])
        except MALFORMED:
            continue
        item["startedAtMs"] = number_or_none(first.get("started_at_ms"))
        item["completedAtMs"] = number_or_none(first.get("completed_at_ms")) or None
        yield item


def shown_turn(rollout: Rollout, turn: StoredTurn, view: ItemsView, with_usage: bool = False) -> WireTurn:
    """A turn that has no end and is not running was cut off, unless it is a durable thread's and will go on."""
    ids = [] if view == "notLoaded" else list(turn.items)
    if view == "summary":
        ids = turn.ids_of("userMessage")[:1] + turn.ids_of("agentMessage")[-1:]
    ended = "interrupted" if turn.status == "inProgress" else turn.status
    left = rollout.fold.unfinished.to_continue if rollout.header.durable else None
    goes_on = turn.id in (rollout.running, left and left.id)
    shown: WireTurn = {
        "id": turn.id,
        "rootTurnId": turn.root_id,
        "items": list(shown_items(rollout, turn, ids)),
        "itemsView": view,
        "status": "inProgress" if goes_on else ended,
        "error": turn.error,
        "startedAt": turn.started_at,
        "completedAt": turn.completed_at,
        "durationMs": turn.duration_ms,
    }
    # A turn that its user stopped in the ordinary way reads the same here as on the reference.
    ordinary = turn.status == "interrupted" and turn.cause == "user" and not (rollout.header.durable or with_usage)
    if shown["status"] == "interrupted" and (turn.cause or turn.status == "inProgress") and not ordinary:
        shown["cause"] = turn.cause or "crash"
    if with_usage and turn.usage_at and (usage := load_usage(rollout.payload_at(turn.usage_at).get("usage"))):
        shown["usage"] = usage
    return shown
