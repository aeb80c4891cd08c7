"""Asking the model, and asking again when a stream breaks."""

import itertools
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import anyio

from appserver.providers.events import Completed, Event, ItemDone, ModelError, Notice, Request, Usage
from appserver.rollout.format.stored_turns import store_counts
from appserver.support.jsons import Json
from appserver.support.log import log
from appserver.support.tasks import task_group
from appserver.threads.state.account import wire_counts
from appserver.threads.turn.calls import Calls
from appserver.threads.turn.instructions import fitted_request
from appserver.threads.turn.reply import ReplyReader
from appserver.threads.turn.request import build_request
from appserver.threads.turn.tracing import request_span
from appserver.threads.turn.turn import Turn
from appserver.threads.turn.usage import announce_usage, charge_goal, count

T = TypeVar("T")

MAX_RETRIES = 100
HOOK_SECONDS = 1  # For PostModelRequest hooks, when an interrupt is waiting.
FIRST_WAIT, LONGEST_WAIT = 0.2, 30.0


class SideAnswer(NamedTuple):
    """The response to a request on the side."""

    items: list[Json]
    usage: Usage


async def sample(turn: Turn) -> bool:
    """One response, and its tool calls. True if the model is due another request."""
    return await retrying(turn, lambda last: _exchange(turn, last))


async def consult(turn: Turn, request: Request, retries: int = MAX_RETRIES) -> SideAnswer:
    """A request on the side. Only its tokens are stored, and no call in its answer is run."""

    async def attempt(_: bool) -> SideAnswer:
        kept: list[ItemDone | Completed] = []

        async def hear(events: list[Event]) -> None:
            kept.extend(event for event in events if isinstance(event, ItemDone | Completed))
            for notice in (event for event in events if isinstance(event, Notice)):
                turn.stage.warn(notice.text)

        with request_span(turn) as traced:
            try:
                await turn.provider.stream(request, hear)
            except ModelError as error:
                count_aside(turn, error.usage)
                raise
            usage = next((event.usage for event in kept if isinstance(event, Completed) and event.usage), Usage())
            traced.usage = usage
        count_aside(turn, usage)
        return SideAnswer([event.item for event in kept if isinstance(event, ItemDone)], usage)

    return await retrying(turn, attempt, retries)


def count_aside(turn: Turn, spent: Usage | None) -> None:
    if spent and spent.total:
        count(turn, spent, in_context=False)
        charge_goal(turn, spent)


async def retrying(turn: Turn, attempt: Callable[[bool], Awaitable[T]], most: int = MAX_RETRIES) -> T:
    """`attempt` is told whether it is the last."""
    retries = min(most, turn.provider.config.stream_max_retries)
    for number in itertools.count(1):
        turn.account.begin_request(turn.settings.provider, turn.settings.model)
        try:
            return await attempt(number > retries)
        except ModelError as error:
            if not error.retryable or number > retries:
                raise
            log("info", "retrying the model", attempt=number, cause=error.message)
            info = {"responseStreamDisconnected": {"httpStatusCode": error.status}}
            notice = {"message": f"Reconnecting... {number}/{retries}", "codexErrorInfo": info}
            turn.stage.notify("error", error=notice | {"additionalDetails": error.message}, willRetry=True)
            await anyio.sleep(error.retry_after or min(FIRST_WAIT * 2 ** (number - 1), LONGEST_WAIT))
    raise AssertionError


async def _exchange(turn: Turn, last: bool) -> bool:
    await turn.hook("PreModelRequest")
    turn.changes.start()
    tasks = anyio.create_task_group()
    calls = Calls(turn, tasks)
    reply = ReplyReader(turn, calls)
    try:
        async with task_group(tasks):
            failure = await _stream(turn, reply, last)
            await calls.finish()  # Even after a failure: a retry must send their outputs.
            tasks.cancel_scope.cancel()
    finally:
        _account(turn, calls, reply)
    await turn.changes.after_tools()
    if failure:
        raise failure
    if endless := turn.repeats.end_response():
        raise ModelError(endless)
    # A reply without its end was abandoned for a steer.
    return bool(calls.made) or reply.completed is None or not reply.completed.end_turn


async def _stream(turn: Turn, reply: ReplyReader, last: bool) -> ModelError | None:
    failure = None
    try:
        with turn.abandonable(), request_span(turn) as traced:
            await turn.provider.stream(fitted_request(turn, await build_request(turn)), reply.hear)
            traced.usage = reply.spent
    except ModelError as error:
        failure = error
        reply.spend(error.usage)
    finally:
        reply.close(keep=last or not (failure and failure.retryable))
        if turn.state.hooks.any_for("PostModelRequest"):
            interrupted = not turn.accepting
            with anyio.move_on_after(HOOK_SECONDS if interrupted else None, shield=interrupted):
                await _report(turn, reply.completed, failure)
    return failure


def _account(turn: Turn, calls: Calls, reply: ReplyReader) -> None:
    """Every call gets its output and every token is charged, however the response ended."""
    calls.answer()
    turn.worked |= bool(calls.made)
    if reply.spent:
        announce_usage(turn)
        charge_goal(turn, reply.spent)


async def _report(turn: Turn, completed: Completed | None, failure: ModelError | None) -> None:
    status = "failed" if failure else "completed" if completed else "cancelled"
    usage = store_counts(wire_counts(completed.usage)) if completed and completed.usage else None
    await turn.hook("PostModelRequest", status=status, error=failure and failure.message, token_usage=usage)
