"""Reading a rollout's turns and items a page at a time."""

import itertools
from collections.abc import Iterable, Iterator

import anyio.lowlevel

from appserver.methods.paging import bad_cursor, make_cursor, page_size, read_cursor
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.protocol.history import ItemEntry, ItemsListParams, ItemsPage
from appserver.protocol.threads import BackwardsCursors, TurnsPage, TurnsPageParams
from appserver.protocol.turns import Turn
from appserver.rollout.rollout import Rollout
from appserver.rollout.turns import StoredTurn
from appserver.threads.manager import Manager

TURNS_AT_ONCE = 16


async def all_turns(manager: Manager, rollout: Rollout) -> list[Turn]:
    """Other threads go on meanwhile. The newest turn is read last and without waiting, so it is up to date."""
    shown = []
    for position, turn in enumerate(rollout.fold.history.turns, 1):
        if position % TURNS_AT_ONCE == 0:
            await anyio.lowlevel.checkpoint()
        shown.append(rollout.turn(turn, "full", manager.running(rollout.header.id)))
    return shown


def turns_page(rollout: Rollout, running: str | None, params: TurnsPageParams, cursor: str | None = None) -> TurnsPage:
    history, scope = rollout.fold.history, rollout.header.id
    step = 1 if params.sort_direction == "asc" else -1
    start = history.position(*read_cursor(cursor, scope, str)) if cursor else None
    if cursor and start is None:
        raise bad_cursor(cursor)
    size = page_size(params.limit)
    turns = list(itertools.islice(history.turns.walk(start, step), size + 1))
    return {
        "data": [rollout.turn(turn, params.items_view, running) for turn in turns[:size]],
        "nextCursor": make_cursor(scope, turns[size].id) if len(turns) > size else None,
        "backwardsCursor": make_cursor(scope, turns[0].id) if turns else None,
    }


def items_page(rollout: Rollout, params: ItemsListParams) -> ItemsPage:
    size, scope = page_size(params.limit), rollout.header.id
    places = list(itertools.islice(_places(rollout, params), size + 1))
    data: list[ItemEntry] = [
        {
            "turnId": turn.id,
            "item": item,
            "startedAtMs": item.get("startedAtMs"),
            "completedAtMs": item.get("completedAtMs"),
        }
        for turn, item_id in places[:size]
        for item in rollout.items(turn, [item_id])
    ]
    cursors = [make_cursor(scope, turn.id, item_id) for turn, item_id in places[::size]]
    return {
        "data": data,
        "nextCursor": cursors[1] if len(places) > size else None,
        "backwardsCursor": cursors[0] if places else None,
    }


def backwards_cursors(rollout: Rollout) -> BackwardsCursors:
    """They point at the newest turn and the newest item."""
    turns, scope = rollout.fold.history.turns, rollout.header.id
    if rollout.header.mode == "legacy":
        return {"turnsBackwardsCursor": None, "itemsBackwardsCursor": None}
    items = (make_cursor(scope, turn.id, item_id) for turn in turns.walk(step=-1) for item_id in reversed(turn.items))
    return {
        "turnsBackwardsCursor": make_cursor(scope, turns[-1].id) if turns else None,
        "itemsBackwardsCursor": next(items, None),
    }


def _places(rollout: Rollout, params: ItemsListParams) -> Iterator[tuple[StoredTurn, str]]:
    history, cursor = rollout.fold.history, params.cursor
    step = 1 if params.sort_direction == "asc" else -1
    first, item_id, skip = None, None, 0
    if isinstance(cursor, dict):
        if not params.turn_id:
            raise RpcError("turnId is required when cursor is an item anchor", INVALID_PARAMS)
        first, item_id, skip = history.find(params.turn_id), cursor["itemId"], 1
        if not first or item_id not in first.items:
            raise RpcError("cursor.itemId does not identify an item in the requested history scope", INVALID_PARAMS)
    elif cursor:
        turn_id, item_id = read_cursor(cursor, rollout.header.id, str, str)
        if not (first := history.find(turn_id)) or item_id not in first.items:
            raise bad_cursor(cursor)
    origin = history.position(first.id) if first else None
    turns: Iterable[StoredTurn] = history.turns.walk(origin, step)
    if params.turn_id is not None:
        only = history.position(params.turn_id)
        turns = [history.turns[only]] if only is not None and (origin is None or (only - origin) * step >= 0) else []
    for turn in turns:
        ids = list(turn.items)[::step]
        start = ids.index(item_id or "") + skip if first and turn.id == first.id else 0
        yield from ((turn, found) for found in ids[start:])
