"""Stored items as the events of legacy history, which are much the same under other names."""

from appserver.rollout.format.records import Record, event
from appserver.support.jsons import Json

# Each event and the item that it makes. Other items are stored as `item_completed` even in a legacy thread.
ITEM_OF = {
    "user_message": "UserMessage",
    "agent_message": "AgentMessage",
    "agent_reasoning_raw_content": "Reasoning",
    "agent_reasoning": "Reasoning",
    "context_compacted": "ContextCompaction",
    "entered_review_mode": "EnteredReviewMode",
    "exited_review_mode": "ExitedReviewMode",
    "patch_apply_end": "FileChange",
    "exec_command_end": "CommandExecution",
    "mcp_tool_call_end": "McpToolCall",
    "dynamic_tool_call_response": "DynamicToolCall",
    "web_search_end": "WebSearch",
    "view_image_tool_call": "ImageView",
    "image_generation_end": "ImageGeneration",
}
EVENT_OF = {item: name for name, item in ITEM_OF.items()}


def to_events(item: Json, turn_id: str) -> list[Record]:
    name = EVENT_OF[item["type"]]
    fields = {key: value for key, value in item.items() if key not in ("type", "id")} | {"turn_id": turn_id}
    match item["type"]:
        case "UserMessage":
            return [_user_message(item)]
        case "AgentMessage":
            return [event(name, message=item["content"][0]["text"], phase=item.get("phase"))]
        case "Reasoning":
            raw = [event("agent_reasoning_raw_content", text=text) for text in item["raw_content"]]
            return [event(name, text=text) for text in item["summary_text"]] + raw
        case "ContextCompaction":
            return [event(name)]
        case "EnteredReviewMode" | "ExitedReviewMode":
            return [event(name, item_id=item["id"], **fields)]
        case "FileChange":
            fields |= {"stdout": "", "stderr": "", "success": item["status"] == "completed"}
        case "McpToolCall":
            fields["invocation"] = {key: fields.pop(key) for key in ("server", "tool", "arguments")}
            fields["read_only_hint"] = fields.pop("readOnlyHint", None)
            fields["result"] = {"Ok": item["result"]} if "result" in item else {"Err": item["error"]["message"]}
            fields.pop("error", None)
    return [event(name, call_id=item["id"], **fields)]


def from_events(events: list[Json], item_id: str) -> Json:
    """Only reasoning takes more than one event."""
    first = events[0]
    item = first | {"type": ITEM_OF[first["type"]], "id": item_id}
    match item["type"]:
        case "UserMessage":
            text = {"type": "text", "text": first["message"], "text_elements": first.get("text_elements")}
            item["content"] = [
                *([text] if first["message"] else []),
                *({"type": "image", "image_url": url} for url in first.get("images") or ()),
                *({"type": "local_image", "path": path} for path in first.get("local_images") or ()),
            ]
        case "AgentMessage":
            item["content"] = [{"text": first["message"]}]
        case "Reasoning":
            item["summary_text"] = [part["text"] for part in events if part["type"] == "agent_reasoning"]
            item["raw_content"] = [part["text"] for part in events if part["type"] != "agent_reasoning"]
        case "McpToolCall":
            result, error = first["result"].get("Ok"), first["result"].get("Err")
            item |= first["invocation"] | {"result": result, "readOnlyHint": first.get("read_only_hint")}
            item |= {"error": error and {"message": error}, "success": bool(result) and not result.get("isError")}
    item.setdefault("status", "completed" if item.get("success", not item.get("exit_code")) else "failed")
    return item


def _user_message(item: Json) -> Record:
    def values(kind: str, key: str) -> list[object]:
        return [part[key] for part in item["content"] if part["type"] == kind]

    texts = [part for part in item["content"] if part["type"] == "text"]
    return event(
        "user_message",
        client_id=item.get("client_id"),
        message="".join(part["text"] for part in texts),
        text_elements=texts[0]["text_elements"] if texts else [],
        images=values("image", "image_url"),
        local_images=values("local_image", "path"),
    )
