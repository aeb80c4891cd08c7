"""Keeping durable threads going with no client: claiming those that have work, and unloading those that only wait."""

import contextlib
import math
from collections.abc import Awaitable, Callable

import anyio

from appserver.protocol.errors import RpcError
from appserver.protocol.threads import ThreadResumeParams
from appserver.rollout.rollout import StorageError
from appserver.support.log import log
from appserver.threads.manager import Manager
from appserver.threads.next_turn import go_on
from appserver.threads.start_resume_fork import resume_thread
from appserver.threads.subagents import reopen_child
from appserver.threads.thread import LoadedThread

SWEEP_SECONDS = 1
TEND_SECONDS = 0.5
FIRST_PAUSE, LONGEST_PAUSE = 2.0, 300.0  # Before a thread that would not get going here is claimed again.


async def wake(manager: Manager, thread_id: str) -> LoadedThread:
    """Load a durable thread, under the threads that spawned it, and set it going. Raises RpcError or OSError."""
    parent_id = (await manager.view(thread_id)).header.parent_id
    parent = await wake(manager, parent_id) if parent_id else None
    async with manager.order(thread_id):
        await manager.drop_if_taken(thread_id)
        thread = manager.loaded.get(thread_id) or await load(manager, thread_id, parent)
    go_on(thread)
    return thread


async def wake_quietly(manager: Manager, thread_id: str) -> bool:
    """False if the store failed. If it is refused, as when another server was quicker, its work stays stored."""
    try:
        if not manager.draining:
            await wake(manager, thread_id)
    except (RpcError, OSError) as error:
        log("info", "a durable thread could not be loaded", thread_id=thread_id, cause=str(error))
        return not isinstance(error, OSError | StorageError)
    return True


async def wake_when_possible(manager: Manager, thread_id: str) -> None:
    """For a thread that has just been given work, which there may be no `recover_turns` to find."""
    while not await wake_quietly(manager, thread_id):
        await anyio.sleep(FIRST_PAUSE)


async def load(manager: Manager, thread_id: str, parent: LoadedThread | None = None) -> LoadedThread:
    """The caller holds the thread's lock."""
    if parent:
        return await reopen_child(manager, parent, parent.state, thread_id)
    thread, _ = await resume_thread(manager, manager.source, thread_id, ThreadResumeParams(thread_id=thread_id))
    return thread


async def claim_work(manager: Manager, most: int) -> None:
    """For ever, keep up to so many durable threads going that no client has asked for."""
    claimed: set[str] = set()
    pauses: dict[str, tuple[float, float]] = {}  # Of each thread that was tried: how long, and until when.

    def is_busy(thread_id: str) -> bool:
        thread = manager.loaded.get(thread_id)
        return bool(thread and any(not _waits_for_answers(member) for member in manager.at_work(thread)))

    while not manager.draining:
        now = anyio.current_time()
        running = {thread_id for thread_id in claimed if is_busy(thread_id)}
        pauses = {one: pause for one, pause in pauses.items() if one not in running and pause[1] + pause[0] > now}
        claimed, found = running, []
        if len(claimed) < most:
            with contextlib.suppress(RpcError, OSError):  # The store is away, and the next sweep asks again.
                resting = [one for one, (_, until) in pauses.items() if until > now]
                found = await manager.store.claim(most - len(claimed), resting)
        async with anyio.create_task_group() as waking:
            for thread_id in found:
                pause = min(2 * pauses[thread_id][0], LONGEST_PAUSE) if thread_id in pauses else FIRST_PAUSE
                pauses[thread_id] = pause, now + pause
                waking.start_soon(wake_quietly, manager, thread_id)
        claimed.update(found)
        await anyio.sleep(SWEEP_SECONDS / 10 if found else SWEEP_SECONDS)


async def tend(manager: Manager, read_letters: Callable[[list[str]], Awaitable[None]]) -> None:
    """For ever, look after the loaded durable threads. With none loaded it does nothing."""
    while True:
        await manager.until_durable_is_loaded()
        await anyio.sleep(TEND_SECONDS)
        durable = [thread for thread in manager.loaded.values() if thread.rollout.header.durable]
        for thread in durable:
            if manager.draining and thread.turn:
                thread.turn.hand_over()
            elif _may_park(manager, thread):
                manager.tasks.start_soon(_park, manager, thread)
        with contextlib.suppress(OSError):
            await read_letters([thread.id for thread in durable])


def _waits_for_answers(thread: LoadedThread) -> bool:
    left = thread.rollout.fold.unfinished.to_continue
    return bool(thread.turn and thread.turn.only_waits and left and left.unanswered)


def _may_park(manager: Manager, thread: LoadedThread) -> bool:
    """Not if unloading would end something: a command, its ties to a sub-agent, or a message that is not stored."""
    left, now = thread.rollout.fold.unfinished.to_continue, anyio.current_time()
    if not (thread.turn and left and _waits_for_answers(thread)) or thread.state.closing:
        return False
    # A request is stored before it is sent, and a client that has not been sent it would wait for ever.
    asked_at = max(thread.turn.publisher.asked_at.get(request["id"], math.inf) for request in left.unanswered)
    if now - asked_at < thread.config.values.durable_wait_secs:
        return False
    commands = (session for session in thread.state.tool_state.sessions.values() if not session.exited.is_set())
    related = thread.rollout.header.parent_id or any(manager.below(thread.id))
    return thread.turn.inbox.all_stored and not (any(commands) or related)


async def _park(manager: Manager, thread: LoadedThread) -> None:
    async with thread.lock:
        if thread.turn and _may_park(manager, thread):
            thread.state.audience.park()
            thread.turn.interrupt(cause="shutdown")
            await thread.close(farewell=False)
            if thread.rollout.fold.has_work:  # An answer came just then.
                manager.tasks.start_soon(wake_when_possible, manager, thread.id)
