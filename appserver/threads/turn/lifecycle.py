"""A turn's life, whatever its work does. Its beginning and its end are durable first, and announced second."""

import contextlib

import anyio

from appserver.config.thread_settings import Settings
from appserver.protocol.errors import RpcError
from appserver.protocol.history import ReadState
from appserver.protocol.turns import TurnError, WireTurn
from appserver.providers.events import ModelError
from appserver.rollout.fold.unfinished import turn_record
from appserver.rollout.format.records import Record, event
from appserver.rollout.format.stored_settings import turn_context_record
from appserver.rollout.format.stored_turns import store_error, store_usage
from appserver.rollout.rollout import StorageError
from appserver.support.clock import new_id, now_ms
from appserver.support.jsons import Json, without_nulls
from appserver.support.log import bind, log
from appserver.support.text import legible
from appserver.threads.audience.replay import ReplayBuffer
from appserver.threads.state.queue import holding
from appserver.threads.state.user_input import Input
from appserver.threads.turn.tracing import turn_span
from appserver.threads.turn.turn import Turn

SCREENING_SECONDS = 1


async def begin(turn: Turn, given: Input | None, settings: Settings, also: list[Record]) -> None:
    """Commit the turn's opening, the thread's settings and the input in one write, or raise StorageError."""
    unfinished = turn.state.rollout.fold.unfinished
    if turn.continued:
        turn.state.rollout.close_cut_off_calls()
        await turn.state.rollout.commit(*turn.state.unsaved_settings(settings), turn_record(turn.id, continued=True))
        return
    lineage = {"turn_id": turn.id, "root_turn_id": turn.root_id}
    origin = without_nulls({"parent_turn_id": turn.options.parent_id, "turn_trigger": turn.options.trigger})
    records = [
        *(unfinished.failed_items(unfinished.turn.id) if unfinished.turn else ()),
        *unfinished.outputs(),
        event("task_started", **lineage, started_at=turn.started_ms // 1000, turn_attribution=lineage | origin),
        *turn.state.unsaved_settings(settings),
        turn_context_record(turn.id, turn.root_id, settings),
        *([turn.options_record(prompted=bool(given and given.message))] if turn.resumable else ()),
        *also,
    ]
    opening = turn.opening()
    if given:
        await turn.inbox.accept(given, [*records, *(opening or ())], in_place=opening is not None)
    else:
        await turn.state.rollout.commit(*records, *(opening or ()))


async def run(turn: Turn) -> None:
    bind(thread_id=turn.state.id, turn_id=turn.id)
    with turn_span(turn) as traced:
        traced.ended = await _run(turn)


async def _run(turn: Turn) -> WireTurn:
    state = turn.state
    log("info", "turn started")
    state.announce_status()
    state.audience.replay = ReplayBuffer()
    state.audience.notify("turn/started", {"turn": turn.to_wire() | {"startedAt": turn.started_ms // 1000}})
    state.warn_of_project(turn.settings)
    error, interrupted = None, True  # Unless the work returns: a shutdown may cancel it from outside.
    try:
        with turn.scope:
            error = await _attempt(turn)
        turn.stop_accepting()
        interrupted = turn.scope.cancel_called
        if interrupted and not turn.fault:
            with anyio.move_on_after(SCREENING_SECONDS), contextlib.suppress(RpcError):
                await turn.inbox.admit()  # What was accepted is kept, if its hooks are quick to let it in.
            if not _is_left(turn):
                await turn.hook("Interrupt")
    except Exception as fault:
        error = _own_fault(fault)
    finally:
        turn.stop_accepting()
        with anyio.CancelScope(shield=True):
            ended = await _store_end(turn, error, interrupted)
            _announce_end(turn, ended)
    return ended


async def _attempt(turn: Turn) -> TurnError | None:
    try:
        try:
            await turn.work()
        except ModelError:
            await turn.inbox.admit()  # What was accepted still goes through its hooks, and into the thread.
            raise
    except (ModelError, RpcError) as error:
        if isinstance(error, StorageError) and turn.is_durable:
            turn.interrupt(error)
        return _error(error.message, error.info if isinstance(error, ModelError) else "other")
    except Exception as error:
        return _own_fault(error)
    return None


async def _store_end(turn: Turn, error: TurnError | None, interrupted: bool) -> WireTurn:
    """It raises nothing, as the turn's end is announced whatever goes wrong."""
    rollout = turn.state.rollout
    try:
        await turn.changes.close()
        await turn.inbox.close()
        await rollout.settled()  # The goal, the queue and the read state are about to be built upon.
        if _is_left(turn) and (interrupted or turn.fault):
            rollout.running = None  # So that this commit gives up the lease.
            await rollout.commit(turn_record(turn.id, left=not turn.fault))
            return turn.to_wire()
        ended = _as_ended(turn, error, interrupted)
        records = _closing_records(turn, ended)
        if read_state := _read_state(turn, ended):
            records.append(Record("appserver_read_state", {**read_state}))
        await rollout.commit(*records)
    except Exception as fault:
        if isinstance(fault, StorageError):
            turn.fault = turn.fault or fault
        else:
            error = _own_fault(fault)
        while turn.inbox.waiting:
            with contextlib.suppress(StorageError):
                await turn.inbox.close()
        if _is_left(turn):
            return turn.to_wire()
        ended = _as_ended(turn, error, interrupted)
        with contextlib.suppress(StorageError):
            rollout.append_or_keep(*_end_records(turn, ended))
            if not turn.fault:
                await rollout.commit()
    else:
        if read_state:
            turn.state.broadcast("thread/readState/changed", readState=read_state)
    return ended


def _is_left(turn: Turn) -> bool:
    """A durable turn that its server or its store cuts off has no end: it stays in progress, and is continued."""
    return turn.is_durable and turn.will_go_on


def _announce_end(turn: Turn, ended: WireTurn) -> None:
    state = turn.state
    log("info", "turn ended", status=ended["status"])
    state.rollout.running = None
    state.failed = ended["error"] is not None
    state.audience.replay = None
    state.announce_status()
    if ended["error"]:
        state.audience.notify("error", {"turnId": turn.id, "error": ended["error"], "willRetry": False})
    if ended["status"] != "inProgress":
        state.audience.notify("turn/completed", {"turn": ended})


def _as_ended(turn: Turn, error: TurnError | None, interrupted: bool) -> WireTurn:
    ended, now = turn.to_wire(), now_ms()
    ended["error"] = error or (_error(turn.fault.message) if turn.fault else None)
    ended["status"] = "failed" if ended["error"] else "interrupted" if interrupted else "completed"
    ended["startedAt"] = turn.started_ms // 1000
    ended["completedAt"] = now // 1000
    ended["durationMs"] = max(0, now - turn.started_ms)
    if ended["status"] == "interrupted":
        ended["cause"] = turn.cause or "shutdown"
    if usage := turn.budget.usage:
        ended["usage"] = usage
    if ended["status"] == "completed" and turn.progress.answer:
        ended["items"] = [turn.progress.answer]
        ended["itemsView"] = "summary"
    return ended


def _closing_records(turn: Turn, ended: WireTurn) -> list[Record]:
    held = holding(turn.state.rollout) if _holds_queue(turn, ended) else []
    unanswered = [] if turn.will_go_on else turn.state.rollout.fold.unfinished.outputs()
    return [*unanswered, *turn.conclude(ended), *held, *_end_records(turn, ended)]


def _holds_queue(turn: Turn, ended: WireTurn) -> bool:
    """Whether the queue is to wait for `thread/queue/start`."""
    if turn.state.closing:
        return False
    if ended["status"] == "interrupted":
        return not turn.replaced
    return turn.inbox.left_in_queue and not turn.fault  # Or the same entry would fail again and again.


def _end_records(turn: Turn, ended: WireTurn) -> list[Record]:
    fields: Json = {"turn_id": turn.id, "root_turn_id": turn.root_id, "started_at": ended["startedAt"]}
    fields |= {"completed_at": ended["completedAt"], "duration_ms": ended["durationMs"]}
    if "usage" in ended:
        fields["usage"] = store_usage(ended["usage"])
    if ended["status"] == "interrupted":
        return [event("turn_aborted", reason="interrupted", cause=ended["cause"], **fields)]
    if ended["error"]:
        stored = store_error(ended["error"])
        return [event("error", **stored), event("task_complete", last_agent_message=None, error=stored, **fields)]
    return [event("task_complete", last_agent_message=turn.progress.answer_text, **fields)]


def _read_state(turn: Turn, ended: WireTurn) -> ReadState | None:
    """A final answer is something to read, unless a goal is about to go on from it."""
    rollout = turn.state.rollout
    if ended["status"] != "completed" or not turn.progress.answer or rollout.ephemeral or turn.goals.goes_on:
        return None
    unread = rollout.fold.read_state["firstUnread"]
    return {"firstUnread": unread or {"type": "turn", "turnId": turn.id}, "revision": new_id()}


def _own_fault(error: Exception) -> TurnError:
    log("error", "a turn failed", exc_info=True)
    return _error(f"internal error: {error!r}")


def _error(text: str, info: str | Json = "other") -> TurnError:
    return {"message": legible(text), "codexErrorInfo": info, "additionalDetails": None}
