"""Those who answer a request for approval in the client's place: hooks, and then the automatic reviewer."""

import re
from dataclasses import replace

from appserver.protocol.responses import ContextItem, message, text_of
from appserver.providers.events import ModelError
from appserver.rollout.format.records import Record
from appserver.rollout.rollout import Rollout
from appserver.support.clock import new_id, now_ms
from appserver.support.jsons import loads, to_text
from appserver.threads.state import prompts
from appserver.threads.turn.request import build_request
from appserver.threads.turn.retention import kept_prompts
from appserver.threads.turn.sampling import consult
from appserver.threads.turn.turn import Turn
from appserver.tools.call import ApprovalRequest, Judgement

PROMPT_TOKENS = 4000
SCHEMA = {
    "type": "object",
    "properties": {"outcome": {"type": "string", "enum": ["allow", "deny"]}, "rationale": {"type": "string"}},
    "required": ["outcome", "rationale"],
    "additionalProperties": False,
}


async def prejudge(turn: Turn, users: Rollout, approval: ApprovalRequest) -> Judgement | None:
    """`users` holds the user's own words. A sub-agent's rollout does not: a model wrote its prompts."""
    fields = approval.call.hook_fields()
    if approval.reason:
        fields["tool_input"] = fields["tool_input"] | {"description": approval.reason}
    verdict = await turn.hook("PermissionRequest", approval.call.id, **fields)
    if verdict.blocked or verdict.allowed:
        return Judgement(not verdict.blocked, "\n".join(reason["text"] for reason in verdict.reasons))
    automatic = turn.settings.reviewer != "user" and turn.config.values.feature("guardian_approval")
    return await _review(turn, users, approval) if automatic else None


async def _review(turn: Turn, users: Rollout, approval: ApprovalRequest) -> Judgement:
    told = {"reviewId": new_id(), "targetItemId": approval.call.id, "action": approval.action, "startedAtMs": now_ms()}
    turn.stage.notify("item/autoApprovalReview/started", **told, review={"status": "inProgress", "rationale": None})
    review: dict[str, str | None] = {"status": "aborted", "rationale": None}
    try:
        judgement = await _ask_reviewer(turn, users, approval)
        review = {"status": "approved" if judgement.allow else "denied", "rationale": judgement.reason}
        stored = {"turn_id": turn.id, "call_id": approval.call.id, "action": approval.action, **review}
        turn.state.rollout.append(Record("appserver_approval_review", stored))
        return judgement
    finally:
        turn.stage.notify(
            "item/autoApprovalReview/completed", **told, review=review, completedAtMs=now_ms(), decisionSource="agent"
        )


async def _ask_reviewer(turn: Turn, users: Rollout, approval: ApprovalRequest) -> Judgement:
    """Anything but an explicit allow is a denial."""
    context = await users.context(turn.settings.provider)
    evidence = {
        "user_messages": [text_of(item["content"]) for item in kept_prompts(context, PROMPT_TOKENS, whole=False)],
        "action": approval.action,
        "tool_arguments": approval.call.arguments,
        "reason_for_asking": approval.reason,
    }
    question = [ContextItem.of(message("user", to_text(evidence)))]
    instructions = "\n\n".join(filter(None, (prompts.AUTO_REVIEW, turn.config.values.review_policy)))
    request = replace(
        await build_request(turn), instructions=instructions, context=question, tools=(), output_schema=SCHEMA
    )
    try:
        texts = [text_of(item["content"]) for item in (await consult(turn, request)).items if item["type"] == "message"]
        answer = loads(re.sub(r"\A```\w*|```\Z", "", texts[-1].strip()).encode())
        return Judgement(answer["outcome"] == "allow", str(answer.get("rationale", "")))
    except ModelError as error:
        return Judgement(False, f"the automatic reviewer could not be reached: {error.message}")
    except (LookupError, TypeError, ValueError):
        return Judgement(False, "the automatic reviewer gave no clear answer")
