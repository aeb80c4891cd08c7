"""Responses API items, the form in which every thread keeps its model's context."""

from typing import NamedTuple

from appserver.support.jsons import Json, dumps, loads
from appserver.support.text import tokens

IMAGE_TOKENS = 1800  # A typical cost. The length of an image's base64 says nothing about it.

# Each kind of call, and the kind of item that answers it.
OUTPUT_OF = {
    "function_call": "function_call_output",
    "local_shell_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "tool_search_call": "tool_search_output",
}
COMPACTIONS = ("compaction", "context_compaction")


class ContextItem(NamedTuple):
    """An item, encoded once so that a request is a join of bytes."""

    type: str
    data: bytes
    tokens: int

    @classmethod
    def of(cls, item: Json) -> "ContextItem":
        data = dumps(item)
        parts = item.get("content") or item.get("output")
        urls = [part.get("image_url") for part in parts if isinstance(part, dict)] if isinstance(parts, list) else []
        images = [len(url) for url in urls if isinstance(url, str)]
        # orjson leaves spare room in what it returns, which adds up over a long context.
        return cls(item["type"], bytes(memoryview(data)), tokens(len(data) - sum(images)) + IMAGE_TOKENS * len(images))

    def decode(self) -> Json:
        item: Json = loads(self.data)
        return item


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
