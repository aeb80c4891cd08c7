"""What the turn loop does with the hooks that shape it."""

from appserver.protocol.items import HookPrompt, HookPromptFragment
from appserver.protocol.responses import message
from appserver.rollout.format.records import response_item
from appserver.support.clock import new_id
from appserver.threads.turn.turn import Turn

MAX_STOP_BLOCKS = 25


async def start_session(turn: Turn) -> bool:
    """Run the hooks for a context that is new: just loaded, compacted or reverted. False if one stops the turn."""
    state = turn.state
    while state.start_sources:
        if state.rollout.header.parent_id:
            verdict = await turn.hook("SubagentStart")
        else:
            verdict = await turn.hook("SessionStart", source=state.start_sources[0])
        del state.start_sources[0]
        turn.brief(verdict.context)
        if verdict.stopped:
            return False
    return True


def deliver_background(turn: Turn) -> bool:
    """Pass on what asynchronous hooks have come back with. True if any of it was for the model."""
    finished = turn.state.hooks.take_finished()
    for warning in filter(None, (outcome.warning for outcome in finished)):
        turn.state.warn(warning)
    turn.brief(context := [outcome.context for outcome in finished if outcome.context])
    return bool(context)


async def sent_back_to_work(turn: Turn, blocks: int) -> bool:
    """`blocks` is how often that has happened in this turn."""
    fields = {"last_assistant_message": turn.answer and turn.answer["text"], "stop_hook_active": blocks > 0}
    if turn.state.rollout.header.parent_id:
        verdict = await turn.hook("SubagentStop", **fields, agent_transcript_path=turn.state.transcript_path)
    else:
        verdict = await turn.hook("Stop", **fields)
    if verdict.stopped or not verdict.blocked:
        return False
    if blocks == MAX_STOP_BLOCKS:
        turn.state.warn(f"Stop hooks have blocked {MAX_STOP_BLOCKS} times, so the turn ends here.")
        return False
    item: HookPrompt = {"type": "hookPrompt", "id": new_id(), "fragments": verdict.reasons}
    turn.stage.show(item, response_item(message("user", *map(_tagged, verdict.reasons))))
    return True


def _tagged(reason: HookPromptFragment) -> str:
    from html import escape

    return f'<hook_prompt hook_run_id="{escape(reason["hookRunId"])}">{escape(reason["text"], False)}</hook_prompt>'
