"""Making and reopening the threads of sub-agents."""

from dataclasses import replace

from appserver.config.layers import Config
from appserver.config.settings import Settings
from appserver.protocol.responses import UNANSWERED
from appserver.rollout.format.records import Record, response_item
from appserver.support.clock import new_id, now_ms
from appserver.support.jsons import Json
from appserver.support.tasks import in_worker
from appserver.threads.children import ChildSetup, within_limits
from appserver.threads.manager import Manager
from appserver.threads.rollouts import closed_on_failure, new_rollout
from appserver.threads.setup import Setup, complete_setup
from appserver.threads.thread import LoadedThread
from appserver.threads.turn.turn import Turn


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
    setup = await in_worker(_inherited, turn, child.config, settings)
    rollout = await new_rollout(manager.store, header, parent.rollout.ephemeral)
    return await manager.load(rollout, setup, parent.family, "startup", records or None)


async def reopen_child(manager: Manager, turn: Turn, thread_id: str) -> LoadedThread:
    """It keeps its model and its role's limits, and takes the rest from its parent as that is now."""
    family = manager.get(turn.state.id).family
    rollout = await manager.open(thread_id)
    async with closed_on_failure(manager, rollout):
        stored = rollout.fold.settings if rollout.fold.settings.get("provider") == turn.settings.provider else {}
        settings = replace(turn.settings, **{key: stored[key] for key in ("model", "effort") if key in stored})
        config, settings = await in_worker(within_limits, turn.config, settings, rollout.header.role_limits)
        setup = await in_worker(_inherited, turn, config, settings)
    return await manager.load(rollout, setup, family, "resume", None)


def _inherited(turn: Turn, config: Config, settings: Settings) -> Setup:
    own = replace(settings, mode="default", mode_instructions=None) if settings.mode != "plan" else settings
    return complete_setup(config, own, turn.provider, turn.state.hooks.declared)
