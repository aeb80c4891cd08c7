"""Reading a thread, whole or a page at a time, which neither loads it nor subscribes to it."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import anyio.lowlevel

from appserver.methods.call import Call
from appserver.methods.paging import bad_cursor, make_cursor, page_size, read_cursor
from appserver.protocol.errors import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError, ThreadRefusal
from appserver.protocol.history import (
    ItemEntry,
    ItemsListParams,
    ItemsPage,
    ItemsReadParams,
    ItemsReadResponse,
    ThreadReadParams,
    ThreadReadResponse,
    TurnsListParams,
)
from appserver.protocol.threads import BackwardsCursors, TurnsPage, TurnsPageParams
from appserver.protocol.turns import WireTurn
from appserver.rollout.fold.turns import StoredTurn
from appserver.rollout.rollout import Rollout
from appserver.rollout.wire_turns import shown_items, shown_turn
from appserver.threads.manager import check_id

MAX_ITEMS = 100

TURNS_AT_ONCE = 16


async def read(call: Call, params: ThreadReadParams) -> ThreadReadResponse:
    rollout = await call.manager.view(params.thread_id)
    await call.manager.refresh_name(rollout)
    turns = []
    call.release()
    if params.include_turns and (rollout.stored or rollout.ephemeral):  # Before its first turn, it has none to show.
        check_stored(rollout, "includeTurns")
        turns = await all_turns(rollout)
    thread = call.manager.describe(rollout) | {"turns": turns}
    return {"thread": thread, "readState": rollout.fold.read_state if rollout.stored else None}


async def list_turns(call: Call, params: TurnsListParams) -> TurnsPage:
    rollout = await call.manager.view(params.thread_id)
    check_stored(rollout, "thread/turns/list")
    return turns_page(rollout, params, params.cursor)


async def list_items(call: Call, params: ItemsListParams) -> ItemsPage:
    return items_page(await _with_item_ids(call, params.thread_id, "thread/items/list"), params)


async def read_items(call: Call, params: ItemsReadParams) -> ItemsReadResponse:
    if not 0 < len(params.item_ids) <= MAX_ITEMS:
        raise RpcError(f"itemIds must contain 1 to {MAX_ITEMS} IDs")
    rollout = await _with_item_ids(call, params.thread_id, "thread/items/read")
    turn, wanted = rollout.fold.history.find(params.turn_id), set(params.item_ids)
    return {"data": item_entries(rollout, turn, [found for found in turn.items if found in wanted]) if turn else []}


async def _with_item_ids(call: Call, thread_id: str, method: str) -> Rollout:
    """Only a paginated thread stores them. Clients take the error as their cue to page by turns instead."""
    unsupported = RpcError(f"{method} is not supported yet", METHOD_NOT_FOUND)
    rollout = await call.manager.view(check_id(thread_id), missing=unsupported)
    if rollout.header.mode == "legacy" or not rollout.stored:
        raise unsupported
    return rollout


def check_stored(rollout: Rollout, feature: str) -> None:
    if rollout.ephemeral:
        raise RpcError(f"ephemeral threads do not support {feature}")
    if not rollout.stored:
        thread_id = rollout.header.id
        raise ThreadRefusal(
            "threadEmpty",
            f"thread {thread_id} is not materialized yet; {feature} is unavailable before first user message",
        )


class Start(NamedTuple):
    """The item that a page begins at, or after."""

    turn_id: str
    item_id: str
    after: bool = False


async def all_turns(rollout: Rollout) -> list[WireTurn]:
    """Other threads go on meanwhile. The newest turn is read last and without waiting, so it is up to date."""
    shown = []
    for position, turn in enumerate(rollout.fold.history.turns.snapshot(), 1):
        if position % TURNS_AT_ONCE == 0:
            await anyio.lowlevel.checkpoint()
        shown.append(shown_turn(rollout, turn, "full"))
    return shown


def turns_page(rollout: Rollout, params: TurnsPageParams, cursor: str | None = None) -> TurnsPage:
    history = rollout.fold.history
    scope = rollout.header.id
    step = 1 if params.sort_direction == "asc" else -1
    start = history.position(*read_cursor(cursor, scope, str)) if cursor else None
    if cursor and start is None:
        raise bad_cursor(cursor)
    size = page_size(params.limit)
    turns = list(itertools.islice(history.turns.walk(start, step), size + 1))
    return {
        "data": [shown_turn(rollout, turn, params.items_view, params.include_usage) for turn in turns[:size]],
        "nextCursor": make_cursor(scope, turns[size].id) if len(turns) > size else None,
        "backwardsCursor": make_cursor(scope, turns[0].id) if turns else None,
    }


def items_page(rollout: Rollout, params: ItemsListParams) -> ItemsPage:
    size = page_size(params.limit)
    scope = rollout.header.id
    places = list(itertools.islice(_places(rollout, params), size + 1))
    data = [entry for turn, item_id in places[:size] for entry in item_entries(rollout, turn, [item_id])]

    def cursor_at(position: int) -> str | None:
        return make_cursor(scope, places[position][0].id, places[position][1]) if position < len(places) else None

    return {"data": data, "nextCursor": cursor_at(size), "backwardsCursor": cursor_at(0)}


def item_entries(rollout: Rollout, turn: StoredTurn, ids: list[str]) -> list[ItemEntry]:
    return [
        {
            "turnId": turn.id,
            "item": item,
            "startedAtMs": item.get("startedAtMs"),
            "completedAtMs": item.get("completedAtMs"),
        }
        for item in shown_items(rollout, turn, ids)
    ]


def backwards_cursors(rollout: Rollout) -> BackwardsCursors:
    """They point at the newest turn and the newest item."""
    turns = rollout.fold.history.turns
    scope = rollout.header.id
    if rollout.header.mode == "legacy":
        return {"turnsBackwardsCursor": None, "itemsBackwardsCursor": None}
    items = (make_cursor(scope, turn.id, item_id) for turn in turns.walk(step=-1) for item_id in reversed(turn.items))
    return {
        "turnsBackwardsCursor": make_cursor(scope, turns[-1].id) if turns else None,
        "itemsBackwardsCursor": next(items, None),
    }


def _places(rollout: Rollout, params: ItemsListParams) -> Iterator[tuple[StoredTurn, str]]:
    """Each item's turn and id, from the cursor on."""
    history = rollout.fold.history
    start = _start(rollout, params)
    step = 1 if params.sort_direction == "asc" else -1
    origin = history.position(start.turn_id) if start else None
    turns: Iterable[StoredTurn] = history.turns.walk(origin, step)
    if params.turn_id is not None:
        only = history.position(params.turn_id)
        turns = [history.turns[only]] if only is not None and (origin is None or (only - origin) * step >= 0) else []
    for turn in turns:
        ids = list(turn.items)[::step]
        if start and turn.id == start.turn_id:
            ids = ids[ids.index(start.item_id) + start.after :]
        yield from ((turn, item_id) for item_id in ids)


def _start(rollout: Rollout, params: ItemsListParams) -> Start | None:
    if isinstance(cursor := params.cursor, dict):
        if not params.turn_id:
            raise RpcError("turnId is required when cursor is an item anchor", INVALID_PARAMS)
        start = Start(params.turn_id, cursor["itemId"], after=True)
        unknown = RpcError("cursor.itemId does not identify an item in the requested history scope", INVALID_PARAMS)
    elif cursor:
        start = Start(*read_cursor(cursor, rollout.header.id, str, str))
        unknown = bad_cursor(cursor)
    else:
        return None
    if not (turn := rollout.fold.history.find(start.turn_id)) or start.item_id not in turn.items:
        raise unknown
    return start
