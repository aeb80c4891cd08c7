"""Sub-agents: threads that a turn starts. Their turns name that turn as parent, and keep its root."""

from dataclasses import replace

import anyio

from appserver.config.layers import Config
from appserver.config.schema.keys_and_defaults import AgentsConfig
from appserver.config.thread_settings import Settings
from appserver.protocol.errors import RpcError
from appserver.protocol.items import AgentState, UserInput, is_final
from appserver.protocol.responses_api import UNANSWERED
from appserver.rollout.format.records import Record, response_item
from appserver.rollout.wire_turns import shown_turn
from appserver.support.clock import is_thread_id, new_id, now_ms
from appserver.support.jsons import Json
from appserver.support.tasks import in_worker
from appserver.threads.manager import Manager, closed_on_failure, new_rollout
from appserver.threads.setup import Setup, complete_setup
from appserver.threads.state import user_input
from appserver.threads.subagent_config import ChildSetup, for_child, within_limits, within_parent
from appserver.threads.thread import LoadedThread
from appserver.threads.turn.turn import Options, Turn
from appserver.tools.call import Configured
from appserver.tools.host import Child

NICKNAMES = ("Alder", "Birch", "Cedar", "Elm", "Fir", "Hazel", "Larch", "Maple", "Oak", "Rowan", "Willow", "Yew")


class SubAgents:
    """The sub-agents of one thread, as one of its turns drives them."""

    def __init__(self, manager: Manager, turn: Turn) -> None:
        self._manager = manager
        self._turn = turn
        self._header = turn.state.rollout.header
        self._limits = turn.config.values.agents or AgentsConfig()
        self._depth: int = self._header.spawn.get("depth", 0)

    @property
    def may_spawn(self) -> bool:
        return self._limits.enabled and self._depth < self._limits.max_depth

    async def spawn(
        self, prompt: list[UserInput], fork: bool, role: str | None, model: str | None, effort: str | None
    ) -> Child:
        turn, settings = self._turn, self._turn.settings
        chosen = await in_worker(for_child, turn.config, settings, role, model, effort)
        given = await user_input.prompt(turn.state, turn.settings, prompt)
        async with self._manager.order(f"agents of {self._header.session_id}"):
            taken = {thread.rollout.header.spawn.get("agent_nickname") for thread in self._require_room()}
            nickname = next((name for name in NICKNAMES if name not in taken), f"Agent {len(taken) + 1}")
            origin: Json = {
                "parent_thread_id": self._header.id,
                "depth": self._depth + 1,
                "agent_path": None,
                "agent_nickname": nickname,
                "agent_role": role if role and role != "default" else None,
            }
            with anyio.CancelScope(shield=True):  # A child that the model never hears of could not be closed.
                child = await spawn_thread(self._manager, turn, chosen, origin, fork)
                async with child.lock:
                    if turn.settings is not settings:  # The restriction came too early to reach this child.
                        await child.close()
                        raise RpcError("Your permissions have just changed. Spawn the agent again.")
                    await self._submit(child, given)
        return Child(child.id, nickname)

    async def send(self, thread_id: str, prompt: list[UserInput], interrupt: bool) -> str:
        async with self._manager.order(thread_id):
            child = self._find(thread_id)
            if interrupt:
                await child.stop_turn(replacing=True)
            settings = await in_worker(within_parent, child.config, child.state.settings, self._turn.settings)
            return await self._submit(child, await user_input.prompt(child.state, settings, prompt), settings)

    async def wait(self, thread_ids: list[str]) -> None:
        async def watch(turn: Turn) -> None:
            await turn.ended.wait()
            watchers.cancel_scope.cancel()

        while not any(is_final(self.state(thread_id)) for thread_id in thread_ids):
            async with anyio.create_task_group() as watchers:
                for turn in filter(None, (self._find(thread_id).turn for thread_id in thread_ids)):
                    watchers.start_soon(watch, turn)
                if not all(self._find(thread_id).turn for thread_id in thread_ids):  # One is about to be continued.
                    watchers.cancel_scope.deadline = anyio.current_time() + 0.1
                    await anyio.sleep_forever()

    async def close(self, thread_id: str) -> None:
        child = self._find(thread_id)
        async with child.lock:
            await self._manager.close_with_sub_agents(child)

    async def resume(self, thread_id: str) -> None:
        if not is_thread_id(thread_id) or (await self._manager.view(thread_id)).header.parent_id != self._header.id:
            raise RpcError(f"{thread_id} is not one of your agents.")
        async with self._manager.order(f"agents of {self._header.session_id}"), self._manager.order(thread_id):
            if thread_id not in self._manager.loaded:
                self._require_room()
                await reopen_child(self._manager, self._manager.get(self._header.id), self._turn, thread_id)

    def open(self) -> list[Child]:
        headers = (thread.rollout.header for thread in self._manager.below(self._header.id))
        return [
            Child(each.id, each.spawn.get("agent_nickname") or "")
            for each in headers
            if each.parent_id == self._header.id
        ]

    def state(self, thread_id: str) -> AgentState:
        try:
            return agent_state(self._find(thread_id))
        except RpcError:
            return {"status": "notFound", "message": None}

    def _find(self, thread_id: str) -> LoadedThread:
        """Only a descendant: a model has no say over the user's other threads."""
        thread = self._manager.loaded.get(thread_id)
        if not thread or self._turn.state.audience not in thread.state.audience.lineage[1:]:
            raise RpcError(f"You have no open agent {thread_id}. If it was closed, use resume_agent.")
        return thread

    def _require_room(self) -> list[LoadedThread]:
        """Returns the open agents under the same root."""
        headers = ((thread, thread.rollout.header) for thread in self._manager.loaded.values())
        others = [t for t, header in headers if header.parent_id and header.session_id == self._header.session_id]
        most = self._turn.config.values.max_open_agents
        if len(others) >= most:
            raise RpcError(f"The limit of {most} open agents is reached. Close one first.")
        return others

    async def _submit(self, child: LoadedThread, given: user_input.Input, settings: Settings | None = None) -> str:
        options = Options(self._turn.root_id, self._turn.id, payer_id=self._turn.id)
        return (await child.submit(given, options, settings)).id


def agent_state(thread: LoadedThread) -> AgentState:
    turns = thread.rollout.fold.history.turns
    if thread.turn or (thread.rollout.header.durable and thread.rollout.fold.unfinished.to_continue):
        return {"status": "running", "message": None}
    if not turns:
        return {"status": "pendingInit", "message": None}
    last = shown_turn(thread.rollout, turns[-1], "summary")
    if last["error"]:
        return {"status": "errored", "message": last["error"]["message"]}
    if last["status"] != "completed":
        return {"status": "interrupted", "message": None}
    texts = [item["text"] for item in last["items"] if item["type"] == "agentMessage"]
    return {"status": "completed", "message": texts[-1] if texts else None}


async def spawn_thread(manager: Manager, turn: Turn, child: ChildSetup, origin: Json, fork: bool) -> LoadedThread:
    parent, settings = manager.get(turn.state.id), child.settings
    fold = parent.rollout.fold
    header = replace(
        fold.header,
        id=new_id(),
        created_ms=now_ms(),
        cwd=settings.cwd,
        provider=settings.provider,
        source={"subagent": {"thread_spawn": origin}},
        thread_source="subagent",
        forked_from=parent.id if fork else None,
        parent_id=parent.id,
        base_instructions=fold.base_instructions,
        developer_instructions=fold.opening_instructions,
        dynamic_tools=[],
        role_limits=list(child.config.role_limits),
        history_base=None,
        ours=True,
    )
    later = "\n\n".join(filter(None, (fold.later_instructions, child.instructions)))
    records = [Record("appserver_instructions", {"developer": later})] if later else []
    if fork:
        items = [item.decode() for item in await turn.context.context(settings.provider)]
        unanswered = {item.get("call_id") for item in items if item.get("output") == UNANSWERED} - {None}
        records += [response_item(item) for item in items if item.get("call_id") not in unanswered]
        records.append(Record("appserver_briefing", fold.context.briefing))
    setup = await in_worker(_inherited, parent, turn, child.config, settings)
    rollout = await new_rollout(manager.store, header, parent.rollout.ephemeral)
    return await manager.load(rollout, setup, parent.family, "startup", records or None)


async def reopen_child(manager: Manager, parent: LoadedThread, given: Configured, thread_id: str) -> LoadedThread:
    """It keeps its model and its role's limits, and takes the rest from its parent as that is now."""
    rollout = await manager.open(thread_id)
    async with closed_on_failure(manager, rollout):
        stored = rollout.fold.settings if rollout.fold.settings.get("provider") == given.settings.provider else {}
        settings = replace(given.settings, **{key: stored[key] for key in ("model", "effort") if key in stored})
        if rollout.fold.unfinished.to_continue:  # Its parent may have had these restrictions for one turn only.
            own = rollout.fold.settings
            settings = replace(
                settings,
                reviewer="user" if own.get("reviewer") == "user" else settings.reviewer,
                has_environment=settings.has_environment and own.get("has_environment", True),
            )
        config, settings = await in_worker(within_limits, given.config, settings, rollout.header.role_limits)
        setup = await in_worker(_inherited, parent, given, config, settings)
    return await manager.load(rollout, setup, parent.family, "resume", None)


def _inherited(parent: LoadedThread, given: Configured, config: Config, settings: Settings) -> Setup:
    own = replace(settings, mode="default", mode_instructions=None) if settings.mode != "plan" else settings
    return complete_setup(config, own, given.provider, parent.state.hooks.declared)
