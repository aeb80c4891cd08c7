"""Asking before acting. No answer, or one that we do not know, means that the action does not run."""

from typing import Any, Literal

import anyio.lowlevel

from appserver.tools.call import ApprovalRequest, ToolError
from appserver.tools.host import Host


class Refused(ToolError):
    """Approval was not given. `status` is what the call's item ends as."""

    def __init__(self, message: str, status: Literal["declined", "failed"] = "declined") -> None:
        super().__init__(message)
        self.status = status


async def approve(host: Host, approval: ApprovalRequest) -> list[str] | None:
    """Return if the action may run, with the command prefix that is to be allowed from now on, if any."""
    if approval.grants and host.tool_state.grants.issuperset(approval.grants):
        return None
    if verdict := await host.prejudge(approval):
        if not verdict.allow:
            raise Refused(f"This was denied: {verdict.reason}\nDo not try to reach the same end another way.")
        return None
    result = await host.stage.ask(approval.method, **approval.params)
    match _elicited(result) if approval.action["type"] == "mcpToolCall" else _decided(result):
        case "accept":
            return None
        case "acceptForSession":
            host.tool_state.grants.update(approval.grants)
            return None
        case {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": list(words)}} if _is_prefix(approval, words):
            return words
        case "cancel":
            host.interrupt()
            await anyio.lowlevel.checkpoint()
        case "decline":
            raise Refused("The user declined this. Do not try to reach the same end another way.")
    raise Refused("This was not done: the request for approval got no valid answer.", "failed")


def _is_prefix(approval: ApprovalRequest, words: list[Any]) -> bool:
    return approval.action["type"] == "command" and all(isinstance(word, str) for word in words)


def _decided(result: Any) -> Any:
    return result.get("decision") if isinstance(result, dict) else None


def _elicited(result: Any) -> str | None:
    """MCP calls are asked about in an elicitation, which has other words for the same answers."""
    match result:
        case {"action": "accept", "_meta": {"persist": "session" | "always"}}:
            return "acceptForSession"
        case {"action": "accept"}:
            return "accept"
        case {"action": "decline" | "cancel"}:
            return "decline"
    return None
