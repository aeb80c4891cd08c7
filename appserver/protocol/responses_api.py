"""Responses API items, the form in which every thread keeps its model's context."""

import re
from typing import Any, NamedTuple

from appserver.protocol.errors import RpcError
from appserver.support.jsons import Json, loads, packed
from appserver.support.text import tokens

IMAGE_TOKENS = 1800  # A typical cost. The length of an image's base64 says nothing about it.

# Each kind of call, and the kind of item that answers it.
OUTPUT_OF = {
    "function_call": "function_call_output",
    "local_shell_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "tool_search_call": "tool_search_output",
}
UNTRUSTED = "agent"  # The namespace of untrusted context.
UNANSWERED = "aborted"  # The output that a model is shown for a call that has none.
COMPACTIONS = ("compaction", "context_compaction")

# Each type that we know, and the members that it cannot do without.
REQUIRED: dict[str, dict[str, type | tuple[type, ...]]] = {
    "message": {"role": str, "content": list},
    "reasoning": {"summary": list},
    "function_call": {"call_id": str, "name": str, "arguments": str},
    "function_call_output": {"output": (str, list)},
    "custom_tool_call": {"call_id": str, "name": str, "input": str},
    "custom_tool_call_output": {"call_id": str, "output": (str, list)},
    "local_shell_call": {"call_id": str},
    "tool_search_call": {"call_id": str},
    "tool_search_output": {"tools": list},
    "web_search_call": {},
    "image_generation_call": {"result": str},
    "compaction": {"encrypted_content": str},
    "context_compaction": {},
}
# Each type of part in a message or an output, and the members of which it needs one.
PARTS = {
    "input_text": ("text",),
    "output_text": ("text",),
    "input_image": ("image_url", "file_id"),
    "input_audio": ("audio_url",),
    "encrypted_content": ("encrypted_content",),
}


class ContextItem(NamedTuple):
    """An item, encoded once so that a request is a join of bytes."""

    type: str
    data: bytes
    tokens: int

    @classmethod
    def of(cls, item: Json) -> "ContextItem":
        data = packed(item)
        return cls(item["type"], data, estimate(item, len(data)))

    def decode(self) -> Json:
        item: Json = loads(self.data)
        return item


def fault_in(item: object) -> str | None:
    """Why a model would refuse this item. An unknown type is no fault: it is passed over."""
    if not isinstance(item, dict) or not isinstance(item.get("type"), str):
        return "missing field `type`"
    for name, kind in REQUIRED.get(item["type"], {}).items():
        if name not in item:
            return f"missing field `{name}`"
        if not isinstance(value := item[name], kind) or (isinstance(value, list) and not all(map(_is_part, value))):
            return f"invalid value in `{name}`"
    return None if isinstance(item.get("call_id"), str | None) else "invalid value in `call_id`"


def checked_items(field: str, items: list[Any]) -> list[Json]:
    """A client's items, without those of unknown type."""
    if not items:
        raise RpcError(f"{field} must not be empty")
    for position, item in enumerate(items):
        if fault := fault_in_given(item):
            raise RpcError(f"{field}[{position}] is not a valid response item: {fault}")
    return [item for item in items if item["type"] in REQUIRED]


def fault_in_given(item: Any) -> str | None:
    """Stricter, for what a client gives: one part that a provider refuses would fail every later turn."""
    if fault := fault_in(item):
        return fault
    name = "content" if item["type"] == "message" else "output"
    parts = item[name] if name in REQUIRED.get(item["type"], ()) else ""
    for part in () if isinstance(parts, str) else parts:
        if not (members := PARTS.get(str(part.get("type")))):
            return f"a part of `{name}` must have one of the types {', '.join(PARTS)}"
        if not any(isinstance(part.get(member), str) for member in members):
            return f"missing field `{members[0]}` in `{name}`"
    return None


def _is_part(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text", ""), str)


def estimate(item: Json, size: int) -> int:
    """The tokens in an item whose JSON has this many bytes."""
    parts = item.get("content") or item.get("output")
    urls = [part.get("image_url") for part in parts if isinstance(part, dict)] if isinstance(parts, list) else []
    images = [len(url) for url in urls if isinstance(url, str)]
    return tokens(size - sum(images)) + IMAGE_TOKENS * len(images)


def untrusted(name: str, text: str) -> Json:
    """Text that is not to be taken for the user's words. It is the output of a call that was never made."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "context"
    return {"type": "function_call_output", "name": name, "namespace": UNTRUSTED, "output": text}


def message(role: str, *texts: str) -> Json:
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text} for text in texts]}


def text_of(parts: str | list[Json] | None) -> str:
    """The text of a message's content or of a call's output."""
    return parts if isinstance(parts, str) else "".join(part.get("text") or "" for part in parts or ())


def output_for(call: Json, output: str | list[Json]) -> Json:
    answer = {"type": OUTPUT_OF[call["type"]], "call_id": call["call_id"]}
    if call["type"] == "tool_search_call":
        return answer | {"status": "completed", "execution": "client", "tools": []}
    return answer | {"output": output}
