"""A turn's items, and chat messages, as text."""

from appserver.support.jsons import Json, to_text


def text_of(content: object) -> str:
    """The text of content that is a string or a list of parts. A part with none, such as an image, is named."""
    match content:
        case None:
            return ""
        case list(parts):
            return "\n".join(filter(None, map(text_of, parts)))
        case {"text": str(text)} | {"refusal": str(text)}:
            return text
        case {"type": kind}:
            return f"[{kind}]"
    return str(content)


def headline(item: Json) -> str:
    """What a tool was asked to do."""
    match item["type"]:
        case "commandExecution":
            return f"$ {item['command']}"
        case "fileChange":
            return ", ".join(map(_change, item["changes"]))
        case "mcpToolCall":
            return f"{item['server']}.{item['tool']} {to_text(item['arguments'])}"
        case "dynamicToolCall":
            return f"{item['tool']} {to_text(item['arguments'])}"
    details = (item.get(key) for key in ("type", "tool", "prompt", "query", "path"))
    return " ".join(filter(None, details))


def outcome(item: Json) -> str:
    """What came of it."""
    match item["type"]:
        case "commandExecution":
            return item.get("aggregatedOutput") or ""
        case "fileChange":
            return text_of([change["diff"] for change in item["changes"]])
        case "mcpToolCall":
            return text_of(item["error"]["message"] if item.get("error") else (item.get("result") or {}).get("content"))
        case "dynamicToolCall":
            return text_of(item.get("contentItems"))
        case "collabAgentToolCall":
            return text_of([state.get("message") for state in item["agentsStates"].values()])
    return ""


def setback(item: Json) -> str:
    """How it went wrong, if it did."""
    if item.get("exitCode"):
        return f"[exit {item['exitCode']}]"
    return f"[{item['status']}]" if item.get("status") in ("failed", "declined") else ""


def _change(change: Json) -> str:
    moved = change["kind"].get("move_path")
    return f"{change['kind']['type']} {change['path']}" + (f" -> {moved}" if moved else "")
