"""The turn loop: ask the model and run its tools, until neither it nor the user has more."""

import contextlib
from typing import TYPE_CHECKING

from appserver.providers.events import ModelError
from appserver.threads.turn import briefing, usage
from appserver.threads.turn.compaction import compact
from appserver.threads.turn.hook_points import deliver_background, sent_back_to_work, start_session
from appserver.threads.turn.sampling import sample

if TYPE_CHECKING:
    from appserver.threads.turn.turn import Turn


async def converse(turn: "Turn") -> None:
    model_is_due = await _open(turn)
    holding_input = False
    while model_is_due:
        model_is_due = await step(turn)
        model_is_due |= deliver_background(turn)
        if not (model_is_due or turn.inbox.waiting):
            model_is_due = await _wind_down(turn)
        going_on = model_is_due or bool(turn.inbox.waiting)
        if compacting := going_on and usage.is_full(turn):
            await compact(turn, "auto")
        # After a compaction the model gets one request to find its feet. Input is never held back twice running.
        holding_input = compacting and model_is_due and not holding_input
        if not holding_input:
            model_is_due |= await turn.inbox.admit()


async def step(turn: "Turn") -> bool:
    """One response and its tools, with a compaction first if the provider says that the context is full."""
    if not await start_session(turn):
        return False
    try:
        return await sample(turn)
    except ModelError as refusal:
        if not refusal.context_full:
            raise
        try:
            await compact(turn, "auto", overflowed=True)
        except ModelError:
            raise refusal from None
    return await start_session(turn) and await sample(turn)


async def _open(turn: "Turn") -> bool:
    """Everything up to and including the prompt. False if a hook has ended the turn."""
    if not turn.inbox.opened_in_place:
        if usage.is_full(turn):
            await compact(turn, "auto")
        turn.context_rollout.append(*briefing.news(turn))
    if not await start_session(turn):
        turn.inbox.drop_prompts()
        return False
    deliver_background(turn)
    if not await turn.inbox.admit():
        return False
    await turn.thread.servers.wait_briefly()
    return True


async def _wind_down(turn: "Turn") -> bool:
    """The model is done. True if a hook says otherwise."""
    if await sent_back_to_work(turn):
        return True
    if usage.is_nearly_full(turn) and not turn.inbox.waiting:
        with contextlib.suppress(ModelError):  # The work is done, and the next turn can try again.
            await compact(turn, "auto")
    return False
