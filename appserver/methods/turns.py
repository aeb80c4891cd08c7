"""Starting, steering and interrupting turns, and the settings that they run with."""

import contextlib

from appserver.config.thread_settings import Settings
from appserver.methods.call import Call
from appserver.protocol.base import Empty, ThreadParams
from appserver.protocol.errors import RpcError, ThreadRefusal
from appserver.protocol.turns import (
    InputParams,
    ReviewStartParams,
    ReviewStartResponse,
    SettingsUpdateParams,
    TurnInterruptParams,
    TurnSettingsParams,
    TurnSettingsResponse,
    TurnStartParams,
    TurnStartResponse,
    TurnSteerParams,
    TurnSteerResponse,
)
from appserver.rollout.rollout import Rollout
from appserver.threads.state import user_input
from appserver.threads.thread import LoadedThread
from appserver.threads.turn import after_crash
from appserver.threads.turn.compaction import CompactionTurn
from appserver.threads.turn.turn import Options


async def start(call: Call, params: TurnStartParams) -> TurnStartResponse:
    thread = call.manager.get(params.thread_id)
    if earlier := await thread.delivered(params.client_user_message_id):
        return {"turn": earlier}
    if params.tool_output and params.input:
        raise RpcError("`toolOutput` cannot be combined with `input`")
    limits = params.limits or {}
    options = Options(
        root_id=params.root_turn_id,
        parent_id=params.parent_turn_id or None,
        trigger=params.turn_trigger,
        output_schema=params.output_schema,
        service_tier=params.service_tier_for_turn,
        metadata=params.responsesapi_client_metadata or {},
        max_requests=limits.get("requests"),
        max_tokens=limits.get("tokens"),
    )
    before = thread.state.settings
    settings = before.updated(params, thread.config)
    if params.tool_output:
        given = user_input.tool_output(thread.state, params.tool_output)
    else:
        given = await _prompt(thread, settings, params)
    call.let_interrupts_pass()  # A turn has the input before anything else waits, and only its sync is slow.
    turn = await thread.submit(
        user_input.with_additional(given, thread.told, params.additional_context), options, settings
    )
    _spread_settings(call, thread, before)
    return {"turn": turn.to_wire()}


async def steer(call: Call, params: TurnSteerParams) -> TurnSteerResponse:
    thread = call.manager.get(params.thread_id)
    if not params.expected_turn_id:
        raise RpcError("expectedTurnId must not be empty")
    if not params.input:
        raise RpcError("input must not be empty")
    if earlier := await thread.delivered(params.client_user_message_id):
        return {"turnId": earlier["id"]}
    given = await _prompt(thread, thread.state.settings, params)
    call.let_interrupts_pass()
    await thread.steer(
        params.expected_turn_id, user_input.with_additional(given, thread.told, params.additional_context)
    )
    return {"turnId": params.expected_turn_id}


async def interrupt(call: Call, params: TurnInterruptParams) -> Empty:
    thread = call.manager.loaded.get(params.thread_id)
    if thread and (turn := thread.turn) and turn.is_durable and turn.will_go_on:
        await turn.ended.wait()  # It is being handed over, and is too far gone to hear of the stop.
    if not (thread and thread.turn) and await _stop_unattended(call, params):
        return {}
    thread = call.manager.get(params.thread_id)
    thread.interrupt(params.turn_id)
    # The stop must outlive this server, or the next one would continue the turn and start what waits.
    if thread.rollout.header.durable:
        await thread.rollout.commit()
    else:
        with contextlib.suppress(OSError):
            await thread.rollout.log.confirm()
    return {}


async def _stop_unattended(call: Call, params: TurnInterruptParams) -> bool:
    """End a durable turn that no server is running. False if there is none. Raises Busy if another server runs it."""

    def is_meant(rollout: Rollout) -> bool:
        left = rollout.fold.unfinished.to_continue
        return bool(rollout.header.durable and left and params.turn_id in ("", left.id))

    manager = call.manager
    missing = ThreadRefusal("threadNotFound", f"thread not found: {params.thread_id}")
    if not is_meant(await manager.view(params.thread_id, missing)):
        return False
    async with manager.writing(params.thread_id) as (rollout, commit, loaded):
        if not is_meant(rollout):
            return False
        if loaded:
            await loaded.end_cut_off()
        else:
            await commit(*after_crash.end_records(rollout))
    return True


async def start_compaction(call: Call, params: ThreadParams) -> Empty:
    thread = call.manager.get(params.thread_id)
    await thread.begin(CompactionTurn(thread.parts))
    return {}


async def start_review(call: Call, params: ReviewStartParams) -> ReviewStartResponse:
    from appserver.threads.turn.review import ReviewTurn, describe_target

    thread = call.manager.get(params.thread_id)
    label, prompt = describe_target(params.target)
    item = user_input.user_message([{"type": "text", "text": prompt}])
    turn = await thread.begin(ReviewTurn(thread.parts, label, prompt), user_input.Input([], item))
    return {"turn": turn.to_wire() | {"items": [item]}, "reviewThreadId": thread.id}


async def update_settings(call: Call, params: SettingsUpdateParams) -> Empty:
    thread = call.manager.get(params.thread_id)
    before = thread.state.settings
    await thread.update_settings(before.updated(params, thread.config))
    _spread_settings(call, thread, before)
    return {}


async def update_turn_settings(call: Call, params: TurnSettingsParams) -> TurnSettingsResponse:
    turn = call.manager.get(params.thread_id).turn
    if not (turn and turn.accepting and turn.id == params.turn_id):
        return {"status": "targetUnavailable"}
    given = SettingsUpdateParams.parse(params.model_dump(by_alias=True, exclude_unset=True, exclude={"turn_id"}))
    before = turn.next_settings
    wanted = before.updated(given, turn.config)
    # Its snapshots are of the folder that it began in.
    if (wanted.remote, wanted.cwd, wanted.permissions) != (before.remote, before.cwd, before.permissions):
        raise RpcError("a running turn cannot move to other folders; give `environments` to the next turn")
    if wanted.has_environment and not before.has_environment:
        raise RpcError("a running turn cannot gain an environment; give `environments` to the next turn")
    turn.change_settings(
        wanted, (params.service_tier or "default") if "service_tier" in given.model_fields_set else None
    )
    return {"status": "applied"}


async def _prompt(thread: LoadedThread, settings: Settings, params: InputParams) -> user_input.Input:
    return await user_input.prompt(thread.state, settings, params.input, params.client_user_message_id)


def _spread_settings(call: Call, thread: LoadedThread, before: Settings) -> None:
    if (settings := thread.state.settings) != before:
        call.then_broadcast("thread/settings/updated", threadId=thread.id, threadSettings=settings.to_wire())
        for turn in filter(None, (child.turn for child in call.manager.below(thread.id))):
            from appserver.threads.subagent_config import within_parent

            # An idle sub-agent is narrowed when it is next sent work.
            turn.restrict(within_parent(turn.config, turn.settings, settings))
