"""Showing and taking back what a thread's turns did to the files. None of it loads the thread."""

import contextlib
from functools import partial

from appserver.config.layers import Config, ConfigError
from appserver.methods.call import Call
from appserver.protocol.base import ThreadParams
from appserver.protocol.errors import RpcError
from appserver.protocol.files import FilesDiffParams, FilesDiffResponse, FilesRestoreParams, FilesRestoreResponse
from appserver.rollout.rollout import Rollout
from appserver.support.tasks import in_worker
from appserver.threads.setup import open_provider
from appserver.threads.thread import LoadedThread
from appserver.threads.undo import Undo, named


async def diff(call: Call, params: FilesDiffParams) -> FilesDiffResponse:
    rollout = await call.manager.view(params.thread_id)
    call.release()
    config, cwd = await _place(call, rollout)
    result = await Undo(config, rollout, cwd).diff(params.turn_id)
    result["diff"] = await in_worker(_without_key, call, config, rollout, result["diff"])
    return result


async def restore(call: Call, params: FilesRestoreParams) -> FilesRestoreResponse:
    if params.dry_run:  # It needs no writer, and so works on a thread that another server has loaded.
        undo = await _idle(call, await call.manager.view(params.thread_id))
        return await undo.preview(params.before_turn_id)
    async with call.manager.writing(params.thread_id) as writer:
        undo = await _idle(call, writer.rollout)
        return await undo.restore(params.before_turn_id, writer.commit, params.force)


async def redo(call: Call, params: ThreadParams) -> FilesRestoreResponse:
    async with call.manager.writing(params.thread_id) as writer:
        undo = await _idle(call, writer.rollout)
        return await undo.redo(writer.commit)


async def revert_with_files(call: Call, thread: LoadedThread, turn_id: str) -> None:
    """For `thread/revert`. It restores the files and drops the turns, or does neither."""
    await thread.stop_turn()
    undo = await _idle(call, thread.rollout)
    result = await undo.restore(turn_id, thread.commit, finish=partial(thread.revert, undo.position(turn_id)))
    if not result["applied"]:
        raise RpcError(
            f"nothing was reverted, because of a conflict with other changes to {named(result['conflicts'])}",
            data={"conflicts": result["conflicts"]},
        )


async def _idle(call: Call, rollout: Rollout) -> Undo:
    if rollout.running:
        raise RpcError("the files cannot be changed while a turn of the thread is running")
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
