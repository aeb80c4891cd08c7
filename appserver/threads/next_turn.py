"""The turns that start with no `turn/start`: one that was cut off, and those of the queue and the goal."""

import contextlib

import anyio

from appserver.protocol.errors import RpcError
from appserver.protocol.goals import Goal
from appserver.protocol.turns import WireTurn
from appserver.rollout.fold.queue import queue_record
from appserver.rollout.rollout import StorageError
from appserver.support.log import log
from appserver.threads.state import queue, user_input
from appserver.threads.state.goals import reminder
from appserver.threads.state.state import Unreachable
from appserver.threads.thread import LoadedThread
from appserver.threads.turn.loop import RegularTurn
from appserver.threads.turn.turn import Options

FIRST_PAUSE = 0.25  # Seconds before a turn whose store or executor is away is tried again. It doubles each time.
LONGEST_PAUSE = 30
LONGEST_COMMAND_WAIT = 300  # The command may be a server, which never ends.


def goal_changed(thread: LoadedThread, before: Goal | None) -> None:
    """A client has set the goal. A turn that is at work hears of a new objective."""
    thread.goals.held = False
    goal = thread.goals.current
    working = thread.turn and thread.turn.accepting and thread.goals.goes_on
    if working and goal and goal["objective"] != (before and before["objective"]):
        with contextlib.suppress(StorageError):  # The next turn is reminded in any case.
            thread.tell(reminder(goal))


async def start_queued(thread: LoadedThread, entry_id: str | None) -> WireTurn:
    """Make a turn of an entry of the queue, by default the first. The rest then follow by themselves.

    An entry whose message has been delivered meanwhile is only dropped, and the turn that has it is returned.
    """
    if thread.turn and thread.turn.accepting:
        raise RpcError("thread already has an active or pending turn")
    await thread.stop_turn()
    entry = queue.find_entry(thread.rollout, entry_id)
    if earlier := await thread.delivered(entry["clientUserMessageId"]):
        await thread.commit(queue_record(drop=entry["id"], held=False))
        thread.state.broadcast("thread/queue/changed")
        return earlier
    given = await user_input.prompt(thread.state, thread.state.settings, entry["input"], entry["clientUserMessageId"])
    given.queued_id = entry["id"]
    turn = await thread.begin(RegularTurn(thread.parts), given, None, queue_record(held=False))
    return turn.to_wire()


def go_on(thread: LoadedThread, with_goal: bool = True, waiting: bool = False) -> None:
    """Start a turn soon for the queue or else the goal, unless a request has started one by then.

    `waiting` says that the last turn called no tool. If a command is running, the goal is then taken to wait for it.
    """
    if thread.state.closing or thread.state.one_shot:
        return
    if thread.rollout.header.durable or thread.rollout.fold.queue.entries or (with_goal and thread.goals.goes_on):
        running = any(one.call and not one.exited.is_set() for one in thread.state.tool_state.sessions.values())
        if waiting and running and not thread.rollout.fold.queue.entries:
            thread.state.tasks.start_soon(_after_a_command, thread, thread.state.command_ends)
        else:
            thread.state.tasks.start_soon(_keep_trying, thread, with_goal)


async def _after_a_command(thread: LoadedThread, ended: anyio.Event) -> None:
    with anyio.move_on_after(LONGEST_COMMAND_WAIT):
        await ended.wait()
    go_on(thread, with_goal=not thread.state.failed)


async def _keep_trying(thread: LoadedThread, with_goal: bool) -> None:
    """No request waits for this turn, so a warning is the only way to say that it cannot start."""
    pause = FIRST_PAUSE
    while not thread.state.closing:
        try:
            async with thread.lock:
                await _start_next(thread, with_goal)
            return
        except RpcError as error:
            log("info", "the next turn could not start", cause=error.message)
            if pause == FIRST_PAUSE and not thread.state.closing:
                thread.state.warn(f"The next turn could not start: {error.message}")
            if not isinstance(error, StorageError | Unreachable):
                return
        await anyio.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)


async def _start_next(thread: LoadedThread, with_goal: bool) -> None:
    await thread.pick_up()
    while not thread.turn and (waiting := thread.rollout.fold.queue).entries and not waiting.held:
        await start_queued(thread, None)
    if with_goal and (goal := thread.goals.current) and thread.goals.goes_on and not (thread.goals.held or thread.turn):
        payer = thread.goals.payer
        await thread.submit(reminder(goal), Options(payer_id=payer.turn_id if payer else None))
