"""One step of a turn: a response of the model, and its tool calls."""

from functools import partial

import anyio

from appserver.providers.events import Completed, ModelError
from appserver.providers.failures import Endless
from appserver.rollout.format.stored_turns import store_counts
from appserver.support.tasks import task_group
from appserver.threads.state.budget import wire_counts
from appserver.threads.turn.bad_replies import ENDLESS
from appserver.threads.turn.model_reply import Outcome, ReplyReader
from appserver.threads.turn.model_request import build_request
from appserver.threads.turn.retry_backoff import retrying
from appserver.threads.turn.system_prompt import fitted_request
from appserver.threads.turn.token_usage import announce_usage, charge_goal
from appserver.threads.turn.tool_calls import Calls
from appserver.threads.turn.tracing import request_span
from appserver.threads.turn.turn import Turn

HOOK_SECONDS = 1  # For PostModelRequest hooks, when an interrupt is waiting.


async def sample(turn: Turn) -> Outcome:
    if turn.provider.guides(turn.settings.model):
        from appserver.threads.turn.folder_overview import survey

        await survey(turn)
    outcome = Outcome()  # An attempt that broke off may have said or called something too.
    try:
        await retrying(turn, partial(_exchange, turn, outcome))
    except Endless:
        turn.brief([ENDLESS])
        await retrying(turn, partial(_exchange, turn, outcome))
    return outcome


async def _exchange(turn: Turn, outcome: Outcome, last: bool) -> None:
    await turn.hook("PreModelRequest")
    turn.changes.start()
    tasks = anyio.create_task_group()
    calls = Calls(turn, tasks)
    reply = ReplyReader(turn, calls, outcome)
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
    outcome.model_is_due = bool(calls.made) or reply.completed is None or not reply.completed.end_turn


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
        reply.close(keep=not isinstance(failure, Endless) and (last or not (failure and failure.retryable)))
        if turn.state.hooks.any_for("PostModelRequest"):
            interrupted = not turn.accepting
            with anyio.move_on_after(HOOK_SECONDS if interrupted else None, shield=interrupted):
                await _report(turn, reply.completed, failure)
    return failure


def _account(turn: Turn, calls: Calls, reply: ReplyReader) -> None:
    """Every call gets its output and every token is charged, however the response ended."""
    calls.answer()
    if reply.spent:
        announce_usage(turn)
        charge_goal(turn, reply.spent)


async def _report(turn: Turn, completed: Completed | None, failure: ModelError | None) -> None:
    status = "failed" if failure else "completed" if completed else "cancelled"
    spent = completed and completed.usage
    usage = store_counts(wire_counts(spent)) if spent and not spent.estimated else None
    await turn.hook("PostModelRequest", status=status, error=failure and failure.message, token_usage=usage)
