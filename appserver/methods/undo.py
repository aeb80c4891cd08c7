"""Showing and taking back what a thread's turns did to the files. None of it loads the thread."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from appserver.config.environments import LOCAL
from appserver.config.layers import Config, ConfigError
from appserver.methods.call import Call
from appserver.protocol.errors import RpcError
from appserver.protocol.undo import (
    FilesDiffParams,
    FilesDiffResponse,
    FilesRedoParams,
    FilesRestoreParams,
    FilesRestoreResponse,
)
from appserver.rollout.rollout import Rollout
from appserver.snapshots.service import OnConflict
from appserver.support.tasks import in_worker
from appserver.threads.setup import open_provider
from appserver.threads.thread import LoadedThread
from appserver.threads.undo import Commit, Undo, named


async def diff(call: Call, params: FilesDiffParams) -> FilesDiffResponse:
    if params.last_turn and params.turn_id is not None:
        raise RpcError("Invalid request: `turnId` cannot be combined with `lastTurn`")
    rollout = await call.manager.view(params.thread_id)
    call.release()
    config = await _config(call, rollout)
    async with _undo(call, config, rollout) as undo:
        if not params.last_turn:
            result = await undo.diff(params.turn_id)
        elif turn_id := await undo.last_turn():
            result = {**await undo.diff(turn_id), "turnId": turn_id}
        else:
            return {"diff": "", "files": [], "leftOut": [], "truncated": False}
    result["diff"] = await in_worker(_without_key, call, config, rollout, result["diff"])
    return result


async def restore(call: Call, params: FilesRestoreParams) -> FilesRestoreResponse:
    if params.last_turn == (params.before_turn_id is not None):
        raise RpcError("Invalid request: give either `beforeTurnId` or `lastTurn`")
    if params.force and params.skip_conflicts:
        raise RpcError("Invalid request: `force` cannot be combined with `skipConflicts`")
    on_conflict: OnConflict = "overwrite" if params.force else "skip" if params.skip_conflicts else "stop"
    async with contextlib.AsyncExitStack() as stack:
        if params.dry_run:  # It needs no writer, and so works on a thread that another server has loaded.
            undo = await stack.enter_async_context(_idle(call, await call.manager.view(params.thread_id)))
            act = undo.preview
        else:
            undo, commit = await stack.enter_async_context(_changing(call, params.thread_id))
            act = partial(undo.restore, commit=commit)
        if params.before_turn_id is not None:
            return await act(params.before_turn_id, on_conflict=on_conflict)
        if turn_id := await undo.last_turn():
            return {**await act(turn_id, on_conflict=on_conflict), "turnId": turn_id}
        return {"applied": False, "files": [], "conflicts": [], "leftOut": []}


async def redo(call: Call, params: FilesRedoParams) -> FilesRestoreResponse:
    async with _changing(call, params.thread_id) as (undo, commit):
        return await undo.redo(commit, params.force)


async def revert_with_files(thread: LoadedThread, turn_id: str, position: int) -> None:
    """For `thread/revert`, once the turns have stopped. It restores the files and drops the turns, or does neither."""
    state = thread.state
    async with state.recorder_for(state.settings).paused(state.tasks):
        undo = Undo(state.config, state.rollout, state.settings.cwd, state.remote_for(state.settings))
        result = await undo.restore(turn_id, thread.commit, finish=partial(thread.revert, position))
    if not result["applied"]:
        raise RpcError(
            f"nothing was reverted, because of a conflict with other changes to {named(result['conflicts'])}",
            data={"conflicts": result["conflicts"]},
        )


@contextlib.asynccontextmanager
async def _changing(call: Call, thread_id: str) -> AsyncIterator[tuple[Undo, Commit]]:
    async with call.manager.writing(thread_id) as writer, _idle(call, writer.rollout) as undo:
        state = writer.loaded.state if writer.loaded else None
        async with state.recorder_for(state.settings).paused(state.tasks) if state else contextlib.nullcontext():
            yield undo, writer.commit


@contextlib.asynccontextmanager
async def _idle(call: Call, rollout: Rollout) -> AsyncIterator[Undo]:
    if rollout.running:
        raise RpcError("the files cannot be changed while a turn of the thread is running")
    if any(child.turn for child in call.manager.below(rollout.header.id)):
        raise RpcError("the files cannot be changed while a turn of one of the thread's sub-agents is running")
    async with _undo(call, await _config(call, rollout), rollout) as undo:
        yield undo


@contextlib.asynccontextmanager
async def _undo(call: Call, config: Config, rollout: Rollout) -> AsyncIterator[Undo]:
    if thread := call.manager.loaded.get(rollout.header.id):
        settings = thread.state.settings
        yield Undo(config, rollout, settings.cwd, thread.state.remote_for(settings))
        return
    stored = rollout.fold.settings
    cwd = stored.get("cwd") or rollout.header.cwd
    if stored.get("environment", LOCAL) == LOCAL:
        yield Undo(config, rollout, cwd, None)
        return
    from appserver.environment.remote.remote import visiting

    async with visiting(call.source, stored["environment"]) as remote:
        yield Undo(config, rollout, cwd, remote)


async def _config(call: Call, rollout: Rollout) -> Config:
    """A stored thread goes by the home's config. Its project's may be the very file that a turn has broken."""
    if thread := call.manager.loaded.get(rollout.header.id):
        return thread.state.config
    return await in_worker(call.config, "/")


def _without_key(call: Call, config: Config, rollout: Rollout, text: str) -> str:
    if thread := call.manager.loaded.get(rollout.header.id):
        return thread.state.provider.without_key(text)
    with contextlib.suppress(ConfigError):  # The provider is no longer configured, so neither is its key.
        return open_provider(config, rollout.fold.settings.get("provider", "")).without_key(text)
    return text
