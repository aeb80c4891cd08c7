"""Writing threads straight to a store, with no server around it."""

from appserver.rollout.format.header import Header
from appserver.rollout.format.records import event
from appserver.rollout.log import lines
from appserver.rollout.message_search import utterances
from appserver.store.query import Query
from appserver.support.clock import new_id, now_ms


def header(**fields):
    thread_id = new_id()
    return Header(**{"id": thread_id, "session_id": thread_id, "created_ms": now_ms(), "provider": "ours"} | fields)


def message_records(rollout, turn_id, prompt):
    item = {"type": "userMessage", "id": new_id(), "clientId": None, "content": [{"type": "text", "text": prompt}]}
    return rollout.fold.item_records(turn_id, item)


async def begin(rollout, prompt):
    """As a thread does it: the turn is running just before its opening is committed."""
    rollout.running = turn_id = new_id()
    try:
        await rollout.commit(event("task_started", turn_id=turn_id), *message_records(rollout, turn_id, prompt))
    except Exception:
        rollout.running = None
        raise
    return turn_id


async def end(rollout):
    await rollout.commit(event("task_complete", turn_id=rollout.running))
    rollout.running = None


async def turn(rollout, prompt):
    turn_id = await begin(rollout, prompt)
    await end(rollout)
    return turn_id


async def stored(store, *prompts, **fields):
    """The id of a new thread that has had these prompts, and has no writer."""
    rollout = await store.create(header(**fields))
    for prompt in prompts:
        await turn(rollout, prompt)
    await rollout.log.close()
    return rollout.header.id


async def said(store, thread_id):
    return [utterance.text for utterance in utterances(await store.view(thread_id))]


async def found(store, count=100, **filters):
    return [summary.thread["id"] for summary in await store.select(Query(count, **filters))]


def content(rollout):
    return b"".join(lines(rollout.log))
