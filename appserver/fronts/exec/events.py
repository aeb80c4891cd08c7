"""`exec --json`: a turn's notifications as the events that scripts and the TypeScript SDK read."""

import itertools
import re
from collections.abc import Callable

from appserver.client.connection.events import Event
from appserver.fronts.notices import error_text, warning_text
from appserver.support.jsons import Json

PLAN = ""  # Stands for the id of the turn's to-do list, which is no item in the protocol.

SHOWN_WHEN_STARTED = ("commandExecution", "fileChange", "mcpToolCall", "webSearch", "collabAgentToolCall")


class JsonEvents:
    """Translates one turn. Every item that it starts, it completes."""

    def __init__(self, emit: Callable[[Json], object]) -> None:
        self._emit = emit
        self._numbers = itertools.count()
        self._open: dict[str, Json] = {}  # Each started item as last shown, by its id in the protocol.
        self._total: Json = {}

    def begin(self, thread_id: str) -> None:
        self._emit({"type": "thread.started", "thread_id": thread_id})

    def show(self, event: Event) -> None:
        match event.method, event.params:
            case "turn/started", _:
                self._emit({"type": "turn.started"})
            case "item/started", {"item": item} if item["type"] in SHOWN_WHEN_STARTED:
                self._update(item["id"], translated(item) or {})
            case "item/completed", {"item": item} if fields := translated(item):
                self._complete(item["id"], fields)
            case "turn/plan/updated", {"plan": plan}:
                self._update(PLAN, todo_list(plan))
            case "thread/tokenUsage/updated", {"tokenUsage": usage}:
                self._total = usage["total"]
            case "error", {"willRetry": True, "error": error}:
                self._emit({"type": "error", "message": error_text(error)})
            case _ if warning := warning_text(event):
                self.warn(warning)

    def warn(self, text: str) -> None:
        self._complete(None, {"type": "error", "message": text})

    def end(self, error: str | None) -> None:
        """`error` says why the turn did not complete."""
        for key in sorted(self._open, key=lambda key: key == PLAN):
            item = self._open[key]
            self._complete(key, item | {"status": "failed"} if "status" in item else item)
        if error is None:
            self._emit({"type": "turn.completed", "usage": usage(self._total)})
        else:
            self._emit({"type": "error", "message": error})
            self._emit({"type": "turn.failed", "error": {"message": error}})

    def _update(self, key: str, fields: Json) -> None:
        earlier = self._open.get(key)
        self._open[key] = self._numbered(fields, earlier)
        self._emit({"type": "item.updated" if earlier else "item.started", "item": self._open[key]})

    def _complete(self, key: str | None, fields: Json) -> None:
        earlier = None if key is None else self._open.pop(key, None)
        self._emit({"type": "item.completed", "item": self._numbered(fields, earlier)})

    def _numbered(self, fields: Json, earlier: Json | None) -> Json:
        return {"id": earlier["id"] if earlier else f"item_{next(self._numbers)}", **fields}


def translated(item: Json) -> Json | None:
    """All of its fields but the id. None if it is of a kind that is not shown, or has nothing to show."""
    match item["type"]:
        case "agentMessage" if item["text"]:
            return {"type": "agent_message", "text": item["text"]}
        case "reasoning" if any(item["summary"]):
            return {"type": "reasoning", "text": "\n".join(item["summary"])}
        case "commandExecution":
            return {
                "type": "command_execution",
                "command": item["command"],
                "aggregated_output": item["aggregatedOutput"] or "",
                "exit_code": item["exitCode"],
                "status": _status(item),
            }
        case "fileChange":
            changes = [{"path": change["path"], "kind": change["kind"]["type"]} for change in item["changes"]]
            return {"type": "file_change", "changes": changes, "status": _status(item)}
        case "mcpToolCall":
            return _mcp_tool_call(item)
        case "webSearch":
            action = item["action"] or {"type": "other"}
            return {"type": "web_search", "query": item["query"], "action": action | {"type": _snake(action["type"])}}
        case "collabAgentToolCall":
            return _collab_tool_call(item)
    return None


def todo_list(plan: list[Json]) -> Json:
    steps = [{"text": step["step"], "completed": step["status"] == "completed"} for step in plan]
    return {"type": "todo_list", "items": steps}


def usage(counts: Json) -> Json:
    names = ("inputTokens", "cachedInputTokens", "cacheWriteInputTokens", "outputTokens", "reasoningOutputTokens")
    return {_snake(name): counts.get(name, 0) for name in names}


def _mcp_tool_call(item: Json) -> Json:
    result, error = item["result"], item["error"]
    if result is not None:
        result = {"content": result.get("content") or [], "structured_content": result.get("structuredContent")}
    return {
        "type": "mcp_tool_call",
        "server": item["server"],
        "tool": item["tool"],
        "arguments": item["arguments"],
        "result": result,
        "error": error and {"message": error["message"]},
        "status": _status(item),
    }


def _collab_tool_call(item: Json) -> Json:
    states = {
        agent: {"status": _snake(state["status"]), "message": state["message"]}
        for agent, state in item["agentsStates"].items()
    }
    return {
        "type": "collab_tool_call",
        "tool": _snake(item["tool"]),
        "sender_thread_id": item["senderThreadId"],
        "receiver_thread_ids": item["receiverThreadIds"],
        "prompt": item["prompt"],
        "agents_states": states,
        "status": _status(item),
    }


def _status(item: Json) -> str:
    return "failed" if item["status"] == "declined" or item.get("exitCode") else _snake(item["status"])


def _snake(name: str) -> str:
    return re.sub("(?=[A-Z])", "_", name).lower()
