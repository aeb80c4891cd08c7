"""A thread's goal. These work on a thread that is not loaded too, and then start nothing."""

from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.methods.call import Call
from appserver.protocol.base import ThreadParams
from appserver.protocol.errors import RpcError, ThreadRefusal
from appserver.protocol.goals import Goal, GoalClearResponse, GoalResponse, GoalSetParams
from appserver.threads.next_turn import go_on, goal_changed
from appserver.threads.state.goals import changed, goal_record


async def get_goal(call: Call, params: ThreadParams) -> GoalResponse:
    return {"goal": await _current(call, params.thread_id)}


async def set_goal(call: Call, params: GoalSetParams) -> GoalResponse:
    await _current(call, params.thread_id)
    async with call.manager.writing(params.thread_id) as writer:
        before = writer.rollout.fold.goal
        goal = changed(before, params, _values(call, params.thread_id))
        await writer.commit(goal_record(goal))
    call.then_broadcast("thread/goal/updated", threadId=params.thread_id, turnId=None, goal=goal)
    if thread := writer.loaded:
        goal_changed(thread, before)
        call.then(lambda: go_on(thread))
    return {"goal": goal}


async def clear_goal(call: Call, params: ThreadParams) -> GoalClearResponse:
    if cleared := await _current(call, params.thread_id) is not None:
        async with call.manager.writing(params.thread_id) as writer:
            await writer.commit(goal_record(None))
        call.then_broadcast("thread/goal/cleared", threadId=params.thread_id)
    return {"cleared": cleared}


async def _current(call: Call, thread_id: str) -> Goal | None:
    if not _values(call, thread_id).feature("goals"):
        raise RpcError("goals feature is disabled")
    rollout = await call.manager.view(
        thread_id, missing=ThreadRefusal("threadNotFound", f"thread not found: {thread_id}")
    )
    if rollout.ephemeral:
        raise RpcError(f"ephemeral thread does not support goals: {thread_id}")
    return rollout.fold.goal


def _values(call: Call, thread_id: str) -> ConfigValues:
    thread = call.manager.loaded.get(thread_id)
    return (thread.config if thread else call.config()).values
