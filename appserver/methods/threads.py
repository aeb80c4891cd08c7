"""Loading threads, and subscribing to them."""

import os
from typing import cast

import anyio.to_thread

from appserver.config.agents_md import home_instructions
from appserver.methods.call import Call
from appserver.methods.history_pages import all_turns, backwards_cursors, turns_page
from appserver.protocol.base import ThreadParams
from appserver.protocol.errors import RpcError
from appserver.protocol.responses import checked_items
from appserver.protocol.threads import (
    OpenParams,
    ThreadForkParams,
    ThreadResumeParams,
    ThreadResumeResponse,
    ThreadStartParams,
    ThreadStartResponse,
    UnsubscribeResponse,
)
from appserver.protocol.turns import WireTurn
from appserver.rollout.rollout import Rollout
from appserver.store.files.layout import RolloutFile
from appserver.store.files.store import no_rollout
from appserver.store.files.stored_rollout import StoredRollout
from appserver.threads import opening
from appserver.threads.manager import check_id
from appserver.threads.setup import set_up
from appserver.threads.thread import Thread
from appserver.tools.shell.rules import load_rules

TRUST_BYPASSED = "Hooks run without being trusted, as `bypass_hook_trust` is set."


async def start(call: Call, params: ThreadStartParams) -> ThreadStartResponse:
    thread = await opening.start_thread(call.manager, params, _originator(call), call.requeue)
    _announce(call, thread)
    return _opened(call, thread, [])


async def resume(call: Call, params: ThreadResumeParams) -> ThreadResumeResponse:
    thread, loaded_now = await _resumed(call, params)
    # The thread's lock is kept, so that later requests, and unloading, find the caller subscribed.
    turns = [] if params.exclude_turns else await all_turns(call.manager, thread.rollout)
    # Nothing waits from here on, so that the response and the events after it fit together.
    rollout = thread.rollout
    page = params.initial_turns_page
    response = cast(ThreadResumeResponse, {**_opened(call, thread, turns, params.replay), **backwards_cursors(rollout)})
    response["collaborationMode"] = thread.settings.collaboration_mode
    response["initialTurnsPage"] = turns_page(rollout, call.manager.running(thread.id), page) if page else None
    if params.replay:
        response["replay"] = {"complete": all(buffer.complete for buffer in thread.audience.replays)}
    call.then(lambda: _catch_up(call, thread, replayed=bool(params.replay and thread.audience.replay)))
    if loaded_now:
        thread.announce_status()
        call.then(lambda: _warn(call, thread))
    thread.goals.held = False
    call.then(thread.goals.pursue)
    return response


async def fork(call: Call, params: ThreadForkParams) -> ThreadStartResponse:
    manager = call.manager
    source_id = await _named_id(call, params)
    if not _stored_and_loaded(call, source_id):
        await anyio.to_thread.run_sync(manager.store.find_active, source_id)
    source = await manager.view(source_id)
    if params.ephemeral and source.header.mode == "paginated" and not params.exclude_turns:
        raise RpcError("ephemeral paginated thread/fork requires `excludeTurns: true`")
    name = manager.describe(source)["name"]
    turns = _turns_to_copy(source, manager.running(source_id), params)
    thread = await opening.fork_thread(manager, source, turns, params, call.requeue)
    if name and not params.ephemeral:
        await anyio.to_thread.run_sync(manager.store.names.set, thread.id, name)
    shown = [] if params.exclude_turns else await all_turns(manager, thread.rollout)
    _announce(call, thread)
    if isinstance(source, StoredRollout) and (damage := source.warning):
        call.then(lambda: thread.warn(damage))
    return _opened(call, thread, shown)


async def unsubscribe(call: Call, params: ThreadParams) -> UnsubscribeResponse:
    if not (thread := call.manager.loaded.get(check_id(params.thread_id))):
        return {"status": "notLoaded"}
    return {"status": "unsubscribed" if call.manager.unsubscribe(call.connection, thread) else "notSubscribed"}


async def _resumed(call: Call, params: ThreadResumeParams) -> tuple[Thread, bool]:
    """The thread, and whether it was loaded for this request."""
    if params.history is not None:
        given = params.model_dump(by_alias=True, exclude_unset=True, include=set(OpenParams.model_fields))
        context = checked_items("history", params.history)
        fresh = ThreadStartParams.parse(given)
        return await opening.start_thread(call.manager, fresh, _originator(call), call.requeue, context), True
    thread_id = await _named_id(call, params)
    if thread_id != params.thread_id:  # The request has queued for the wrong thread.
        await call.requeue(thread_id)
    if thread := _stored_and_loaded(call, thread_id):
        if not (thread.abandoned and opening.overrides_anything(params)):
            if records := opening.amendments(thread.rollout, params):
                await thread.rollout.commit(*records)
            return thread, False
        set_up(call.manager.source, params, vars(thread.settings))  # Overrides that are refused must not unload it.
        await thread.close(farewell=False)
    return await opening.resume_thread(call.manager, thread_id, params), True


async def _named_id(call: Call, params: ThreadResumeParams | ThreadForkParams) -> str:
    if not params.path:
        return check_id(params.thread_id, "session")
    if not (file := RolloutFile.at(params.path)) or not os.path.exists(params.path):
        raise RpcError(f"no rollout found at {params.path}")
    current = await anyio.to_thread.run_sync(call.manager.store.find, file.thread_id)
    if current and not os.path.samefile(current.path, file.path):
        raise RpcError(f"{file.path} is a stale path of thread {file.thread_id}, which is now in {current.path}")
    return file.thread_id


def _stored_and_loaded(call: Call, thread_id: str) -> Thread | None:
    thread = call.manager.loaded.get(thread_id)
    if thread and not thread.rollout.on_disk:
        raise no_rollout(thread_id)
    return thread


def _turns_to_copy(source: Rollout, running: str | None, params: ThreadForkParams) -> int:
    history = source.fold.history
    last = params.last_turn_id
    before = params.before_turn_id
    if last and before:
        raise RpcError("`beforeTurnId` cannot be combined with `lastTurnId`")
    if not (last or before):
        return len(history.turns)
    if (position := history.position(last or before)) is None:
        legacy = f"{'lastTurnId' if last else 'beforeTurnId'} '{last or before}' was not found in the source thread"
        raise RpcError(legacy if source.header.mode == "legacy" else f"turn not found: {last or before}")
    if last and last == running:
        raise RpcError(f"lastTurnId '{last}' identifies an in-progress turn")
    return position + bool(last)


def _opened(call: Call, thread: Thread, turns: list[WireTurn], replay: bool = False) -> ThreadStartResponse:
    """The response, right after which the caller is subscribed."""
    call.then_first(lambda: call.manager.subscribe(call.connection, thread, replay))
    settings = thread.settings
    return {
        "thread": call.manager.describe(thread.rollout) | {"turns": turns},
        "model": settings.model,
        "modelProvider": settings.provider,
        "reasoningEffort": settings.effort,
        "serviceTier": settings.service_tier,
        "cwd": settings.cwd,
        "instructionSources": [str(path) for path in home_instructions(thread.config) | thread.project_instructions],
        "approvalPolicy": settings.approval_policy,
        "approvalsReviewer": settings.reviewer,
        "sandbox": settings.permissions.policy,
        "activePermissionProfile": settings.permissions.profile,
    }


def _announce(call: Call, thread: Thread) -> None:
    call.then_broadcast("thread/started", thread=call.manager.describe(thread.rollout))
    call.then(lambda: _warn(call, thread))


def _warn(call: Call, thread: Thread) -> None:
    bypass = [TRUST_BYPASSED] if thread.config.values.bypass_hook_trust else []
    summaries = [*thread.config.warnings, *bypass]
    try:
        load_rules(*thread.config.layer_folders)
    except ValueError as error:
        summaries.append(f"No command can run until this is mended: {error}")
    for summary in summaries:
        call.connection.notify("configWarning", {"summary": summary, "details": None})
    damage = thread.rollout.warning if isinstance(thread.rollout, StoredRollout) else None
    for text in filter(None, (*thread.hooks.declared.warnings, *bypass, damage)):
        thread.warn(text)


def _catch_up(call: Call, thread: Thread, replayed: bool) -> None:
    fold = thread.rollout.fold
    ids = {"threadId": thread.id}
    if fold.usage and fold.history.turns and not replayed:  # A replay has the running turn's own.
        usage = {"turnId": fold.history.turns[-1].id, "tokenUsage": fold.usage}
        call.connection.notify("thread/tokenUsage/updated", ids | usage)
    if fold.goal:
        call.connection.notify("thread/goal/updated", ids | {"turnId": None, "goal": fold.goal})
    elif thread.goals.available:
        call.connection.notify("thread/goal/cleared", ids)


def _originator(call: Call) -> str:
    assert call.connection.peer
    return call.connection.peer.name
