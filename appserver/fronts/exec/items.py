"""The protocol's items, as `exec --json` spells them."""

import re

from appserver.support.jsons import Json

SHOWN_WHEN_STARTED = ("commandExecution", "fileChange", "mcpToolCall", "webSearch", "collabAgentToolCall")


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
