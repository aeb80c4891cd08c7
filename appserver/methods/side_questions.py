"""`thread/sample`: one question about a thread, which its model answers outside any turn."""

from dataclasses import replace

import anyio

from appserver.methods.call import Call
from appserver.protocol.base import Empty
from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.protocol.turns import SampleCancelParams, SampleParams, SampleResponse
from appserver.providers.events import ModelError
from appserver.threads.turn.model_request import Aside
from appserver.threads.turn.turn import Options

MAX_PROMPT = 4000  # Bytes.


async def sample(call: Call, params: SampleParams) -> SampleResponse:
    thread = call.manager.get(params.thread_id)
    if not (params.expected_turn_id and 0 < len(params.prompt.encode()) <= MAX_PROMPT):
        raise RpcError(f"thread/sample requires expectedTurnId and a prompt of at most {MAX_PROMPT} bytes")
    turns = thread.rollout.fold.history.turns
    if (thread.turn and not params.allow_in_progress_turn) or not turns or turns[-1].id != params.expected_turn_id:
        raise RpcError("sample source turn must be the latest finished turn")
    own = thread.state.settings
    settings = replace(own, model=params.model or own.model, effort=params.effort or own.effort)
    aside = Aside(thread.parts, Options(metadata=params.responsesapi_client_metadata or {}), settings, params.prompt)
    if params.stream:
        asked = {"requestId": call.request_id}
        aside.on_text = lambda text: call.connection.notify("thread/sample/textDelta", asked | {"delta": text})
    try:
        with anyio.CancelScope() as scope:
            call.owned.samples[call.request_id] = scope
            await aside.prepare()
            call.release()
            await aside.work()
    except ModelError as error:
        raise RpcError(error.message, INTERNAL_ERROR) from None
    finally:
        call.owned.samples.pop(call.request_id, None)
    if scope.cancelled_caught:
        raise RpcError("sample canceled", INTERNAL_ERROR)
    return {
        "sourceTurnId": params.expected_turn_id,
        "responseId": aside.id,
        "text": aside.text,
        "inputTokens": aside.spent.input,
        "cachedInputTokens": aside.spent.cached,
        "outputTokens": aside.spent.output,
    }


async def cancel(call: Call, params: SampleCancelParams) -> Empty:
    if scope := call.owned.samples.get(params.request_id):
        scope.cancel()
    return {}
