"""Changing what a loaded thread remembers."""

from appserver.methods.call import Call
from appserver.methods.history_pages import all_turns, backwards_cursors
from appserver.protocol.base import Empty
from appserver.protocol.errors import RpcError
from appserver.protocol.history import InjectItemsParams, RevertParams, RevertResponse, RollbackParams
from appserver.protocol.responses import checked_items
from appserver.protocol.threads import ThreadResponse
from appserver.threads.state.inputs import Input


async def revert(call: Call, params: RevertParams) -> RevertResponse:
    thread = call.manager.get(params.thread_id)
    if thread.rollout.ephemeral:
        raise RpcError("ephemeral threads do not support thread/revert")
    if (position := thread.rollout.fold.history.position(params.before_turn_id)) is None:
        raise RpcError(f"turn not found: {params.before_turn_id}")
    if thread.state.config.values.undo.on_revert if params.restore_files is None else params.restore_files:
        from appserver.methods.files import revert_with_files

        await revert_with_files(call, thread, params.before_turn_id)
    else:
        await thread.revert(position)
    call.then_broadcast("thread/reverted", threadId=thread.id)
    return {"thread": call.manager.describe(thread.rollout), **backwards_cursors(thread.rollout)}


async def rollback(call: Call, params: RollbackParams) -> ThreadResponse:
    thread = call.manager.get(params.thread_id)
    if not params.num_turns:
        raise RpcError("numTurns must be >= 1")
    if turns := thread.rollout.fold.history.turns:
        await thread.revert(max(0, len(turns) - params.num_turns))
    call.release()
    shown = await all_turns(thread.rollout)
    return {"thread": call.manager.describe(thread.rollout) | {"turns": shown}}


async def inject_items(call: Call, params: InjectItemsParams) -> Empty:
    thread = call.manager.get(params.thread_id)
    await thread.inject(Input(checked_items("items", params.items)))
    return {}
