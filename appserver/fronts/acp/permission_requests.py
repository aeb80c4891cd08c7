"""The core's requests, put to the editor: approvals as `session/request_permission`, and MCP servers' forms."""

import shlex
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from appserver.fronts.acp.backend import Backend
from appserver.fronts.acp.content import text_block
from appserver.fronts.acp.editor import Editor
from appserver.fronts.acp.tool_calls import CallList, OpenCall, as_content
from appserver.fronts.notices import LEAVES_SANDBOX
from appserver.protocol.errors import METHOD_NOT_FOUND, RpcError
from appserver.rpc.messages import RequestId, RpcRequest
from appserver.support.jsons import Json

APPROVALS = ("item/commandExecution/requestApproval", "item/fileChange/requestApproval")
ELICITATION = "mcpServer/elicitation/request"


class Permit(NamedTuple):
    """One answer that the user can give, and the decision that it stands for."""

    id: str
    kind: str
    name: str
    decision: str | Json
    more: Json | None = None  # Further members of the result.


ONCE = Permit("allow_once", "allow_once", "Allow", "accept")
FOR_SESSION = Permit("allow_always", "allow_always", "Allow for this session", "acceptForSession")
REJECT = Permit("reject_once", "reject_once", "Reject", "decline")


class Questions:
    """Asks one session's questions, each in a task of its own, since a person takes their time."""

    def __init__(self, editor: Editor, backend: Backend, session_id: str, calls: CallList) -> None:
        self._editor = editor
        self._backend = backend
        self._session_id = session_id
        self._calls = calls
        self._asking: dict[RequestId, anyio.CancelScope] = {}

    def put(self, request: RpcRequest, tasks: TaskGroup) -> None:
        call = self._subject(request)
        is_form = request.method == ELICITATION and not _is_tool_approval(request)
        if call or (is_form and self._editor.abilities.forms and request.params["mode"] == "form"):
            self._asking[request.id] = anyio.CancelScope()
            tasks.start_soon(self._answer, request, call)
        else:
            refuse(self._backend, request)

    def withdraw(self, request_id: RequestId) -> None:
        if scope := self._asking.get(request_id):
            scope.cancel()

    def _subject(self, request: RpcRequest) -> OpenCall | None:
        """The call that an approval is about."""
        params = request.params
        for call in self._calls.of_thread(params["threadId"]):
            item = call.item
            if request.method in APPROVALS and item["id"] == params["itemId"]:
                return call
            if _is_tool_approval(request) and item["type"] == "mcpToolCall":  # Such a request names no item.
                asked = params["serverName"], params["_meta"]["tool_params"]
                if asked == (item["server"], item["arguments"]) and f'"{item["tool"]}"' in params["message"]:
                    return call
        return None

    async def _answer(self, request: RpcRequest, call: OpenCall | None) -> None:
        with self._asking[request.id] as scope:
            if not scope.cancel_called:
                result = await (self._approve(request, call) if call else self._fill_in(request.params))
                self._backend.link.send({"id": request.id, "result": result})
        del self._asking[request.id]

    async def _approve(self, request: RpcRequest, call: OpenCall) -> Json:
        permits = _permits(request.params)
        options = [{"optionId": permit.id, "kind": permit.kind, "name": permit.name} for permit in permits]
        self._calls.announce(call)
        params = {"sessionId": self._session_id, "toolCall": _pending(call, request.params), "options": options}
        permit = REJECT
        match await self._editor.ask("session/request_permission", params):
            case {"outcome": {"outcome": "selected", "optionId": chosen}}:
                permit = next((offered for offered in permits if offered.id == chosen), REJECT)
            case {"outcome": {"outcome": "cancelled"}}:
                permit = REJECT._replace(decision="cancel")
        decision = permit.decision
        # A command goes on running even if what was to be typed into it is refused.
        if decision not in ("decline", "cancel") or request.params.get("kind") == "writeStdin":
            self._calls.go_on(call)
        if request.method != ELICITATION:
            return {"decision": decision, **(permit.more or {})}
        if decision == "cancel":  # The core takes a cancelled elicitation for a mere no.
            self._backend.interrupt(call.thread_id)
        if decision == "acceptForSession":
            return {"action": "accept", "_meta": {"persist": "session"}}
        return {"action": decision}

    async def _fill_in(self, params: Json) -> Json:
        form = {
            "sessionId": self._session_id,
            "mode": "form",
            "message": f"{params['serverName']}: {params['message']}",
            "requestedSchema": _form_schema(params["requestedSchema"]),
        }
        match await self._editor.ask("elicitation/create", form):
            case {"action": "accept", **rest}:
                return {"action": "accept", "content": rest.get("content")}
            case {"action": "cancel"}:
                return {"action": "cancel"}
        return {"action": "decline"}


def refuse(backend: Backend, request: RpcRequest) -> None:
    """Answer a request that cannot be put to the editor. The core takes an error for a no."""
    error = RpcError(f"an editor cannot answer {request.method}", METHOD_NOT_FOUND)
    backend.link.send({"id": request.id, "error": error.to_wire()})


def _is_tool_approval(request: RpcRequest) -> bool:
    meta = request.params.get("_meta") or {}
    return request.method == ELICITATION and meta.get("codex_approval_kind") == "mcp_tool_call"


def _permits(params: Json) -> list[Permit]:
    """At most one of each kind, and none that outlasts the session: some editors show only a key for each kind."""
    if params.get("kind") == "writeStdin":  # The core remembers no answer to this.
        return [ONCE, REJECT]
    once, lasting = ONCE, FOR_SESSION
    if params.get("offersAllEdits"):
        lasting = lasting._replace(name="Allow all edits in this session", more={"allEdits": True})
    if params.get("leavesSandbox"):
        once = once._replace(name="Allow, outside the sandbox")
        if prefix := params.get("suggestedPrefix"):
            name = f"Allow commands that start with `{shlex.join(prefix)}` in this session"
            decision = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": prefix}}
            lasting = lasting._replace(name=name, decision=decision, more={"persist": "session"})
    return [once, lasting, REJECT]


def _pending(call: OpenCall, params: Json) -> Json:
    """The whole call again, as some editors show only what the request itself holds."""
    fields = {"toolCallId": call.id, **call.fields, "status": "pending"}
    if call.item["type"] == "commandExecution":
        notes = [params.get("reason"), params.get("leavesSandbox") and LEAVES_SANDBOX]
        fields["content"] = [as_content(text_block(note)) for note in notes if note]
    return fields


def _form_schema(schema: Json) -> Json:
    """MCP's older way to name the choices of an enum is unknown here, so it is put the newer way."""
    properties = {}
    for name, field in schema.get("properties", {}).items():
        match field:
            case {"enum": list(values), "enumNames": list(titles), **rest}:
                choices = [{"const": value, "title": title} for value, title in zip(values, titles, strict=False)]
                properties[name] = rest | {"oneOf": choices}
            case _:
                properties[name] = field
    return schema | {"properties": properties}
