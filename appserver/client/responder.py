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
# No server sends this. A follower posts it, with all that its turn waits for on some other server.
STORED_REQUESTS = "client/storedRequests"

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
        self.response: Json | None = None  # Without its id.
        self.listed_for: str | None = None  # The turn whose follower last found it in the store, and not on the link.


class Responder:
    """Hands each request to its handler or tool, once. With no handlers it refuses everything."""

    def __init__(
        self,
        link: Link,
        on_approval: approvals.ApprovalHandler | None = None,
        on_question: questions.QuestionHandler | None = None,
        find_tool: Callable[[Json], Work | None] = lambda params: None,
        may_be_durable: Callable[[str], bool] = lambda thread_id: False,
    ) -> None:
        """What a durable thread asks is not refused for want of a handler: it is stored, for anyone to answer."""
        self._may_be_durable = may_be_durable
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
                if isinstance(message, Event) and message.method == STORED_REQUESTS:
                    self._take_stored(tasks, **message.params)
                elif isinstance(message, Event):
                    self._observe(message)
                elif not self._take(tasks, message):
                    self._pass_over(tasks, message)
        self._withdraw()

    def _take(self, tasks: TaskGroup, request: RpcRequest, listed_for: str | None = None) -> bool:
        """False if the host has nothing to answer it with. Every resume, and every new server, asks again."""
        earlier = (one for one in self._open.values() if _is_same(one.request, request))
        if answering := self._open.get(request.id) or next(earlier, None):
            del self._open[answering.request.id]
        elif work := self._work_for(request):
            tasks.start_soon(self._answer, answering := Answering(request), work)
        else:
            return False
        answering.request, answering.listed_for = request, listed_for
        self._open[request.id] = answering
        self._respond(answering)
        return True

    def _take_stored(self, tasks: TaskGroup, turn_id: str, requests: list[Json]) -> None:
        for request in requests:
            self._take(tasks, RpcRequest(request["id"], request["method"], request["params"]), turn_id)
        waiting = {request["id"] for request in requests}
        for request_id, answering in list(self._open.items()):
            if answering.listed_for == turn_id and request_id not in waiting:
                self._open.pop(request_id).scope.cancel()

    def _pass_over(self, tasks: TaskGroup, request: RpcRequest) -> None:
        async def refuse_unless_durable() -> None:
            with contextlib.suppress(RpcError, ServerExited):
                if (await self._link.request("thread/read", {"threadId": thread_id}))["thread"].get("durable"):
                    return
            self._link.send({"id": request.id} | _refusal(request))

        is_form = request.method == ELICITATION and not approvals.is_approval(request.params)  # It is never stored.
        if not is_form and self._may_be_durable(thread_id := request.params.get("threadId", "")):
            tasks.start_soon(refuse_unless_durable)
        else:
            self._link.send({"id": request.id} | _refusal(request))

    def _respond(self, answering: Answering) -> None:
        request, response = answering.request, answering.response
        if response and not answering.listed_for:
            self._link.send({"id": request.id} | response)
        elif response and "result" in response:  # If this fails, the request is listed again.
            names = {"threadId": request.params["threadId"], "id": request.id}
            self._link.call("thread/requests/answer", names | response)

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
                # A thread that is loaded again withdraws its requests and repeats them, and a tool must run once.
                if self._open[request_id].request.method != TOOL_CALL:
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
        if method == FILE_CHANGE and "changes" in params:
            patch = {"type": "fileChange", "changes": params["changes"]}
        if self._on_approval and (approval := approvals.approval_of(request, patch)):
            return partial(approvals.decide, self._on_approval, approval)
        return None

    async def _answer(self, answering: Answering, work: Work) -> None:
        response = _refusal(answering.request)
        try:
            with answering.scope:
                response = {"result": await work()}
        except Exception:
            answering.response = response
            self._respond(answering)
            raise
        # A host that is leaving sends nothing, so on a shared server the request waits for whoever resumes the thread.
        if not (answering.scope.cancelled_caught and answering.listed_for):
            answering.response = response
            self._respond(answering)


def _is_same(earlier: RpcRequest, request: RpcRequest) -> bool:
    """Whatever their ids. A request that names no call may be put twice in earnest."""
    names_a_call = "callId" in request.params or "itemId" in request.params
    first, second = ({**one.params, "changes": None} for one in (earlier, request))
    return names_a_call and earlier.method == request.method and first == second


def _refusal(request: RpcRequest) -> Json:
    if request.method in REFUSALS:
        return {"result": REFUSALS[request.method]}
    return {"error": RpcError(f"this client cannot answer {request.method}", METHOD_NOT_FOUND).to_wire()}
