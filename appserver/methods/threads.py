"""Loading threads, and subscribing to them."""

import asyncio
import contextlib
import os
from typing import cast

from appserver.config.agents_md import home_instructions
from appserver.methods.call import Call
from appserver.methods.history import all_turns, backwards_cursors, turns_page
from appserver.methods.table import resolve
from appserver.protocol.base import ThreadParams
from appserver.protocol.responses_api import checked_items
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
from appserver.support.tasks import in_worker
from appserver.support.text import legible
from appserver.threads import start_resume_fork
from appserver.threads.manager import check_id
from appserver.threads.next_turn import go_on
from appserver.threads.setup import TRUST_BYPASSED
from appserver.threads.thread import LoadedThread

IDLE_SECONDS = 0.1  # A script has started its turn by then, and the turn does this work as it goes.


async def start(call: Call, params: ThreadStartParams) -> ThreadStartResponse:
    thread = await start_resume_fork.start_thread(call.manager, call.source, params, _originator(call), call.requeue)
    _announce(call, thread)
    return _opened(call, thread, [])


async def resume(call: Call, params: ThreadResumeParams) -> ThreadResumeResponse:
    thread, loaded_now = await _resumed(call, params)
    rollout, state = thread.rollout, thread.state
    thread.goals.held = False
    call.let_interrupts_pass()
    # The thread's lock is kept, so that later requests, and unloading, find the caller subscribed.
    turns = [] if params.exclude_turns else await all_turns(rollout)

    # Nothing waits from here on, so that the response and the events after it fit together.
    page = params.initial_turns_page
    response = cast(ThreadResumeResponse, {**_opened(call, thread, turns, params.replay), **backwards_cursors(rollout)})
    response["collaborationMode"] = state.settings.collaboration_mode
    response["initialTurnsPage"] = turns_page(rollout, page) if page else None
    if params.replay:
        response["replay"] = {"complete": all(buffer.complete for buffer in state.audience.replays)}
    call.then(lambda: _catch_up(call, thread, replayed=bool(params.replay and state.audience.replay)))
    if loaded_now:
        state.announce_status()
        call.then(lambda: _warn(call, thread))
    call.then(lambda: go_on(thread))
    return response


async def fork(call: Call, params: ThreadForkParams) -> ThreadStartResponse:
    thread, source = await start_resume_fork.fork_thread(
        call.manager, call.source, await _named_id(call, params), params, call.requeue
    )
    shown = [] if params.exclude_turns else await all_turns(thread.rollout)
    _announce(call, thread)
    if damage := source.warning:
        call.then(lambda: thread.state.warn(damage))
    call.then(lambda: _tell_usage(call, thread))
    return _opened(call, thread, shown)


async def unsubscribe(call: Call, params: ThreadParams) -> UnsubscribeResponse:
    if not (thread := call.manager.loaded.get(check_id(params.thread_id))):
        call.manager.clients.leave_parked(call.connection, params.thread_id)
        return {"status": "notLoaded"}
    return {"status": "unsubscribed" if call.manager.unsubscribe(call.connection, thread) else "notSubscribed"}


async def _resumed(call: Call, params: ThreadResumeParams) -> tuple[LoadedThread, bool]:
    """The thread, and whether it was loaded for this request."""
    if params.history is not None:
        given = params.model_dump(by_alias=True, exclude_unset=True, include=set(OpenParams.model_fields))
        context = checked_items("history", params.history)
        fresh = ThreadStartParams.parse(given)
        return await start_resume_fork.start_thread(
            call.manager, call.source, fresh, _originator(call), call.requeue, context
        ), True
    return await start_resume_fork.resume_thread(call.manager, call.source, await _named_id(call, params), params)


async def _named_id(call: Call, params: ThreadResumeParams | ThreadForkParams) -> str:
    if not params.path:
        return check_id(params.thread_id, "session")
    thread_id = await call.manager.store.id_at(params.path)
    if thread_id != params.thread_id:  # The request has queued for the wrong thread.
        await call.requeue(thread_id)
    return thread_id


def _opened(call: Call, thread: LoadedThread, turns: list[WireTurn], replay: bool = False) -> ThreadStartResponse:
    """The response, right after which the caller is subscribed."""
    call.then_first(lambda: call.manager.subscribe(call.connection, thread, replay))
    state, settings = thread.state, thread.state.settings
    warm_up_soon(thread)
    sources = home_instructions(state.config) | state.instructions_for(settings)
    return {
        "thread": call.manager.describe(thread.rollout) | {"turns": turns},
        "model": settings.model,
        "modelProvider": settings.provider,
        "reasoningEffort": settings.effort,
        "serviceTier": settings.service_tier,
        "cwd": settings.cwd,
        "runtimeWorkspaceRoots": settings.workspace_roots,
        "instructionSources": [legible(path) for path in sources],
        "approvalPolicy": settings.approval_policy,
        "approvalsReviewer": settings.reviewer,
        "sandbox": settings.sandbox_policy,
        "activePermissionProfile": settings.permissions.profile,
    }


def _announce(call: Call, thread: LoadedThread) -> None:
    call.then_broadcast("thread/started", thread=call.manager.describe(thread.rollout))
    call.then(lambda: _warn(call, thread))


def _warn(call: Call, thread: LoadedThread) -> None:
    state = thread.state
    for summary in state.config_warnings:
        call.connection.notify("configWarning", {"summary": legible(summary), "details": None})
    bypass = TRUST_BYPASSED if state.config.values.bypass_hook_trust else None
    cwd = state.settings.cwd
    gone = None if state.settings.remote or os.path.isdir(cwd) else f"The thread's folder {cwd} is not there."
    state.warn_of_project(state.settings)
    for text in filter(None, (*state.hooks.declared.notices, bypass, gone, thread.rollout.warning)):
        state.warn(text)


def _catch_up(call: Call, thread: LoadedThread, replayed: bool) -> None:
    fold = thread.rollout.fold
    ids = {"threadId": thread.id}
    if not replayed:  # A replay has the running turn's own.
        _tell_usage(call, thread)
    if fold.goal:
        call.connection.notify("thread/goal/updated", ids | {"turnId": None, "goal": fold.goal})
    elif thread.goals.available:
        call.connection.notify("thread/goal/cleared", ids)


def _tell_usage(call: Call, thread: LoadedThread) -> None:
    fold = thread.rollout.fold
    if fold.usage and fold.history.turns:
        usage = {"threadId": thread.id, "turnId": fold.history.turns[-1].id, "tokenUsage": fold.usage}
        call.connection.notify("thread/tokenUsage/updated", usage)


def _originator(call: Call) -> str:
    assert call.connection.peer
    return call.connection.peer.name


def warm_up_soon(thread: LoadedThread) -> None:
    state = thread.state

    def begin() -> None:
        key = state.provider.config.base_url, state.settings.model
        warmed: set[object] = state.config.source.resources.get(set, "warmed up")
        if not (thread.turn or state.closing or key in warmed):
            warmed.add(key)
            state.tasks.start_soon(_warm_up, thread)

    asyncio.get_running_loop().call_later(IDLE_SECONDS, begin)


async def _warm_up(thread: LoadedThread) -> None:
    with contextlib.suppress(OSError, ImportError):  # With no file left to open, the turn has to try again.
        await in_worker(lambda: resolve("turn/start").params.model_rebuild())
        await in_worker(thread.state.provider.load)
        await thread.state.provider.learn(thread.state.settings.model)
