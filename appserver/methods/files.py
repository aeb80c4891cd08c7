"""Showing and taking back what a thread's turns did to the files. None of it loads the thread."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from appserver.config.layers import Config, ConfigError
from appserver.methods.call import Call
from appserver.protocol.errors import RpcError
from appserver.protocol.files import (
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
    config, cwd = await _place(call, rollout)
    undo = Undo(config, rollout, cwd)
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
            undo = await _idle(call, await call.manager.view(params.thread_id))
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
    async with thread.recorder.paused(state.tasks):
        undo = Undo(state.config, state.rollout, state.settings.cwd)
        result = await undo.restore(turn_id, thread.commit, finish=partial(thread.revert, position))
    if not result["applied"]:
        raise RpcError(
            f"nothing was reverted, because of a conflict with other changes to {named(result['conflicts'])}",
            data={"conflicts": result["conflicts"]},
        )


@contextlib.asynccontextmanager
async def _changing(call: Call, thread_id: str) -> AsyncIterator[tuple[Undo, Commit]]:
    async with call.manager.writing(thread_id) as writer:
        undo = await _idle(call, writer.rollout)
        thread = call.manager.loaded.get(thread_id)
        async with thread.recorder.paused(thread.state.tasks) if thread else contextlib.nullcontext():
            yield undo, writer.commit


async def _idle(call: Call, rollout: Rollout) -> Undo:
    if rollout.running:
        raise RpcError("the files cannot be changed while a turn of the thread is running")
    if any(child.turn for child in call.manager.below(rollout.header.id)):
        raise RpcError("the files cannot be changed while a turn of one of the thread's sub-agents is running")
    config, cwd = await _place(call, rollout)
    return Undo(config, rollout, cwd)


async def _place(call: Call, rollout: Rollout) -> tuple[Config, str]:
    """A stored thread goes by the home's config. Its project's may be the very file that a turn has broken."""
    if thread := call.manager.loaded.get(rollout.header.id):
        return thread.state.config, thread.state.settings.cwd
    return await in_worker(call.config, "/"), rollout.fold.settings.get("cwd") or rollout.header.cwd


def _without_key(call: Call, config: Config, rollout: Rollout, text: str) -> str:
    if thread := call.manager.loaded.get(rollout.header.id):
        return thread.state.provider.without_key(text)
    with contextlib.suppress(ConfigError):  # The provider is no longer configured, so neither is its key.
        return open_provider(config, rollout.fold.settings.get("provider", "")).without_key(text)
    return text
