"""Looking after stored threads: archiving, deleting, naming and marking them."""

import contextlib
from collections.abc import Awaitable, Callable

import anyio.to_thread

from appserver.methods.call import Call
from appserver.protocol.base import Empty, ThreadParams
from appserver.protocol.errors import RpcError
from appserver.protocol.history import NameParams, ReadState, ReadStateParams, ReadStateResponse
from appserver.protocol.threads import ThreadResponse
from appserver.rollout.format.records import Record, event
from appserver.store.files.store import no_rollout
from appserver.support.clock import new_id
from appserver.threads.manager import check_id

MAX_NAME = 4000


async def archive(call: Call, params: ThreadParams) -> Empty:
    await _archive(call, check_id(params.thread_id, "session"))
    await _for_sub_agents(call, params.thread_id, _archive)
    return {}


async def unarchive(call: Call, params: ThreadParams) -> ThreadResponse:
    await _unarchive(call, check_id(params.thread_id, "session"))
    await _for_sub_agents(call, params.thread_id, _unarchive)
    return {"thread": call.manager.describe(await call.manager.view(params.thread_id))}


async def delete(call: Call, params: ThreadParams) -> Empty:
    await _delete(call, check_id(params.thread_id))
    await _for_sub_agents(call, params.thread_id, _delete)
    return {}


async def set_name(call: Call, params: NameParams) -> Empty:
    store = call.manager.store
    thread_id = check_id(params.thread_id)
    name = params.name.strip()
    if not 0 < len(name) <= MAX_NAME:
        raise RpcError(f"thread name must not be {f'over {MAX_NAME} characters' if name else 'empty'}")
    if thread := call.manager.loaded.get(thread_id):
        if not thread.path:
            raise RpcError(f"ephemeral thread does not support metadata updates: {thread_id}")
        named = event("thread_name_updated", thread_id=thread_id, thread_name=name)
        await thread.rollout.commit(*thread.unsaved_settings(), named)
    elif not await anyio.to_thread.run_sync(store.find, thread_id):
        raise no_rollout(thread_id)
    await anyio.to_thread.run_sync(store.names.set, thread_id, name)
    call.then_broadcast("thread/name/updated", threadId=thread_id, threadName=name)
    return {}


async def update_read_state(call: Call, params: ReadStateParams) -> ReadStateResponse:
    async with call.manager.borrow(check_id(params.thread_id)) as rollout:
        if not rollout.on_disk:
            raise RpcError("thread read state unavailable")
        if (current := rollout.fold.read_state)["revision"] != params.expected_revision:
            raise RpcError("read state changed", data={"reason": "readStateConflict", "readState": current})
        unread = params.operation["type"] == "unread"
        state: ReadState = {"firstUnread": {"type": "threadStart"} if unread else None, "revision": new_id()}
        await rollout.commit(Record("appserver_read_state", {**state}))
    call.then_broadcast("thread/readState/changed", threadId=params.thread_id, readState=state)
    return {"readState": state}


async def _archive(call: Call, thread_id: str) -> None:
    store = call.manager.store
    if (thread := call.manager.loaded.get(thread_id)) and thread.path:
        await thread.rollout.commit(*thread.unsaved_settings())
        await call.manager.close_with_sub_agents(thread)
    if not (file := await anyio.to_thread.run_sync(store.find, thread_id)) or file.archived:
        raise no_rollout(thread_id)
    await anyio.to_thread.run_sync(store.set_archived, thread_id, True)
    call.then_broadcast("thread/archived", threadId=thread_id)


async def _unarchive(call: Call, thread_id: str) -> None:
    store = call.manager.store
    if not (file := await anyio.to_thread.run_sync(store.find, thread_id)) or not file.archived:
        raise RpcError(f"no archived rollout found for thread id {thread_id}")
    await anyio.to_thread.run_sync(store.set_archived, thread_id, False)
    call.then_broadcast("thread/unarchived", threadId=thread_id)


async def _delete(call: Call, thread_id: str) -> None:
    store = call.manager.store
    thread = call.manager.loaded.get(thread_id)
    if thread and not thread.path:
        raise RpcError(f"thread is not persisted and cannot be deleted: {thread_id}")
    if not thread and not await anyio.to_thread.run_sync(store.find, thread_id):
        raise no_rollout(thread_id)
    await anyio.to_thread.run_sync(store.check_deletable, thread_id)
    if thread:
        await call.manager.close_with_sub_agents(thread)
    await anyio.to_thread.run_sync(store.delete, thread_id)
    call.then_broadcast("thread/deleted", threadId=thread_id)


async def _for_sub_agents(call: Call, thread_id: str, action: Callable[[Call, str], Awaitable[None]]) -> None:
    """They go with their parent, as lists do not show them. One that cannot, such as another process's, stays."""
    done = {thread_id}

    def remaining() -> list[str]:
        return [found for found in call.manager.store.index.descendants(thread_id) if found not in done]

    while found := await anyio.to_thread.run_sync(remaining):  # A sub-agent may spawn another until it is closed.
        done.update(found)
        for descendant in found:
            async with call.manager.order(descendant):
                with contextlib.suppress(RpcError):
                    await action(call, descendant)
