"""What a list shows of a thread."""

from typing import NamedTuple

from appserver.protocol.history import ReadState
from appserver.protocol.items import prompt_text
from appserver.protocol.threads import WireThread
from appserver.rollout.rollout import Rollout
from appserver.store.files.stored_rollout import StoredRollout
from appserver.support.jsons import Json


class Summary(NamedTuple):
    thread: WireThread  # Not loaded, without turns.
    read_state: ReadState
    listed: bool  # Lists show only threads that have had a prompt, or have a goal.
    base_ids: list[str]  # The rollouts that this one cannot do without.
    created_at: int  # These three are milliseconds, to sort by.
    updated_at: int
    recency_at: int


def summarize(rollout: Rollout) -> Summary:
    header, fold = rollout.header, rollout.fold
    own_offset, base_ids = (rollout.own_offset, rollout.base_ids) if isinstance(rollout, StoredRollout) else (0, [])
    turns = (turn for turn in fold.history.turns if turn.offset >= own_offset)
    prompt = next((item for turn in turns for item in rollout.items(turn, turn.ids_of("userMessage"))), None)
    objective = fold.goal["objective"] if fold.goal else ""  # A goal alone can drive a thread.
    preview = prompt_text(prompt["content"]).strip() if prompt and prompt["type"] == "userMessage" else objective
    path = rollout.storage.path
    thread: WireThread = {
        "id": header.id,
        "sessionId": header.session_id,
        "forkedFromId": header.forked_from,
        "parentThreadId": header.parent_id,
        "projectId": None,
        "name": fold.name,
        "preview": preview,
        "ephemeral": path is None,
        "historyMode": header.mode,
        "modelProvider": fold.settings.get("provider", ""),
        "model": fold.settings.get("model"),
        "reasoningEffort": fold.settings.get("effort"),
        "createdAt": header.created_ms // 1000,
        "updatedAt": fold.updated_ms // 1000,
        "recencyAt": fold.recency_ms // 1000,
        "status": {"type": "notLoaded"},
        "path": str(path) if path else None,
        "cwd": fold.settings.get("cwd", header.cwd),
        "cliVersion": header.cli_version,
        "originator": header.originator,
        "source": _wire_source(header.source),
        "threadSource": header.thread_source,
        "agentNickname": header.spawn.get("agent_nickname"),
        "agentRole": header.spawn.get("agent_role"),
        "gitInfo": header.git,
        "turns": [],
    }
    listed = bool(prompt or objective) or (fold.history.had_prompt and not own_offset)
    return Summary(thread, fold.read_state, listed, base_ids, header.created_ms, fold.updated_ms, fold.recency_ms)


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
