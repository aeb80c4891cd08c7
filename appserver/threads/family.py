"""What ties a thread to the others: its parent, its sub-agents, and the server that holds them all."""

import contextlib

import anyio

from appserver.config.thread_settings import Settings
from appserver.protocol.errors import RpcError
from appserver.protocol.items import agent_status
from appserver.protocol.responses_api import message
from appserver.rollout.log import TakenOver
from appserver.rollout.rollout import Rollout
from appserver.store.query import Query
from appserver.store.store import Busy
from appserver.support.jsons import to_text
from appserver.threads.manager import Manager
from appserver.threads.next_turn import go_on
from appserver.threads.state.snapshot_recorder import FileRecorder
from appserver.threads.state.state import ThreadState
from appserver.threads.state.user_input import Input
from appserver.threads.subagents import SubAgents, agent_state, reopen_child
from appserver.threads.thread import LoadedThread
from appserver.threads.turn.turn import Turn

MAX_CHILDREN = 1000  # Of one thread, the newest that are looked at for work left.


class Relations:
    """A `Family` made of the threads that a manager has loaded."""

    def __init__(self, manager: Manager) -> None:
        self._manager = manager

    def agents(self, turn: Turn) -> SubAgents:
        return SubAgents(self._manager, turn)

    def root_rollout(self, state: ThreadState) -> Rollout | None:
        header = state.rollout.header
        root = self._manager.loaded.get(header.session_id) if header.parent_id else None
        return root.rollout if root else None

    def recorder(self, state: ThreadState, settings: Settings) -> FileRecorder:
        return self._manager.get(state.audience.lineage[-1].thread_id).state.recorder_for(settings)

    def running(self, turn_id: str) -> Turn | None:
        turns = filter(None, (thread.turn for thread in self._manager.loaded.values()))
        return next((turn for turn in turns if turn.id == turn_id), None)

    async def reopen_unfinished(self, thread: LoadedThread) -> None:
        manager = self._manager
        if not thread.rollout.stored:
            return
        for summary in await manager.store.select(Query(MAX_CHILDREN, unlisted_too=True, parent_id=thread.id)):
            if (summary.runnable or summary.requests) and (child_id := summary.thread["id"]) not in manager.loaded:
                with contextlib.suppress(RpcError):  # Another server has it. The model hears so if it asks.
                    manager.tasks.start_soon(_go_on_after, thread, await self._reopened(thread, child_id))

    async def _reopened(self, parent: LoadedThread, child_id: str) -> LoadedThread:
        manager = self._manager
        async with manager.order(child_id):
            try:
                return manager.loaded.get(child_id) or await reopen_child(manager, parent, parent.state, child_id)
            except Busy as refusal:  # Of a dead server's leases, the child's may run out after the parent's.
                await anyio.sleep(refusal.retry_seconds + 0.1)
            return await reopen_child(manager, parent, parent.state, child_id)

    def check_open(self, state: ThreadState) -> None:
        parent = self._manager.loaded.get(state.rollout.header.parent_id or "")
        listeners = state.audience.listeners
        is_left = listeners and listeners <= self._manager.leaving and not state.rollout.header.durable
        if (self._manager.draining or is_left) and not (
            parent and parent.turn
        ):  # A running turn may still need its sub-agents.
            raise RpcError("the server is shutting down, and starts no new turn")

    def turn_ended(self, turn: Turn) -> None:
        thread = self._manager.get(turn.state.id)
        thread.state.store_command_news()
        if turn.is_durable and thread.rollout.fold.unfinished.to_continue:
            if turn.fault:  # The store may be back soon.
                go_on(thread)
            return
        self._report_to_parent(thread)
        self._manager.reconsider(self._manager.get(turn.state.audience.lineage[-1].thread_id))
        go_on(thread, with_goal=not (turn.state.failed or turn.scope.cancel_called), waiting=not turn.progress.called)

    def taken_over(self, state: ThreadState) -> None:
        cause = TakenOver("another server has taken the thread")
        self._manager.tasks.start_soon(self._manager.give_up, self._manager.get(state.id), cause)

    def _report_to_parent(self, child: LoadedThread) -> None:
        parent = self._manager.loaded.get(child.rollout.header.parent_id or "")
        if parent and not parent.state.closing and (state := agent_state(child))["status"] != "interrupted":
            news = to_text({"agent_path": child.id, "status": agent_status(state)})
            with contextlib.suppress(RpcError):  # Without room to store it, the parent can still ask.
                parent.tell(Input([message("user", f"<subagent_notification>\n{news}\n</subagent_notification>")]))


async def _go_on_after(parent: LoadedThread, child: LoadedThread) -> None:
    """The parent's turn is continued first, so that the child's is charged to it."""
    async with parent.lock:
        go_on(child)
