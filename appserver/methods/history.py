"""Reading a thread, which neither loads it nor subscribes to it."""

from appserver.methods.call import Call
from appserver.methods.history_pages import all_turns, item_entries, items_page, turns_page
from appserver.protocol.errors import METHOD_NOT_FOUND, RpcError, ThreadRefusal
from appserver.protocol.history import (
    ItemsListParams,
    ItemsPage,
    ItemsReadParams,
    ItemsReadResponse,
    ThreadReadParams,
    ThreadReadResponse,
    TurnsListParams,
)
from appserver.protocol.threads import TurnsPage
from appserver.rollout.rollout import Rollout
from appserver.threads.manager import check_id

MAX_ITEMS = 100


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
