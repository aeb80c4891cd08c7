"""Naming, archiving and deleting a thread, whether or not it is loaded."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from appserver.config.layers import ConfigSource
from appserver.environment.thread_folder import ThreadFolder
from appserver.protocol.errors import RpcError, ThreadRefusal
from appserver.providers.provider import DUMP_FOLDER
from appserver.rollout.format.records import event
from appserver.rollout.rollout import Rollout, StorageError
from appserver.store.store import NotStored
from appserver.support.tasks import in_worker
from appserver.threads.manager import Manager
from appserver.threads.state.snapshot_recorder import snapshots_of
from appserver.threads.thread import LoadedThread

Action = Callable[[Manager, str], Awaitable[None]]


async def rename(manager: Manager, thread_id: str, name: str) -> None:
    thread = manager.loaded.get(thread_id)
    if thread and thread.rollout.ephemeral:
        raise RpcError(f"ephemeral thread does not support metadata updates: {thread_id}")
    if thread and not thread.rollout.stored:
        await thread.commit()
    try:
        await manager.store.rename(thread_id, name)
    except OSError as error:
        raise StorageError(error) from None
    if thread:
        thread.rollout.name = name
        # The store has the name now. The record is for a rollout that is copied elsewhere by itself.
        with contextlib.suppress(StorageError):
            thread.rollout.append_or_keep(event("thread_name_updated", thread_id=thread_id, thread_name=name))


async def archive(manager: Manager, thread_id: str) -> None:
    thread = manager.loaded.get(thread_id)
    if thread and thread.rollout.ephemeral:
        raise NotStored(thread_id)
    if thread:
        await manager.store.check_archivable(thread_id)
        await thread.commit()
    async with _closed(manager, thread):
        await manager.store.set_archived(thread_id, True)


async def unarchive(manager: Manager, thread_id: str) -> None:
    try:
        await manager.store.set_archived(thread_id, False)
    except NotStored:
        raise ThreadRefusal("threadNotFound", f"no archived rollout found for thread id {thread_id}") from None


async def delete(manager: Manager, thread_id: str) -> None:
    thread = manager.loaded.get(thread_id)
    if thread and thread.rollout.ephemeral:
        raise RpcError(f"thread is not persisted and cannot be deleted: {thread_id}")
    await manager.store.check_deletable(thread_id)
    async with _closed(manager, thread):
        if not thread or thread.rollout.stored:
            await manager.store.delete(thread_id)
    await in_worker(_remove_copies, manager.source.home, thread_id)
    await free_snapshots(manager.source, thread_id)


async def with_sub_agents(manager: Manager, action: Action, thread_id: str) -> list[str]:
    """Act on a thread and then on its sub-agents, which lists do not show, and return the ids that it was done to.

    A sub-agent that refuses, such as one that another server has loaded, stays as it is.
    """
    await action(manager, thread_id)
    done, tried = [thread_id], {thread_id}
    # A sub-agent may spawn another until it is closed.
    while found := [one for one in await manager.store.descendants(thread_id) if one not in tried]:
        for descendant in found:
            tried.add(descendant)
            async with manager.order(descendant):
                with contextlib.suppress(RpcError):
                    await action(manager, descendant)
                    done.append(descendant)
    return done


@contextlib.asynccontextmanager
async def _closed(manager: Manager, thread: LoadedThread | None) -> AsyncIterator[None]:
    """Close the thread for what the store is to do. If that fails after all, clients hear that it was closed."""
    closed = await manager.close_with_sub_agents(thread) if thread else []
    try:
        yield
    except Exception:
        for member in closed:
            member.state.broadcast("thread/closed")
        raise


async def share_snapshots(source: ConfigSource, source_id: str, fork: Rollout) -> None:
    """So that the fork can still undo its inherited turns once the source is deleted."""
    if fork.fold.snapshots.turns and not fork.ephemeral:
        await in_worker(snapshots_of(source).share, source_id, fork.header.id)


async def free_snapshots(source: ConfigSource, thread_id: str) -> None:
    await in_worker(snapshots_of(source).free, thread_id)


def _remove_copies(home: Path, thread_id: str) -> None:
    """Parts of a thread that were written outside its store."""
    from appserver.hooks.runner import remove_spills
    from appserver.providers.request_dumps import remove_dumps

    ThreadFolder(home, thread_id).delete()
    remove_spills(home, thread_id)
    remove_dumps(home / DUMP_FOLDER, thread_id)
