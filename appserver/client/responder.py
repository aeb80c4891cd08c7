"""Answers to the server's requests. Each gets one, and it is a refusal unless the host's code says otherwise."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
from anyio.abc import TaskGroup

from appserver.client import approvals, questions
from appserver.client.approvals import COMMAND, ELICITATION, FILE_CHANGE
from appserver.client.connection.events import Event
from appserver.client.connection.link import Link
from appserver.client.connection.process import ServerExited
from appserver.protocol.errors import METHOD_NOT_FOUND, RpcError
from appserver.rpc.messages import RequestId, RpcRequest
from appserver.support.jsons import Json

QUESTIONS = "item/tool/requestUserInput"
TOOL_CALL = "item/tool/call"

REFUSALS: dict[str, Json] = {
    COMMAND: {"decision": "decline"},
    FILE_CHANGE: {"decision": "decline"},
    ELICITATION: {"action": "decline"},
    QUESTIONS: {"answers": {}},
    "item/permissions/requestApproval": {"permissions": {}},
}

Work = Callable[[], Awaitable[Json]]  # Comes to the result of one request.


class Answering:
    """One request that the host's code was given. It is kept while the server may ask again."""

    def __init__(self, request: RpcRequest) -> None:
        self.request = request
        self.scope = anyio.CancelScope()
        self.response: Json | None = None


class Responder:
    """Hands each request to its handler or tool, once. With no handlers it refuses everything."""

    def __init__(
        self,
        link: Link,
        on_approval: approvals.ApprovalHandler | None = None,
        on_question: questions.QuestionHandler | None = None,
        find_tool: Callable[[Json], Work | None] = lambda params: None,
    ) -> None:
        self._link = link
        self._on_approval = on_approval
        self._on_question = on_question
        self._find_tool = find_tool
        self._open: dict[RequestId, Answering] = {}
        self._patches: dict[tuple[str, str], Json] = {}

    async def run(self, tasks: TaskGroup) -> None:
        """Each handler gets a task, so that a person may take their time while other threads go on."""
        with contextlib.suppress(ServerExited):
            async for message in self._link.incoming:
                if isinstance(message, Event):
                    self._observe(message)
                elif earlier := self._open.get(message.id):  # Every resume asks again what is still unanswered.
                    if earlier.response:
                        self._link.send(earlier.response)
                elif work := self._work_for(message):
                    self._open[message.id] = Answering(message)
                    tasks.start_soon(self._answer, self._open[message.id], work)
                else:
                    self._link.send(_refusal(message))
        self._withdraw()

    def _observe(self, event: Event) -> None:
        match event.method, event.params:
            case "item/started", {"threadId": thread_id, "item": {"type": "fileChange"} as item}:
                self._patches[thread_id, item["id"]] = item
            case "item/completed", {"threadId": thread_id, "item": item}:
                self._patches.pop((thread_id, item["id"]), None)
                self._withdraw(threadId=thread_id, callId=item["id"])
            case "turn/completed", {"threadId": thread_id, "turn": turn}:
                self._withdraw(threadId=thread_id, turnId=turn["id"])
            case "serverRequest/resolved", {"requestId": request_id} if request_id in self._open:
                self._open.pop(request_id).scope.cancel()

    def _withdraw(self, **about: str) -> None:
        """Forget the requests with these params, and cancel the work on them."""
        for request_id, answering in list(self._open.items()):
            if about.items() <= answering.request.params.items():
                self._open.pop(request_id).scope.cancel()

    def _work_for(self, request: RpcRequest) -> Work | None:
        method, params = request.method, request.params
        if method == TOOL_CALL:
            return self._find_tool(params)
        if method == QUESTIONS and self._on_question:
            return partial(questions.answer_questions, self._on_question, params)
        if method == ELICITATION and not approvals.is_approval(params):
            if self._on_question and "requestedSchema" in params:
                return partial(questions.fill_form, self._on_question, params)
            return None
        patch = self._patches.get((params["threadId"], params["itemId"])) if method == FILE_CHANGE else None
        if self._on_approval and (approval := approvals.approval_of(request, patch)):
            return partial(approvals.decide, self._on_approval, approval)
        return None

    async def _answer(self, answering: Answering, work: Work) -> None:
        response = _refusal(answering.request)
        try:
            with answering.scope:
                response = {"id": answering.request.id, "result": await work()}
        except Exception:
            self._link.send(response)
            raise
        # A host that is leaving sends nothing, so on a shared server the request waits for whoever resumes the thread.
        answering.response = response
        self._link.send(response)


def _refusal(request: RpcRequest) -> Json:
    if request.method in REFUSALS:
        return {"id": request.id, "result": REFUSALS[request.method]}
    error = RpcError(f"this client cannot answer {request.method}", METHOD_NOT_FOUND)
    return {"id": request.id, "error": error.to_wire()}
