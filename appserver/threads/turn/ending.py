"""A turn's bounds. Its end is stored and synced first, and announced second."""

import contextlib
from typing import TYPE_CHECKING

from appserver.protocol import turns as wire
from appserver.protocol.history import ReadState
from appserver.protocol.responses import message
from appserver.rollout.format.records import Record, event, response_item
from appserver.rollout.format.stored_turns import store_error
from appserver.rollout.rollout import StorageError
from appserver.support.clock import new_id, now_ms
from appserver.support.jsons import without_nulls
from appserver.support.log import log
from appserver.threads.state import prompts

if TYPE_CHECKING:
    from appserver.threads.turn.turn import Turn


def opening_record(turn: "Turn") -> Record:
    lineage = {"turn_id": turn.id, "root_turn_id": turn.root_id}
    origin = without_nulls({"parent_turn_id": turn.options.parent_id, "turn_trigger": turn.options.trigger})
    return event("task_started", **lineage, started_at=turn.started_ms // 1000, turn_attribution=lineage | origin)


async def end(turn: "Turn", error: wire.TurnError | None, interrupted: bool) -> None:
    thread = turn.thread
    rollout = turn.thread.rollout
    shown = _as_ended(turn, error, interrupted)
    read_state = None
    try:
        turn.inbox.close()
        thread.goals.conclude(turn, shown)
        records = _closing_records(turn, shown)
        if shown["status"] == "completed" and (read_state := _read_state(turn)):
            records.append(Record("appserver_read_state", {**read_state}))
        await rollout.commit(*records)
    except StorageError as fault:
        error = error or {"message": fault.message, "codexErrorInfo": "other", "additionalDetails": None}
        shown = _as_ended(turn, error, interrupted)
        read_state = None
        while turn.inbox.waiting:
            with contextlib.suppress(StorageError):
                turn.inbox.close()
        with contextlib.suppress(StorageError):
            rollout.append_or_owe(*_closing_records(turn, shown))

    log("info", "turn ended", status=shown["status"])
    if read_state:
        thread.broadcast("thread/readState/changed", readState=read_state)
    turn.ended.set()
    thread.turn_ended(shown)


def _as_ended(turn: "Turn", error: wire.TurnError | None, interrupted: bool) -> wire.WireTurn:
    shown, now = turn.to_wire(), now_ms()
    shown["status"] = "failed" if error else "interrupted" if interrupted else "completed"
    shown["error"] = error
    shown["startedAt"] = turn.started_ms // 1000
    shown["completedAt"] = now // 1000
    shown["durationMs"] = max(0, now - turn.started_ms)
    if shown["status"] == "completed" and turn.answer:
        shown["items"] = [turn.answer]
        shown["itemsView"] = "summary"
    return shown


def _closing_records(turn: "Turn", shown: wire.WireTurn) -> list[Record]:
    fields = {"turn_id": turn.id, "root_turn_id": turn.root_id, "started_at": shown["startedAt"]}
    fields |= {"completed_at": shown["completedAt"], "duration_ms": shown["durationMs"]}
    if shown["status"] == "interrupted":
        notice = [response_item(message("user", prompts.ABORTED))] if turn.kind == "regular" else []
        return [*notice, event("turn_aborted", reason="interrupted", **fields)]
    if shown["error"]:
        stored = store_error(shown["error"])
        return [event("error", **stored), event("task_complete", last_agent_message=None, error=stored, **fields)]
    return [event("task_complete", last_agent_message=turn.answer and turn.answer["text"], **fields)]


def _read_state(turn: "Turn") -> ReadState | None:
    """A final answer is something to read, unless a goal is about to go on from it."""
    if not (turn.answer and turn.thread.path) or turn.thread.goals.goes_on:
        return None
    unread = turn.thread.rollout.fold.read_state["firstUnread"]
    return {"firstUnread": unread or {"type": "turn", "turnId": turn.id}, "revision": new_id()}
