"""Changing what a loaded thread remembers."""

import contextlib
from collections.abc import AsyncIterator

from appserver.methods.call import Call
from appserver.methods.history import all_turns, backwards_cursors
from appserver.protocol.base import Empty
from appserver.protocol.errors import RpcError
from appserver.protocol.history import InjectItemsParams, RevertParams, RevertResponse, RollbackParams
from appserver.protocol.responses_api import checked_items
from appserver.protocol.threads import ThreadResponse
from appserver.threads.manager import Manager
from appserver.threads.state.user_input import Input
from appserver.threads.thread import LoadedThread


async def revert(call: Call, params: RevertParams) -> RevertResponse:
    thread = call.manager.get(params.thread_id)
    if thread.rollout.ephemeral:
        raise RpcError("ephemeral threads do not support thread/revert")
    if (position := thread.rollout.fold.history.position(params.before_turn_id)) is None:
        raise RpcError(f"turn not found: {params.before_turn_id}")
    async with _ending_sub_agents(call.manager, thread, position):
        if thread.state.config.values.undo.on_revert if params.restore_files is None else params.restore_files:
            from appserver.methods.undo import revert_with_files

            await revert_with_files(thread, params.before_turn_id, position)
        else:
            await thread.revert(position)
    call.then_broadcast("thread/reverted", threadId=thread.id)
    return {"thread": call.manager.describe(thread.rollout), **backwards_cursors(thread.rollout)}


async def rollback(call: Call, params: RollbackParams) -> ThreadResponse:
    thread = call.manager.get(params.thread_id)
    if not params.num_turns:
        raise RpcError("numTurns must be >= 1")
    if turns := thread.rollout.fold.history.turns:
        async with _ending_sub_agents(call.manager, thread, position := max(0, len(turns) - params.num_turns)):
            await thread.revert(position)
    call.release()
    shown = await all_turns(thread.rollout)
    return {"thread": call.manager.describe(thread.rollout) | {"turns": shown}}


async def inject_items(call: Call, params: InjectItemsParams) -> Empty:
    thread = call.manager.get(params.thread_id)
    await thread.inject(Input(checked_items("items", params.items)))
    return {}


@contextlib.asynccontextmanager
async def _ending_sub_agents(manager: Manager, thread: LoadedThread, position: int) -> AsyncIterator[None]:
    """Stop all that works for the turns from that position on. If the block drops them, close the agents they made."""
    await thread.stop_turn()
    dropped = [turn.id for turn in thread.rollout.fold.history.turns.walk(position)]

    def is_theirs(child: LoadedThread) -> bool:
        return child.id > dropped[0]  # Ids sort by the time of their making.

    def works_for_them(child: LoadedThread) -> bool:
        turn = child.turn
        return turn is not None and (is_theirs(child) or turn.root_id in dropped or turn.options.parent_id in dropped)

    while working := next(filter(works_for_them, manager.below(thread.id)), None):
        await working.stop_turn()
    yield
    await manager.close_sub_agents(thread, only=is_theirs)
