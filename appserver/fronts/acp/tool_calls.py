"""Items as the tool calls that an editor shows."""

import os

from appserver.fronts.acp.content import text_block
from appserver.fronts.notices import fenced, without_shell
from appserver.protocol.items import MOVED
from appserver.support.jsons import Json, to_text, without_nulls

ACTION_KINDS = {"read": "read", "listFiles": "read", "search": "search"}
REPLAYED_OUTPUT = 16 << 10  # Bytes kept of each output in a replay, since editors choke on megabytes.


def describe(item: Json) -> Json | None:
    """What is known of a call when it starts, or None if the item is no tool call."""
    match item["type"]:
        case "commandExecution":
            return _command(item)
        case "fileChange":
            return _edit(item["changes"])
        case "mcpToolCall":
            return _call("other", f"{item['server']}: {item['tool']}", item["arguments"])
        case "dynamicToolCall":
            return _call("other", item["tool"], item["arguments"])
        case "webSearch":
            return _call("fetch", f"Search the web: {item['query']}".removesuffix(": "), {"query": item["query"]})
        case "imageView":
            path = item["path"]
            return _call("read", f"View {os.path.basename(path)}", {"path": path}) | {"locations": [{"path": path}]}
        case "imageGeneration":
            return _call("other", "Generate an image", {"prompt": item["revisedPrompt"]})
        case "collabAgentToolCall":
            given = {"prompt": item["prompt"], "agents": item["receiverThreadIds"]}
            return _call("other", f"Sub-agent: {item['tool']}", without_nulls(given))
        case "contextCompaction":
            return _call("think", "Compact the conversation", {})
    return None


def outcome(item: Json, replayed: bool) -> Json:
    """What a completed item adds to its call."""
    fields: Json = {"status": "completed" if item.get("status", "completed") == "completed" else "failed"}
    blocks = _result_blocks(item)
    if replayed:
        blocks = [text_block(tail(block["text"])) for block in blocks if block["type"] == "text"]
    if item["type"] == "commandExecution":
        blocks = [text_block(fenced(block["text"])) for block in blocks]
    if item["type"] != "fileChange":  # Its diffs stay.
        fields["content"] = list(map(as_content, blocks))
    if item["type"] == "mcpToolCall":
        raw = item["result"] or item["error"]
        if not replayed or len(to_text(raw)) <= REPLAYED_OUTPUT:
            fields["rawOutput"] = raw
    return fields


def as_content(block: Json) -> Json:
    return {"type": "content", "content": block}


def tail(output: str) -> str:
    return output[-REPLAYED_OUTPUT:].encode()[-REPLAYED_OUTPUT:].decode(errors="ignore")


def _call(kind: str, title: str, raw_input: object) -> Json:
    return {"kind": kind, "title": title, "rawInput": raw_input}


def _command(item: Json) -> Json:
    script = without_shell(item["command"])
    call = _call("execute", script, {"command": script, "cwd": item["cwd"]})
    match item["commandActions"]:
        case [action] if action["type"] in ACTION_KINDS:
            path = os.path.normpath(os.path.join(item["cwd"], action.get("path") or ""))
            call |= {"kind": ACTION_KINDS[action["type"]], "locations": [{"path": path}]}
    return call


def _edit(changes: list[Json]) -> Json:
    diffs = list(map(_diff, changes))
    names = ", ".join(map(_name, changes))
    files = [{"path": change["path"], "kind": change["kind"]} for change in changes]
    locations = [{"path": diff["path"]} for diff in diffs]
    return _call("edit", f"Edit {names}", {"changes": files}) | {"content": diffs, "locations": locations}


def _name(change: Json) -> str:
    paths = filter(None, (change["path"], change["kind"].get("move_path")))
    return " → ".join(map(os.path.basename, paths))


def _diff(change: Json) -> Json:
    kind = change["kind"]
    diff = {"type": "diff", "path": kind.get("move_path") or change["path"]}
    if kind["type"] == "add":
        return diff | {"newText": change["diff"]}
    if kind["type"] == "delete":
        return diff | {"oldText": change["diff"], "newText": ""}
    hunks = change["diff"].removesuffix(MOVED + (kind.get("move_path") or ""))
    return diff | {"oldText": _side(hunks, "-"), "newText": _side(hunks, "+")}


def _side(hunks: str, sign: str) -> str:
    """The lines of one side of a unified diff."""
    lines: list[str] = []
    taken = False
    for line in hunks.split("\n"):
        if line.startswith("\\") and taken:  # "No newline at end of file"
            lines[-1] = lines[-1].removesuffix("\n")
        if taken := line.startswith((" ", sign)):
            lines.append(line[1:] + "\n")
    return "".join(lines)


def _result_blocks(item: Json) -> list[Json]:
    texts = []
    match item["type"]:
        case "commandExecution":
            texts = [item["aggregatedOutput"]]
        case "mcpToolCall" if result := item["result"]:
            if result["content"]:
                return list(map(_mcp_block, result["content"]))
            texts = [result.get("structuredContent") and to_text(result["structuredContent"])]
        case "mcpToolCall" if item["error"]:
            texts = [item["error"]["message"]]
        case "dynamicToolCall":
            texts = [part.get("text") for part in item["contentItems"] or ()]
        case "collabAgentToolCall":
            texts = [state["message"] for state in item["agentsStates"].values()]
    return [text_block(text) for text in texts if text]


def _mcp_block(part: object) -> Json:
    """Made afresh, as a server's own block may have members that this protocol lacks."""
    match part:
        case {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
            return text_block(text)
        case {"type": "image" | "audio" as kind, "data": str(data), "mimeType": str(mime)}:
            return {"type": kind, "data": data, "mimeType": mime}
    return text_block(to_text(part))
