"""A thread's goal. These work on a thread that is not loaded too, and then start nothing."""

from appserver.methods.call import Call
from appserver.protocol.base import ThreadParams
from appserver.protocol.errors import RpcError
from appserver.protocol.goals import Goal, GoalClearResponse, GoalResponse, GoalSetParams
from appserver.threads.state.goals import changed, goal_record, reminder


async def get_goal(call: Call, params: ThreadParams) -> GoalResponse:
    return {"goal": await _current(call, params.thread_id)}


async def set_goal(call: Call, params: GoalSetParams) -> GoalResponse:
    await _current(call, params.thread_id)
    thread = call.manager.loaded.get(params.thread_id)
    async with call.manager.borrow(params.thread_id) as rollout:
        before = rollout.fold.goal
        goal = changed(before, params)
        await rollout.commit(*(thread.unsaved_settings() if thread else ()), goal_record(goal))
    call.then_broadcast("thread/goal/updated", threadId=params.thread_id, turnId=None, goal=goal)
    if thread:
        thread.goals.held = False
        working = thread.turn and thread.turn.accepting and thread.goals.goes_on
        if working and goal["objective"] != (before and before["objective"]):
            thread.inject(reminder(goal))
        call.then(thread.goals.pursue)
    return {"goal": goal}


async def clear_goal(call: Call, params: ThreadParams) -> GoalClearResponse:
    if cleared := await _current(call, params.thread_id) is not None:
        async with call.manager.borrow(params.thread_id) as rollout:
            await rollout.commit(goal_record(None))
        call.then_broadcast("thread/goal/cleared", threadId=params.thread_id)
    return {"cleared": cleared}


async def _current(call: Call, thread_id: str) -> Goal | None:
    thread = call.manager.loaded.get(thread_id)
    if not (thread.config if thread else call.config()).values.feature("goals"):
        raise RpcError("goals feature is disabled")
    if thread and not thread.path:
        raise RpcError(f"ephemeral thread does not support goals: {thread_id}")
    return (await call.manager.view(thread_id, missing=RpcError(f"thread not found: {thread_id}"))).fold.goal
