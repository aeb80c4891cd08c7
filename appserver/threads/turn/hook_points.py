"""What hooks are told of a thread, and what the turn loop does with those that shape it."""

from typing import TYPE_CHECKING

from appserver.protocol.items import HookPrompt, HookPromptFragment
from appserver.protocol.responses import message
from appserver.rollout.format.records import response_item
from appserver.support.clock import new_id
from appserver.support.jsons import Json

if TYPE_CHECKING:
    from appserver.threads.thread import Thread
    from appserver.threads.turn.turn import Turn

MAX_STOP_BLOCKS = 25


def common_fields(thread: "Thread", turn: "Turn | None") -> Json:
    """What the payload of every event starts from."""
    settings = (turn or thread).settings
    header = thread.rollout.header
    fields = {
        "session_id": header.session_id,
        "transcript_path": thread.path,
        "cwd": settings.cwd,
        "turn_id": turn.id if turn else None,
        "model": settings.model,
        "permission_mode": "bypassPermissions" if settings.approval_policy == "never" else "default",
    }
    if header.parent_id:
        fields |= {"agent_id": thread.id, "agent_type": header.spawn.get("agent_role") or "default"}
    return fields


async def start_session(turn: "Turn") -> bool:
    """Run the hooks for a context that is new: just loaded, compacted or reverted. False if one stops the turn."""
    thread = turn.thread
    while thread.start_sources and turn.kind == "regular":
        if thread.rollout.header.parent_id:
            verdict = await turn.hook("SubagentStart")
        else:
            verdict = await turn.hook("SessionStart", source=thread.start_sources[0])
        del thread.start_sources[0]
        turn.brief(verdict.context)
        if verdict.stopped:
            return False
    return True


def deliver_background(turn: "Turn") -> bool:
    """Pass on what asynchronous hooks have come back with. True if any of it was for the model."""
    finished = turn.thread.hooks.take_finished()
    for warning in filter(None, (outcome.warning for outcome in finished)):
        turn.thread.warn(warning)
    turn.brief(context := [outcome.context for outcome in finished if outcome.context])
    return bool(context)


async def sent_back_to_work(turn: "Turn") -> bool:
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
    turn.stop_blocks += 1
    item: HookPrompt = {"type": "hookPrompt", "id": new_id(), "fragments": verdict.reasons}
    turn.stage.show(item, response_item(message("user", *map(_tagged, verdict.reasons))))
    return True


def _tagged(reason: HookPromptFragment) -> str:
    from html import escape

    return f'<hook_prompt hook_run_id="{escape(reason["hookRunId"])}">{escape(reason["text"], False)}</hook_prompt>'
