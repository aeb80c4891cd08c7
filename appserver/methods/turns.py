"""Starting, steering and interrupting turns, and the settings that they run with."""

from appserver.config.settings import Settings
from appserver.methods.call import Call
from appserver.protocol.base import Empty, ThreadParams
from appserver.protocol.errors import INVALID_REQUEST, RpcError
from appserver.protocol.turns import (
    InputParams,
    ReviewStartParams,
    ReviewStartResponse,
    SettingsUpdateParams,
    TurnInterruptParams,
    TurnStartParams,
    TurnStartResponse,
    TurnSteerParams,
    TurnSteerResponse,
    WireTurn,
)
from appserver.threads.state import inputs
from appserver.threads.thread import Thread, refuse_unsteerable
from appserver.threads.turn.compaction import compact
from appserver.threads.turn.turn import Options, Turn


async def start(call: Call, params: TurnStartParams) -> TurnStartResponse:
    thread = call.manager.get(params.thread_id)
    if earlier := await _delivered(thread, params):
        return {"turn": earlier}
    if params.tool_output and params.input:
        raise RpcError("`toolOutput` cannot be combined with `input`")
    options = Options(
        root_id=params.root_turn_id,
        parent_id=params.parent_turn_id or None,
        trigger=params.turn_trigger,
        output_schema=params.output_schema,
        service_tier=params.service_tier_for_turn,
        metadata=params.responsesapi_client_metadata or {},
    )
    before = thread.settings
    thread.settings = thread.settings.updated(params, thread.config)
    try:
        given = inputs.tool_output(thread, params.tool_output) if params.tool_output else _prompt(thread, params)
        turn = await thread.submit(inputs.with_additional(given, thread, params.additional_context), options)
    except RpcError:
        thread.settings = before
        raise
    _announce_settings(call, thread, before)
    return {"turn": turn.to_wire()}


async def steer(call: Call, params: TurnSteerParams) -> TurnSteerResponse:
    thread = call.manager.get(params.thread_id)
    if not params.expected_turn_id:
        raise RpcError("expectedTurnId must not be empty")
    if not params.input:
        raise RpcError("input must not be empty")
    if earlier := await _delivered(thread, params):
        return {"turnId": earlier["id"]}
    if not (turn := thread.turn) or not turn.accepting:
        raise RpcError("no active turn to steer")
    if turn.id != params.expected_turn_id:
        raise RpcError(f"expected active turn id `{params.expected_turn_id}` but found `{turn.id}`")
    refuse_unsteerable(turn, INVALID_REQUEST)
    await turn.steer(inputs.with_additional(_prompt(thread, params), thread, params.additional_context))
    return {"turnId": turn.id}


async def interrupt(call: Call, params: TurnInterruptParams) -> Empty:
    thread = call.manager.get(params.thread_id)
    turn = thread.turn
    if params.turn_id and not turn:
        raise RpcError("no active turn to interrupt")
    if turn and params.turn_id not in ("", turn.id):
        raise RpcError(f"expected active turn id {params.turn_id} but found {turn.id}")
    thread.goals.held = True  # Even between two of its turns, or when this one is too far gone to stop.
    if turn:
        turn.interrupt()
    return {}


async def start_compaction(call: Call, params: ThreadParams) -> Empty:
    thread = call.manager.get(params.thread_id)
    await thread.interrupt()
    await thread.begin(Turn(thread, compact, "compact"))
    return {}


async def start_review(call: Call, params: ReviewStartParams) -> ReviewStartResponse:
    from appserver.threads.turn.review import describe_target, review_turn

    thread = call.manager.get(params.thread_id)
    label, prompt = describe_target(params.target)
    item = inputs.user_message([{"type": "text", "text": prompt}])
    await thread.interrupt()
    turn = await thread.begin(review_turn(thread, label, prompt), inputs.Input([], item))
    return {"turn": turn.to_wire() | {"items": [item]}, "reviewThreadId": thread.id}


async def update_settings(call: Call, params: SettingsUpdateParams) -> Empty:
    thread = call.manager.get(params.thread_id)
    before = thread.settings
    thread.settings = thread.settings.updated(params, thread.config)
    try:
        if thread.rollout.materialized:
            await thread.rollout.commit(*thread.unsaved_settings())
    except RpcError:
        thread.settings = before
        raise
    _announce_settings(call, thread, before)
    return {}


def _prompt(thread: Thread, params: InputParams) -> inputs.Input:
    return inputs.prompt(thread, params.input, params.client_user_message_id)


async def _delivered(thread: Thread, params: InputParams) -> WireTurn | None:
    """The turn that already has this message, if the client is sending it again."""
    if not (client_id := params.client_user_message_id):
        return None
    history = thread.rollout.fold.history
    running = thread.turn
    turn = history.find(running.id) if running and running.inbox.holds(client_id) else None
    if not (turn := turn or history.turn_of_client_id(client_id)):
        return None
    thread.rollout.flush()
    await thread.rollout.sync()  # The first attempt may have failed just short of the disk.
    return thread.rollout.turn(turn, "notLoaded", thread.manager.running(thread.id))


def _announce_settings(call: Call, thread: Thread, before: Settings) -> None:
    if thread.settings != before:
        call.then_broadcast("thread/settings/updated", threadId=thread.id, threadSettings=thread.settings.to_wire())
