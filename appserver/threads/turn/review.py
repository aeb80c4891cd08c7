"""A review: one turn, in a fresh context and a read-only sandbox, that leaves only its verdict in the thread."""

import contextlib
import shlex
from dataclasses import replace

from appserver.environment.sandbox.narrowing import read_only
from appserver.protocol.errors import RpcError
from appserver.protocol.items import AgentMessage
from appserver.protocol.responses_api import message
from appserver.protocol.turns import ReviewTarget, verdict_text
from appserver.rollout.format.records import MALFORMED, response_item
from appserver.rollout.log import MemoryLog
from appserver.rollout.rollout import Rollout
from appserver.support.clock import new_id
from appserver.support.jsons import Json, loads
from appserver.threads.turn import standing_instructions
from appserver.threads.turn.loop import advance, step
from appserver.threads.turn.model_reply import Outcome
from appserver.threads.turn.streamed_message import HiddenMessage, Message
from appserver.threads.turn.turn import Parts, Turn

UNFINISHED = "The review did not finish."

REVIEW = """\
You are reviewing a code change. Read the change and enough of the code around it to be sure of what you say. Change \
nothing. Report only faults that the change brings in and that its author would want to fix: wrong behaviour, lost \
data, security holes, serious slowness. Say when each one bites. Leave style alone. Finding nothing is a fine result.

Your last message is this JSON and nothing else, with priority from 0 (urgent) to 3 and scores from 0 to 1:
{"findings": [{"title": "", "body": "", "priority": 1, "confidence_score": 0.9, "code_location": \
{"absolute_file_path": "", "line_range": {"start": 1, "end": 2}}}], "overall_correctness": "patch is correct" or \
"patch is incorrect", "overall_explanation": "", "overall_confidence_score": 0.9}"""
REVIEWED = "<review_request>\nA separate reviewer was asked for this, and answers below: {label}\n</review_request>"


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


class ReviewTurn(Turn):
    """A reviewer with a context of its own, who can change nothing, set no goal, spawn no agent and search no web."""

    kind = "review"

    def __init__(self, parts: Parts, label: str, prompt: str) -> None:
        own, config = parts.state.settings, parts.state.config
        model = config.values.review_model or own.model
        settings = replace(own, model=model, permissions=read_only(own), mode="default", mode_instructions=None)
        features = config.values.features | {"goals": False, "multi_agent": False}
        values = config.values.model_copy(update={"features": features, "web_search": "disabled"})
        super().__init__(parts, settings=settings, config=replace(config, values=values))
        self.instructions = REVIEW
        self.context = Rollout(replace(self.state.rollout.header, provider=own.provider), MemoryLog())
        self._label = label
        self._prompt = prompt

    async def work(self) -> None:
        self.publisher.show({"type": "enteredReviewMode", "id": new_id(), "review": self._label})
        text = UNFINISHED
        try:
            await self.inbox.admit()
            await self.provider.learn(self.settings.model)
            self.context.append(*standing_instructions.news(self), response_item(message("user", self._prompt)))
            while await step(self):
                pass
            text = _verdict(said) if (said := self.progress.answer_text) else "The reviewer said nothing."
        finally:
            answer: AgentMessage = {"type": "agentMessage", "id": new_id(), "text": text, "phase": None}
            asked = message("user", REVIEWED.format(label=self._label))
            self.publisher.show({"type": "exitedReviewMode", "id": new_id(), "review": text})
            self.publisher.show(answer, response_item(asked), response_item(message("assistant", text)))
            advance(self, Outcome(answer, worked=True))

    def new_message(self, added: Json) -> Message:
        return HiddenMessage(self.publisher, added, self.context)


def _verdict(text: str) -> str:
    with contextlib.suppress(*MALFORMED):
        return verdict_text(loads(text[text.index("{") : text.rindex("}") + 1].encode())) or text
    return text
