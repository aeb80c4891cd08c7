"""The turn loop: ask the model and run its tools, until neither it nor the user has more."""

import contextlib
from typing import TYPE_CHECKING

from appserver.protocol.responses import message
from appserver.providers.events import ModelError
from appserver.rollout.records import response_item
from appserver.support.clock import new_id
from appserver.threads import briefing, usage
from appserver.threads.compaction import compact
from appserver.threads.sampling import sample

if TYPE_CHECKING:
    from appserver.threads.turn import Turn

MAX_STOP_BLOCKS = 25


async def converse(turn: "Turn") -> None:
    if not await _open(turn):
        return
    while True:
        due = await step(turn)
        due |= _deliver_background(turn)
        if not (due or turn.inbox.waiting):
            due = await _sent_back_to_work(turn)
        if not (due or turn.inbox.waiting) and usage.is_nearly_full(turn):
            with contextlib.suppress(ModelError):  # The work is done, and the next turn can try again.
                await compact(turn, "auto")
        if not (due or turn.inbox.waiting):
            return
        if usage.is_full(turn):
            await compact(turn, "auto")
            if due:
                continue  # The model finds its feet before it is given more.
        if not (await turn.inbox.admit() or due):
            return


async def step(turn: "Turn") -> bool:
    """One response and its tools, with a compaction first if the provider says that the context is full."""
    if not await _start_session(turn):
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
    return await _start_session(turn) and await sample(turn)


async def _open(turn: "Turn") -> bool:
    """Everything up to and including the prompt. False if a hook has ended the turn."""
    if not turn.opened_in_place:
        if usage.is_full(turn):
            await compact(turn, "auto")
        turn.memory.append(*briefing.news(turn))
    if not await _start_session(turn):
        turn.inbox.discard()
        return False
    _deliver_background(turn)
    admitted = await turn.inbox.admit()
    await turn.thread.servers.settle()
    return admitted


async def _start_session(turn: "Turn") -> bool:
    """Run the hooks for a context that is new: just loaded, or just compacted."""
    thread = turn.thread
    if not thread.fresh or turn.kind != "regular":
        return True
    if thread.rollout.header.parent_id:
        verdict = await turn.hook("SubagentStart")
    else:
        verdict = await turn.hook("SessionStart", source=thread.fresh)
    thread.fresh = None
    turn.brief(verdict.context)
    return not verdict.stopped


def _deliver_background(turn: "Turn") -> bool:
    """Pass on what asynchronous hooks have come back with. True if any of it was for the model."""
    finished = turn.thread.hooks.take_finished()
    for warning in filter(None, (outcome.warning for outcome in finished)):
        turn.thread.warn(warning)
    turn.brief(context := [outcome.context for outcome in finished if outcome.context])
    return bool(context)


async def _sent_back_to_work(turn: "Turn") -> bool:
    fields = {"last_assistant_message": turn.answer and turn.answer["text"], "stop_hook_active": turn.stop_blocks > 0}
    if turn.thread.rollout.header.parent_id:
        verdict = await turn.hook("SubagentStop", **fields, agent_transcript_path=turn.thread.path)
    else:
        verdict = await turn.hook("Stop", **fields)
    if verdict.stopped or not verdict.blocked:
        return False
    if turn.stop_blocks == MAX_STOP_BLOCKS:
        turn.thread.warn(f"Stop hooks have blocked {MAX_STOP_BLOCKS} times, so the turn ends here.")
        return False
    from html import escape

    turn.stop_blocks += 1
    parts = [
        f'<hook_prompt hook_run_id="{escape(r["hookRunId"])}">{escape(r["text"], quote=False)}</hook_prompt>'
        for r in verdict.reasons
    ]
    turn.stage.show(
        {"type": "hookPrompt", "id": new_id(), "fragments": verdict.reasons}, response_item(message("user", *parts))
    )
    return True
