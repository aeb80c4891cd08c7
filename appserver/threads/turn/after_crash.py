"""A turn that was cut off by a crash or a shutdown: building it again from its records, or ending it for good."""

from appserver.protocol.errors import RpcError
from appserver.protocol.items import prompt_text
from appserver.protocol.responses_api import message
from appserver.rollout.format.records import Record, event, response_item
from appserver.rollout.format.stored_turns import store_error, store_usage
from appserver.rollout.rollout import Rollout
from appserver.rollout.wire_turns import shown_turn
from appserver.support.clock import now_ms
from appserver.support.jsons import Json
from appserver.threads.state import queue
from appserver.threads.turn.loop import ABORTED, RegularTurn
from appserver.threads.turn.turn import Options, Parts, Progress

MAX_CRASHES = 3


def rebuilt(parts: Parts) -> RegularTurn:
    """The thread's last turn, with its id, lineage, options and what it has spent. Raises RpcError."""
    rollout = parts.state.rollout
    left = rollout.fold.unfinished.to_continue
    if not (left and (stored := rollout.fold.history.find(left.id))):
        raise RpcError("there is no turn to continue: the last one was not cut off by a crash or a shutdown")
    if problem := why_not_continue(rollout):
        raise RpcError(problem)
    shown = shown_turn(rollout, stored, "full", with_usage=True)
    said = [prompt_text(item["content"]) for item in shown["items"] if item["type"] == "userMessage"]
    answers = [item for item in shown["items"] if item["type"] == "agentMessage"]
    progress = Progress(opened=True, prompts=said, worked=True, answer=answers[-1] if answers and left.done else None)
    options = Options(**{name: value for name, value in left.options.items() if name in Options.__annotations__})
    turn = RegularTurn(parts, options, turn_id=left.id, started_ms=(stored.started_at or 0) * 1000, progress=progress)
    turn.budget.restore(shown.get("usage", []))
    for item_id in stored.items.keys() - left.calls.keys():
        turn.publisher.claim(item_id)
    return turn


def why_not_continue(rollout: Rollout) -> str | None:
    left = rollout.fold.unfinished.to_continue
    if not (left and (stored := rollout.fold.history.find(left.id))):
        return None
    if left.options.get("prompted") and not stored.ids_of("userMessage"):
        return "The server stopped before the turn's prompt had passed its hooks, so the prompt was not stored."
    if left.crashes >= MAX_CRASHES and rollout.header.durable and not (left.left or left.requests):
        return f"The turn is given up: its server died {MAX_CRASHES + 1} times before the model finished a response."
    return None


def end_records(rollout: Rollout, error: str | None = None) -> list[Record]:
    """They end a turn that is not running anywhere: as failed, or without an error as stopped by its user."""
    unfinished = rollout.fold.unfinished
    stored = rollout.fold.history.turns[-1]
    fields: Json = {"turn_id": stored.id, "root_turn_id": stored.root_id, "completed_at": now_ms() // 1000}
    if usage := shown_turn(rollout, stored, "notLoaded", with_usage=True).get("usage"):
        fields["usage"] = store_usage(usage)
    records = [*unfinished.failed_items(stored.id), *unfinished.outputs()]
    if error:
        fault = store_error({"message": error, "codexErrorInfo": "other", "additionalDetails": None})
        return [*records, event("error", **fault), event("task_complete", error=fault, **fields)]
    records += [response_item(message("user", ABORTED)), *queue.holding(rollout)]
    return [*records, event("turn_aborted", reason="interrupted", cause="user", **fields)]
