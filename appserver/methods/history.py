"""Reading a thread, which neither loads it nor subscribes to it."""

from appserver.methods.call import Call
from appserver.methods.history_pages import all_turns, items_page, turns_page
from appserver.protocol.errors import METHOD_NOT_FOUND, RpcError
from appserver.protocol.history import ItemsListParams, ItemsPage, ThreadReadParams, ThreadReadResponse, TurnsListParams
from appserver.protocol.threads import TurnsPage
from appserver.rollout.rollout import Rollout
from appserver.threads.manager import check_id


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
    # Clients take this error as their cue to page by turns instead.
    unsupported = RpcError("thread/items/list is not supported yet", METHOD_NOT_FOUND)
    rollout = await call.manager.view(check_id(params.thread_id), missing=unsupported)
    if rollout.header.mode == "legacy" or not rollout.stored:
        raise unsupported
    return items_page(rollout, params)


def check_stored(rollout: Rollout, feature: str) -> None:
    if rollout.ephemeral:
        raise RpcError(f"ephemeral threads do not support {feature}")
    if not rollout.stored:
        thread_id = rollout.header.id
        raise RpcError(
            f"thread {thread_id} is not materialized yet; {feature} is unavailable before first user message"
        )
