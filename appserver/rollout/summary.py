"""What a list shows of a thread."""

from collections.abc import Sequence
from typing import NamedTuple

from appserver.protocol.durable import WaitingRequest
from appserver.protocol.history import ReadState
from appserver.protocol.items import prompt_text
from appserver.protocol.threads import WireThread
from appserver.rollout.fold.spending import Spent
from appserver.rollout.rollout import Rollout
from appserver.rollout.wire_turns import shown_items
from appserver.support.clock import now_ms
from appserver.support.jsons import Json, loads


class Summary(NamedTuple):
    """A thread without its turns. Stores index these, so that a list reads no rollout."""

    thread: WireThread  # As if it were not loaded.
    read_state: ReadState
    listed: bool  # Lists show only threads that have had a prompt, or have a goal.
    spending: list[Spent]
    created_at: int  # These three are milliseconds, to sort by.
    updated_at: int
    recency_at: int
    snippet: str | None = None  # Where a search found its term.
    runnable: bool = False  # It is durable, and has work that waits for no answer.
    requests: Sequence[WaitingRequest] = []  # Those of a durable thread that wait for one.

    @classmethod
    def unpack(cls, data: bytes) -> "Summary":
        """The inverse of `jsons.packed`."""
        summary = cls(*loads(data))
        summary.spending[:] = [Spent(*spent) for spent in summary.spending]
        return summary


def summarize(rollout: Rollout) -> Summary:
    header, fold = rollout.header, rollout.fold
    own_offset = rollout.own_offset
    turns = (turn for turn in fold.history.turns if turn.offset >= own_offset)
    prompt = next((item for turn in turns for item in shown_items(rollout, turn, turn.ids_of("userMessage"))), None)
    objective = fold.goal["objective"] if fold.goal else ""  # A goal alone can drive a thread.
    preview = prompt_text(prompt["content"]).strip() if prompt and prompt["type"] == "userMessage" else objective
    path = rollout.log.path
    created, updated, recency = _times(rollout)
    thread: WireThread = {
        "id": header.id,
        "sessionId": header.session_id,
        "forkedFromId": header.forked_from,
        "parentThreadId": header.parent_id,
        "projectId": None,
        "name": rollout.name or fold.name,
        "preview": preview,
        "ephemeral": rollout.ephemeral,
        "historyMode": header.mode,
        "modelProvider": fold.settings.get("provider", ""),
        "model": fold.settings.get("model"),
        "reasoningEffort": fold.settings.get("effort"),
        "createdAt": created // 1000,
        "updatedAt": updated // 1000,
        "recencyAt": recency // 1000,
        "status": {"type": "notLoaded"},
        "path": str(path) if path else None,
        "cwd": fold.settings.get("cwd", header.cwd),
        "cliVersion": header.cli_version,
        "originator": header.originator,
        "source": _wire_source(header.source),
        "threadSource": header.thread_source,
        "agentNickname": header.spawn.get("agent_nickname"),
        "agentRole": header.spawn.get("agent_role"),
        "gitInfo": fold.git,
        "turns": [],
    }
    listed = bool(prompt or objective) or (fold.history.had_prompt and not own_offset)
    summary = Summary(thread, fold.read_state, listed, list(fold.spending), created, updated, recency)
    if header.labels:
        thread["labels"] = header.labels
    if not header.durable:
        return summary
    thread["durable"] = True
    turn = fold.unfinished.turn
    return summary._replace(runnable=fold.has_work, requests=turn.waiting(header.id) if turn else [])


def _times(rollout: Rollout) -> tuple[int, int, int]:
    """A time in the future was written by a wrong clock, and would hold the thread at the top of every list."""
    fold, now = rollout.fold, now_ms()
    updated = fold.updated_ms if fold.updated_ms <= now else min(rollout.opened_ms, now)
    created = rollout.header.created_ms if rollout.header.created_ms <= now else min(rollout.opened_ms, updated)
    return created, updated, fold.recency_ms if fold.recency_ms <= now else updated


def _wire_source(source: str | Json) -> str | Json:
    match source:
        case "cli" | "vscode" | "exec" | {"custom": str()}:
            return source
        case "mcp":
            return "appServer"
        case {"subagent": "review" | "compact" | "memory_consolidation" | {"other": str()} as origin}:
            return {"subAgent": origin}
        case {"subagent": {"thread_spawn": {"depth": int(), "parent_thread_id": str()}} as origin}:
            return {"subAgent": origin}
    return "unknown"
