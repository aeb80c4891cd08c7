"""Items between the wire's shape and the shape that `item_completed` stores."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import cast, get_args
from urllib.parse import unquote

from appserver.protocol.items import MOVED, ThreadItem, agent_status
from appserver.protocol.turns import verdict_text
from appserver.rollout.format.shapes import conforming
from appserver.support.jsons import Json, to_text, without_nulls
from appserver.support.text import camel, camel_keys, cut_middle, snake, snake_keys

OUTPUT_LIMIT = 64 << 10
CUT = "\n... command output truncated for persistence ...\n"

# The members that differ only in case. `_STORE` and `_LOAD` convert the others.
PLAIN: dict[str, tuple[str, ...]] = {
    "userMessage": ("clientId",),
    "agentMessage": ("phase",),
    "reasoning": (),
    "plan": ("text",),
    "hookPrompt": ("fragments",),
    "functionCallOutput": ("name", "namespace", "output"),
    "commandExecution": ("processId", "status", "exitCode", "aggregatedOutput"),
    "fileChange": ("status",),
    "mcpToolCall": ("server", "tool", "arguments", "status", "error"),
    "dynamicToolCall": ("namespace", "tool", "arguments", "status", "contentItems", "success"),
    "collabAgentToolCall": ("status", "senderThreadId", "receiverThreadIds", "prompt", "model", "reasoningEffort"),
    "subAgentActivity": ("kind", "agentPath", "agentThreadId"),
    "webSearch": ("query",),
    "imageView": (),
    "imageGeneration": ("status", "revisedPrompt", "savedPath"),
    "enteredReviewMode": (),
    "exitedReviewMode": (),
    "contextCompaction": (),
}
_SHAPES = {kind: shape for shape in get_args(ThreadItem) for kind in get_args(shape.__annotations__["type"])}


def wire_type(stored_type: str) -> str:
    return stored_type[:1].lower() + stored_type[1:]


def store_item(item: ThreadItem) -> Json:
    wire = cast(Json, item)
    kind = wire["type"]
    stored = {"type": kind[0].upper() + kind[1:], "id": wire["id"], **{snake(key): wire[key] for key in PLAIN[kind]}}
    if (ms := wire.get("durationMs")) is not None:
        stored["duration"] = {"secs": ms // 1000, "nanos": ms % 1000 * 1_000_000}
    if kind in _STORE:
        stored |= _STORE[kind](wire)
    return {key: value for key, value in stored.items() if value is not None or key == "arguments"}


def load_item(stored: Json) -> ThreadItem:
    kind = wire_type(stored["type"])
    wire = {"type": kind, "id": stored["id"], **{key: stored.get(snake(key)) for key in PLAIN[kind]}}
    if "status" in wire:
        wire["status"] = camel(wire["status"])
    if kind in ("commandExecution", "mcpToolCall", "dynamicToolCall"):
        duration = stored.get("duration")
        wire["durationMs"] = duration and duration["secs"] * 1000 + duration["nanos"] // 1_000_000
    if kind in _LOAD:
        wire |= _LOAD[kind](stored)
    return conforming(_SHAPES[kind], cast(ThreadItem, wire))


def _store_input(part: Json) -> Json:
    if part["type"] == "text":
        return part | {"text_elements": [snake_keys(element) for element in part.get("text_elements", ())]}
    return {"image_url" if key == "url" else key: value for key, value in part.items()} | {"type": snake(part["type"])}


def _load_input(part: Json) -> Json:
    if part["type"] == "text":
        elements = [camel_keys(element) for element in part.get("text_elements") or ()]
        return {"type": "text", "text": part["text"], "text_elements": elements}
    renamed = {"url" if key.endswith("_url") else key: value for key, value in part.items()}
    return renamed | {"type": camel(part["type"])}


def _store_command(item: Json) -> Json:
    output = item["aggregatedOutput"]
    actions = [action | {"type": snake(action["type"]), "cmd": action["command"]} for action in item["commandActions"]]
    return {
        "command": shlex.split(item["command"]),
        "cwd": Path(item["cwd"]).as_uri(),
        "parsed_cmd": [{key: value for key, value in action.items() if key != "command"} for action in actions],
        "source": snake(item["source"]),
        "aggregated_output": output and cut_middle(output, OUTPUT_LIMIT, CUT),
    }


def _load_command(stored: Json) -> Json:
    cwd = _path(stored["cwd"])
    actions = []
    for parsed in stored["parsed_cmd"]:
        action = {"command" if key == "cmd" else key: value for key, value in parsed.items()}
        if parsed["type"] == "read":
            action["path"] = os.path.join(cwd, parsed["path"])
        actions.append(action | {"type": camel(parsed["type"])})
    source = camel(stored.get("source", "agent"))
    return {"command": shlex.join(stored["command"]), "cwd": cwd, "commandActions": actions, "source": source}


def _store_change(change: Json) -> Json:
    kind: Json = change["kind"]
    if kind["type"] != "update":
        return kind | {"content": change["diff"]}
    return kind | {"unified_diff": change["diff"].removesuffix(MOVED + (kind["move_path"] or ""))}


def _load_change(path: str, stored: Json) -> Json:
    if stored["type"] != "update":
        return {"path": path, "kind": {"type": stored["type"]}, "diff": stored["content"]}
    moved = stored.get("move_path")
    diff = stored["unified_diff"] + (MOVED + moved if moved else "")
    return {"path": path, "kind": {"type": "update", "move_path": moved}, "diff": diff}


def _store_mcp(item: Json) -> Json:
    result = item["result"] and without_nulls(item["result"])
    if len(text := to_text(result)) > OUTPUT_LIMIT:
        result = {"content": [{"type": "text", "text": cut_middle(text, OUTPUT_LIMIT)}]}
    return {"result": result, "readOnlyHint": item["readOnlyHint"]}


def _load_mcp(stored: Json) -> Json:
    result = stored.get("result")
    shown = result and {key: result.get(key) for key in ("content", "structuredContent", "_meta")}
    return {"result": shown, "readOnlyHint": stored.get("readOnlyHint")}


def _load_agent_state(status: str | Json) -> Json:
    name, text = next(iter(status.items())) if isinstance(status, dict) else (status, None)
    return {"status": camel(name), "message": text}


def _retyped(action: Json | None, spell: Callable[[str], str]) -> Json | None:
    return action and action | {"type": spell(action["type"])}


def _path(url: str) -> str:
    return unquote(url.removeprefix("file://")) if url.startswith("file://") else url


_STORE: dict[str, Callable[[Json], Json]] = {
    "userMessage": lambda item: {"content": list(map(_store_input, item["content"]))},
    "agentMessage": lambda item: {"content": [{"type": "Text", "text": item["text"]}]},
    "reasoning": lambda item: {"summary_text": item["summary"], "raw_content": item["content"]},
    "commandExecution": _store_command,
    "fileChange": lambda item: {"changes": {change["path"]: _store_change(change) for change in item["changes"]}},
    "mcpToolCall": _store_mcp,
    "collabAgentToolCall": lambda item: {
        "tool": snake(item["tool"]),
        "receiver_agents": [{"thread_id": thread_id} for thread_id in item["receiverThreadIds"]],
        "agents_states": {thread_id: agent_status(state) for thread_id, state in item["agentsStates"].items()},
    },
    "webSearch": lambda item: {"action": _retyped(item["action"], snake) or {"type": "other"}},
    "imageView": lambda item: {"path": Path(item["path"]).as_uri()},
    "enteredReviewMode": lambda item: {
        "target": {"type": "custom", "instructions": item["review"]},
        "user_facing_hint": item["review"],
    },
    "exitedReviewMode": lambda item: {
        "review_output": {
            "findings": [],
            "overall_explanation": item["review"],
            "overall_correctness": "",
            "overall_confidence_score": 0.0,
        }
    },
}

_LOAD: dict[str, Callable[[Json], Json]] = {
    "userMessage": lambda stored: {"content": list(map(_load_input, stored["content"]))},
    "agentMessage": lambda stored: {"text": "".join(part["text"] for part in stored["content"])},
    "reasoning": lambda stored: {
        "summary": stored["summary_text"],
        "content": stored.get("raw_content") or [],
    },
    "commandExecution": _load_command,
    "fileChange": lambda stored: {"changes": [_load_change(*entry) for entry in sorted(stored["changes"].items())]},
    "mcpToolCall": _load_mcp,
    "collabAgentToolCall": lambda stored: {
        "tool": camel(stored["tool"]),
        "agentsStates": {key: _load_agent_state(status) for key, status in stored["agents_states"].items()},
    },
    "webSearch": lambda stored: {"action": _retyped(stored.get("action"), camel)},
    "imageView": lambda stored: {"path": _path(stored["path"])},
    "enteredReviewMode": lambda stored: {"review": stored.get("user_facing_hint") or ""},
    "exitedReviewMode": lambda stored: {"review": verdict_text(v) if (v := stored.get("review_output")) else ""},
}
