"""Answers to the server's requests. Each gets one, and it is a refusal unless the caller's handler says otherwise."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, get_args

import anyio
from anyio.abc import TaskGroup

from appserver.client.events import Event
from appserver.client.items import headline
from appserver.client.link import Link
from appserver.client.process import ServerExited
from appserver.protocol.errors import METHOD_NOT_FOUND, RpcError
from appserver.rpc.messages import Request, RequestId
from appserver.support.jsons import Json, to_text

Decision = Literal["accept", "acceptForSession", "decline", "cancel"]

COMMAND = "item/commandExecution/requestApproval"
FILE_CHANGE = "item/fileChange/requestApproval"
ELICITATION = "mcpServer/elicitation/request"

REFUSALS: dict[str, Json] = {
    FILE_CHANGE: {"decision": "decline"},  # If its changes never came, there is nothing to show a handler.
    ELICITATION: {"action": "decline"},
    "item/permissions/requestApproval": {"permissions": {}},
    "item/tool/requestUserInput": {"answers": {}},
}


@dataclass(frozen=True, slots=True)
class Approval:
    """Something that the agent, or one of its sub-agents, wants leave to do."""

    kind: Literal["commandExecution", "fileChange", "mcpToolCall"]
    thread_id: str
    description: str
    params: Json


ApprovalHandler = Callable[[Approval], Decision | Awaitable[Decision]]


class Approver:
    def __init__(self, link: Link, handler: ApprovalHandler | None) -> None:
        self._link = link
        self._handler = handler
        self._asking: dict[RequestId, anyio.CancelScope] = {}
        # A patch's request leaves out its changes. They are in its item, which starts first.
        self._patches: dict[tuple[str, str], Json] = {}

    async def run(self, tasks: TaskGroup) -> None:
        """Each handler gets a task, so that a person may take their time while other threads go on."""
        with contextlib.suppress(ServerExited):
            async for message in self._link.incoming:
                if isinstance(message, Event):
                    self._observe(message)
                elif approval := self._approval(message):
                    self._asking[message.id] = anyio.CancelScope()
                    tasks.start_soon(self._decide, message.id, approval)
                else:
                    self._refuse(message)
        for scope in self._asking.values():
            scope.cancel()

    def _observe(self, event: Event) -> None:
        match event.method, event.params:
            case "item/started", {"threadId": thread_id, "item": {"type": "fileChange"} as item}:
                self._patches[thread_id, item["id"]] = item
            case "item/completed", {"threadId": thread_id, "item": item}:
                self._patches.pop((thread_id, item["id"]), None)
            case "serverRequest/resolved", {"requestId": request_id} if request_id in self._asking:
                self._asking[request_id].cancel()

    def _approval(self, request: Request) -> Approval | None:
        params = request.params
        if request.method == COMMAND:
            return Approval("commandExecution", params["threadId"], f"$ {params.get('command') or ''}", params)
        if request.method == FILE_CHANGE and (patch := self._patches.get((params["threadId"], params["itemId"]))):
            return Approval("fileChange", params["threadId"], headline(patch), params | {"changes": patch["changes"]})
        meta = params.get("_meta") or {}
        if request.method == ELICITATION and meta.get("codex_approval_kind") == "mcp_tool_call":
            description = f"{params['message']} {to_text(meta.get('tool_params', {}))}"
            return Approval("mcpToolCall", params["threadId"], description, params)
        return None

    async def _decide(self, request_id: RequestId, approval: Approval) -> None:
        decision: Decision = "decline"
        try:
            with self._asking[request_id]:
                if self._handler:
                    decision = await _ask(self._handler, approval)
        finally:
            del self._asking[request_id]
            self._link.send({"id": request_id, "result": _result(approval, decision)})

    def _refuse(self, request: Request) -> None:
        if request.method in REFUSALS:
            self._link.send({"id": request.id, "result": REFUSALS[request.method]})
        else:
            error = RpcError(f"this client cannot answer {request.method}", METHOD_NOT_FOUND)
            self._link.send({"id": request.id, "error": error.to_wire()})


async def _ask(handler: ApprovalHandler, approval: Approval) -> Decision:
    answer = handler(approval)
    decision = await answer if inspect.isawaitable(answer) else answer
    if decision not in get_args(Decision):
        raise ValueError(f"on_approval returned {decision!r}, not one of {', '.join(get_args(Decision))}")
    return decision


def _result(approval: Approval, decision: Decision) -> Json:
    if approval.kind != "mcpToolCall":
        return {"decision": decision}
    if decision == "acceptForSession":
        return {"action": "accept", "_meta": {"persist": "session"}}
    return {"action": decision}


def approval_of(request: Request, patch: Json | None) -> Approval | None:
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
    if decision not in get_args(Decision):
        raise ValueError(f"on_approval returned {decision!r}, not one of {', '.join(get_args(Decision))}")
    if approval.kind != "mcpToolCall":
        return {"decision": decision}
    if decision == "acceptForSession":
        return {"action": "accept", "_meta": {"persist": "session"}}
    return {"action": decision}
