"""A thread's queue. All but `start` work on a thread that is not loaded too, and then start nothing."""

import contextlib
from collections.abc import AsyncIterator

from appserver.methods.call import Call
from appserver.methods.paging import by_offset, page_size
from appserver.protocol.base import Empty
from appserver.protocol.errors import RpcError, ThreadRefusal
from appserver.protocol.queue import (
    QueueAddParams,
    QueueDeleteResponse,
    QueueEntryParams,
    QueueEntryResponse,
    QueueListParams,
    QueueListResponse,
    QueueReorderParams,
    QueueStartParams,
    QueueUpdateParams,
)
from appserver.protocol.turns import TurnStartResponse
from appserver.rollout.fold.queue import queue_record
from appserver.rollout.format.records import Record
from appserver.threads.manager import ThreadWriter
from appserver.threads.next_turn import go_on, start_queued
from appserver.threads.state import queue


async def add(call: Call, params: QueueAddParams) -> QueueEntryResponse:
    async with _writing(call, params.thread_id) as writer:
        entry, records = queue.added(writer.rollout, params.client_user_message_id, params.input)
        await _change(call, writer, *records)
    if thread := writer.loaded:
        call.then(lambda: go_on(thread, with_goal=False))
    return {"queuedSubmission": entry}


async def list_entries(call: Call, params: QueueListParams) -> QueueListResponse:
    rollout = await call.manager.view(
        params.thread_id, missing=ThreadRefusal("threadNotFound", f"thread not found: {params.thread_id}")
    )
    entries = list(rollout.fold.queue.entries.values())
    page, cursor = by_offset(entries, params.model_copy(update={"limit": page_size(params.limit)}))
    return {"data": page, "nextCursor": cursor}


async def update(call: Call, params: QueueUpdateParams) -> QueueEntryResponse:
    async with _writing(call, params.thread_id) as writer:
        _check_not_started(writer, params.queued_submission_id)
        entry, record = queue.updated(writer.rollout, params.queued_submission_id, params.input)
        await _change(call, writer, record)
    return {"queuedSubmission": entry}


async def delete(call: Call, params: QueueEntryParams) -> QueueDeleteResponse:
    async with _writing(call, params.thread_id) as writer:
        _check_not_started(writer, params.queued_submission_id)
        if found := params.queued_submission_id in writer.rollout.fold.queue.entries:
            await _change(call, writer, queue_record(drop=params.queued_submission_id))
    return {"deleted": found}


async def reorder(call: Call, params: QueueReorderParams) -> Empty:
    async with _writing(call, params.thread_id) as writer:
        await _change(call, writer, queue.reordered(writer.rollout, params.queued_submission_ids))
    return {}


async def start(call: Call, params: QueueStartParams) -> TurnStartResponse:
    if not (thread := call.manager.loaded.get(params.thread_id)):
        raise RpcError("resume the thread before starting a queued message")
    turn = await start_queued(thread, params.queued_submission_id)
    if not thread.turn:  # The entry had been delivered already.
        call.then(lambda: go_on(thread, with_goal=False))
    return {"turn": turn}


@contextlib.asynccontextmanager
async def _writing(call: Call, thread_id: str) -> AsyncIterator[ThreadWriter]:
    async with call.manager.writing(thread_id) as writer:
        if writer.rollout.ephemeral:
            raise RpcError(f"ephemeral thread does not support queued submissions: {thread_id}")
        yield writer


def _check_not_started(writer: ThreadWriter, entry_id: str) -> None:
    if writer.loaded and writer.loaded.turn and writer.loaded.turn.inbox.is_screening(entry_id):
        raise RpcError(f"queued submission has already started: {entry_id}")


async def _change(call: Call, writer: ThreadWriter, *records: Record) -> None:
    await writer.commit(*records)
    if records:
        call.then_broadcast("thread/queue/changed", threadId=writer.rollout.header.id)
