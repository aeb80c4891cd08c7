"""A review: one turn, in a fresh context and a read-only sandbox, that leaves only its verdict in the thread."""

import contextlib
import shlex
from dataclasses import replace
from functools import partial

from appserver.config.permissions import from_mode
from appserver.protocol.errors import RpcError
from appserver.protocol.items import AgentMessage
from appserver.protocol.responses import message
from appserver.protocol.reviews import verdict_text
from appserver.protocol.turns import ReviewTarget
from appserver.rollout.format.records import MALFORMED, response_item
from appserver.rollout.rollout import Rollout
from appserver.store.files.storage import MemoryStorage
from appserver.support.clock import new_id
from appserver.support.jsons import loads
from appserver.threads.state import prompts
from appserver.threads.thread import Thread
from appserver.threads.turn import briefing
from appserver.threads.turn.loop import step
from appserver.threads.turn.turn import Turn

UNFINISHED = "The review did not finish."


def describe_target(target: ReviewTarget) -> tuple[str, str]:
    """Its label, and the reviewer's prompt."""
    for name, value in target.items():
        if name != "title" and not str(value).strip():
            raise RpcError(f"{name} must not be empty")
    if target["type"] == "custom":
        return target["instructions"].strip(), target["instructions"].strip()
    if target["type"] == "baseBranch":
        branch = target["branch"].strip()
        how = f"git diff --merge-base --end-of-options {shlex.quote(branch)}"
        return f"changes against '{branch}'", f"Review what would be merged into the branch {branch}: `{how}`."
    if target["type"] == "commit":
        sha = target["sha"].strip()
        title = f": {target['title']}" if target.get("title") else ""
        return f"commit {sha[:7]}{title}", f"Review the changes of commit {sha}{title}."
    return "current changes", "Review the uncommitted changes: staged, unstaged and untracked."


def review_turn(thread: Thread, label: str, prompt: str) -> Turn:
    turn = Turn(thread, partial(_review, label=label, prompt=prompt), "review")
    own = turn.settings
    denied = turn.settings.permissions.with_access("deny")
    read_only = replace(from_mode("read-only"), paths=tuple((path, "deny") for path in denied))
    model = thread.config.values.review_model or own.model
    turn.settings = replace(own, model=model, permissions=read_only, mode="default", mode_instructions=None)
    turn.instructions = prompts.REVIEW
    turn.context_rollout = Rollout(replace(thread.rollout.header, provider=own.provider), MemoryStorage())
    return turn


async def _review(turn: Turn, label: str, prompt: str) -> None:
    turn.stage.show({"type": "enteredReviewMode", "id": new_id(), "review": label})
    text = UNFINISHED
    try:
        await turn.inbox.admit()
        turn.context_rollout.append(*briefing.news(turn), response_item(message("user", prompt)))
        while await step(turn):
            pass
        text = _verdict(turn.answer["text"]) if turn.answer else "The reviewer said nothing."
    finally:
        answer: AgentMessage = {"type": "agentMessage", "id": new_id(), "text": text, "phase": None}
        asked = message("user", prompts.REVIEWED.format(label=label))
        turn.stage.show({"type": "exitedReviewMode", "id": new_id(), "review": text})
        turn.stage.show(answer, response_item(asked), response_item(message("assistant", text)))
        turn.answered(answer)


def _verdict(text: str) -> str:
    with contextlib.suppress(*MALFORMED):
        return verdict_text(loads(text[text.index("{") : text.rindex("}") + 1].encode())) or text
    return text
