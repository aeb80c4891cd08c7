"""Requests for leave to run a command, apply a patch or call an MCP tool."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, get_args

from appserver.client.items import headline
from appserver.rpc.messages import RpcRequest
from appserver.support.jsons import Json, to_text

Decision = Literal["accept", "acceptForSession", "decline", "cancel"]

COMMAND = "item/commandExecution/requestApproval"
FILE_CHANGE = "item/fileChange/requestApproval"
ELICITATION = "mcpServer/elicitation/request"


@dataclass(frozen=True, slots=True)
class Approval:
    """Something that the agent, or one of its sub-agents, wants leave to do."""

    kind: Literal["commandExecution", "fileChange", "mcpToolCall"]
    thread_id: str
    description: str
    params: Json


ApprovalHandler = Callable[[Approval], Decision | Json | Awaitable[Decision | Json]]


def approval_of(request: RpcRequest, patch: Json | None) -> Approval | None:
    """A patch's request leaves out its changes. They are in `patch`, its item, without which it cannot be shown."""
    params = request.params
    if request.method == COMMAND:
        return Approval("commandExecution", params["threadId"], f"$ {params.get('command') or ''}", params)
    if request.method == FILE_CHANGE and patch:
        return Approval("fileChange", params["threadId"], headline(patch), params | {"changes": patch["changes"]})
    if request.method == ELICITATION and is_approval(params):
        description = f"{params['message']} {to_text(params['_meta'].get('tool_params', {}))}"
        return Approval("mcpToolCall", params["threadId"], description, params)
    return None


def is_approval(elicitation: Json) -> bool:
    return (elicitation.get("_meta") or {}).get("codex_approval_kind") == "mcp_tool_call"


async def decide(handler: ApprovalHandler, approval: Approval) -> Json:
    """The result that answers the request."""
    answer = handler(approval)
    decision = await answer if inspect.isawaitable(answer) else answer
    if isinstance(decision, dict):  # The protocol's own result, which can say more, such as why it declines.
        return decision
    if decision not in get_args(Decision):
        raise ValueError(f"on_approval returned {decision!r}, not one of {', '.join(get_args(Decision))}")
    return result_for(approval, decision)


def result_for(approval: Approval, decision: Decision) -> Json:
    if approval.kind != "mcpToolCall":
        return {"decision": decision}
    if decision == "acceptForSession":
        return {"action": "accept", "_meta": {"persist": "session"}}
    return {"action": decision}
