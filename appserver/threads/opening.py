"""The ways in which a thread comes to be loaded: started, resumed, forked or spawned."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from appserver.config.git import git_info
from appserver.config.settings import Settings
from appserver.protocol.responses import UNANSWERED
from appserver.protocol.threads import OpenParams, ThreadForkParams, ThreadResumeParams, ThreadStartParams
from appserver.rollout.format.header import Header
from appserver.rollout.format.records import Record, response_item
from appserver.rollout.rollout import Rollout, StorageError
from appserver.store.files.locks import WriterLock
from appserver.support.clock import new_id, now_ms
from appserver.support.jsons import Json
from appserver.threads.manager import Manager
from appserver.threads.setup import Setup, set_up
from appserver.threads.thread import Thread
from appserver.tools.builtin.dynamic import checked

if TYPE_CHECKING:
    from appserver.threads.turn.turn import Turn

# Takes the lock of a new thread's id, so that it is not unloaded before its maker is subscribed.
Claim = Callable[[str], Awaitable[None]]


async def start_thread(
    manager: Manager, params: ThreadStartParams, originator: str, claim: Claim, context: Iterable[Json] = ()
) -> Thread:
    setup = set_up(manager.source, params, {})
    thread_id = new_id()
    await claim(thread_id)
    config = setup.config
    base = params.base_instructions
    developer = params.developer_instructions
    header = Header(
        id=thread_id,
        created_ms=now_ms(),
        session_id=thread_id,
        cwd=setup.settings.cwd,
        provider=setup.settings.provider,
        originator=originator,
        mode=params.history_mode,
        extended=params.persist_extended_history,
        source=manager.origin,
        thread_source=params.thread_source,
        git=git_info(config.folders[0]),
        base_instructions=config.file_text("model_instructions_file") if base is None else base,
        developer_instructions=config.values.developer_instructions if developer is None else developer,
        dynamic_tools=checked(params.dynamic_tools or []),
    )
    rollout, lock = manager.store.create(header, params.ephemeral, None)
    return await _load(manager, rollout, lock, setup, params.session_start_source, list(map(response_item, context)))


async def resume_thread(manager: Manager, thread_id: str, params: ThreadResumeParams) -> Thread:
    rollout, lock = await anyio.to_thread.run_sync(manager.store.open, thread_id)
    with _released_on_failure(lock):
        setup = set_up(manager.source, params, stored_settings(rollout))
        records = amendments(rollout, params)
    return await _load(manager, rollout, lock, setup, "resume", records, save=overrides_anything(params))


async def fork_thread(manager: Manager, source: Rollout, turns: int, params: ThreadForkParams, claim: Claim) -> Thread:
    """`claim` is called once what is to be copied is fixed, and the source may change again."""
    from appserver.rollout.forks import Cut

    loaded = manager.loaded.get(source.header.id)
    setup = set_up(manager.source, params, vars(loaded.settings) if loaded else stored_settings(source))
    thread_id = new_id()
    header = replace(
        source.header,
        id=thread_id,
        created_ms=now_ms(),
        session_id=thread_id,
        cwd=setup.settings.cwd,
        source=manager.origin,
        thread_source=params.thread_source,
        forked_from=source.header.id,
        parent_id=None,
        developer_instructions=source.fold.opening_instructions,
        history_base=None,
        ours=True,
    )
    if loaded:
        source.flush()
    lines = Cut(source, turns, params.last_turn_id).lines(header)
    await claim(thread_id)
    rollout, lock = await anyio.to_thread.run_sync(manager.store.create, header, params.ephemeral, lines)
    try:
        return await _load(manager, rollout, lock, setup, "fork", amendments(rollout, params), save=True)
    except BaseException:
        if path := rollout.storage.path:  # The client is told that there is no fork.
            path.unlink(missing_ok=True)
        raise


async def spawn_thread(turn: "Turn", settings: Settings, origin: Json, instructions: str | None, fork: bool) -> Thread:
    parent = turn.thread
    fold = turn.thread.rollout.fold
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
        history_base=None,
        ours=True,
    )
    later = "\n\n".join(filter(None, (fold.later_instructions, instructions)))
    records = [Record("appserver_instructions", {"developer": later})] if later else []
    if fork:
        items = [item.decode() for item in turn.context_rollout.context(settings.provider)]
        unanswered = {item.get("call_id") for item in items if item.get("output") == UNANSWERED} - {None}
        records += [response_item(item) for item in items if item.get("call_id") not in unanswered]
        records.append(Record("appserver_briefing", fold.context.briefing))
    rollout, lock = parent.manager.store.create(header, parent.path is None, None)
    return await _load(parent.manager, rollout, lock, _inherited(turn, settings), "startup", records)


async def reopen_child(turn: "Turn", thread_id: str) -> Thread:
    """It keeps its model, and takes the rest from its parent as that is now."""
    manager = turn.thread.manager
    rollout, lock = await anyio.to_thread.run_sync(manager.store.open, thread_id)
    stored = rollout.fold.settings if rollout.fold.settings.get("provider") == turn.settings.provider else {}
    settings = replace(turn.settings, **{key: stored[key] for key in ("model", "effort") if key in stored})
    return await _load(manager, rollout, lock, _inherited(turn, settings), "resume", [])


def stored_settings(rollout: Rollout) -> Json:
    return {"cwd": rollout.header.cwd} | rollout.fold.settings


def overrides_anything(params: OpenParams) -> bool:
    return any(getattr(params, name) is not None for name in OpenParams.model_fields)


def amendments(rollout: Rollout, params: ThreadResumeParams | ThreadForkParams) -> list[Record]:
    """What the request changes of what the header fixed.

    New developer instructions never replace the opening ones, which may hold a host's seeded history.
    """
    changes = {}
    developer = params.developer_instructions
    if params.base_instructions not in (None, rollout.fold.base_instructions):
        changes["base"] = params.base_instructions
    current = rollout.fold.later_instructions or rollout.fold.opening_instructions or ""
    if developer and not current.startswith(developer):
        changes["developer"] = developer
    records = [Record("appserver_instructions", changes)] if changes else []
    if params.persist_extended_history and not rollout.fold.extended:
        records.append(Record("appserver_extended", {}))
    return records


def _inherited(turn: "Turn", settings: Settings) -> Setup:
    own = replace(settings, mode="default", mode_instructions=None) if settings.mode != "plan" else settings
    return Setup(turn.config, own, turn.provider, turn.thread.hooks.declared)


async def _load(
    manager: Manager,
    rollout: Rollout,
    lock: WriterLock | None,
    setup: Setup,
    start_source: str,
    records: list[Record],
    save: bool = False,
) -> Thread:
    with _released_on_failure(lock):
        thread = Thread(manager, rollout, lock, setup, start_source)
    with anyio.CancelScope(shield=True):
        await manager.tasks.start(thread.live)
    try:
        if not rollout.header.parent_id:
            await thread.servers.require()
        if records := [*(thread.unsaved_settings() if save else ()), *records]:
            await rollout.commit(*records)
        else:
            with contextlib.suppress(StorageError):  # A thread can be read on a full disk.
                rollout.flush()  # What a crash left provisional.
    except BaseException:
        await thread.close(farewell=False)
        raise
    return thread


@contextlib.contextmanager
def _released_on_failure(lock: WriterLock | None) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if lock:
            lock.release()
        raise
