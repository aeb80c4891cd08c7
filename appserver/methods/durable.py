"""Ours: going on with a turn that was cut off, and the questions that durable threads wait to have answered."""

import itertools
from typing import Any

from appserver.methods.call import Call
from appserver.methods.paging import make_cursor, page_size, read_cursor
from appserver.protocol.base import Empty, ThreadParams
from appserver.protocol.durable import RequestAnswerParams, RequestsListParams, RequestsListResponse
from appserver.protocol.errors import RpcError
from appserver.protocol.server_requests import fault_in_answer
from appserver.protocol.turns import TurnStartResponse
from appserver.rollout.fold.unfinished import answer_record
from appserver.rollout.rollout import Rollout
from appserver.store.query import Query
from appserver.threads.durable_upkeep import wake_when_possible
from appserver.threads.next_turn import go_on

CURSORS = "requests"


async def continue_turn(call: Call, params: ThreadParams) -> TurnStartResponse:
    thread = call.manager.get(params.thread_id)
    if thread.turn and thread.turn.continued:  # Resuming a durable thread has done so already.
        return {"turn": thread.turn.to_wire()}
    if thread.turn:
        raise RpcError("there is no turn to continue: one is running")
    return {"turn": (await thread.continue_turn()).to_wire()}


async def list_requests(call: Call, params: RequestsListParams) -> RequestsListResponse:
    call.release()
    size = page_size(params.limit)
    start: list[Any] = read_cursor(params.cursor, CURSORS, int, str, str) if params.cursor else [0, "", ""]
    query = Query(
        size + 2,  # The first may have no request left from the cursor on, and the last shows where the next page is.
        descending=False,
        start=(min(start[0], 1 << 62), start[1]),
        unlisted_too=True,
        included_ids=[params.thread_id] if params.thread_id else (),
        labels=params.labels or {},
        waiting=True,
    )
    placed = (
        ([*query.position(summary), request["id"]], request)
        for summary in await call.manager.store.select(query)
        for request in sorted(summary.requests, key=lambda request: request["id"])
    )
    found = list(itertools.islice(((place, request) for place, request in placed if place >= start), size + 1))
    following = make_cursor(CURSORS, *found[size][0]) if found[size:] else None
    return {"data": [request for _, request in found[:size]], "nextCursor": following}


async def answer_request(call: Call, params: RequestAnswerParams) -> Empty:
    manager = call.manager
    if params.thread_id not in manager.loaded:  # A refusal must not take the thread from its last writer.
        _check_answer(await manager.view(params.thread_id), params)
    async with manager.writing(params.thread_id) as writer:
        _check_answer(writer.rollout, params)
        await writer.commit(answer_record(params.id, params.result))
    if thread := writer.loaded:
        call.then(lambda: thread.state.audience.answer(params.id, params.result))
        call.then(lambda: go_on(thread, with_goal=False))
    elif not call.source.caller.one_shot:
        call.then(lambda: manager.tasks.start_soon(wake_when_possible, manager, params.thread_id))
    return {}


def _check_answer(rollout: Rollout, params: RequestAnswerParams) -> None:
    turn = rollout.fold.unfinished.to_continue
    request = next((one for one in turn.unanswered if one["id"] == params.id), None) if turn else None
    if not request:
        raise RpcError(f"no request {params.id[:80]} waits in this thread: it has been answered, or its turn has ended")
    if fault := fault_in_answer(request["method"], params.result):
        raise RpcError(f"`result` is no answer to {request['method']}: {fault}")
