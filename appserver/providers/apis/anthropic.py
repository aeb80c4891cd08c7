"""Anthropic's Messages API."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

from appserver.providers import failures
from appserver.providers.apis.adapter import Terms
from appserver.providers.apis.strict_dialogue import Content, Image, PastCall, PastReasoning, Round
from appserver.providers.apis.translator import PartialCall, Translator
from appserver.providers.events import ModelError, Request, Usage
from appserver.providers.lenient_json import as_count, as_object, as_text
from appserver.providers.models.token_estimate import estimate
from appserver.support.jsons import Json, loads, to_text, without_nulls

_VERSION = "2026-10-21"
_MAX_TOKENS = 32_000  # The API requires a limit, and every current model allows this one.
_MAX_TOKENS_TO_THINK = 64_000  # Thinking counts toward the limit, and at the highest efforts it runs long.
_SEAL = "anthropic:"  # In `encrypted_content`, before a thinking block as it came.
_CACHE = {"cache_control": {"type": "ephemeral"}}
_DATA_URL = re.compile(r"data:(image/(?:jpeg|png|gif|webp));base64,")

# Models up to 4.5 take a budget of tokens for thinking, where later ones take an effort.
_BUDGETED = r"claude-(3|[a-z]+-4(-[015])?(\D\d{8}|$))"
_BUDGETS = {"low": 2_000, "medium": 8_000, "high": 16_000, "xhigh": 24_000, "max": 24_000}
_MIN_BUDGET = 1024

_PLAIN = ("type", "enum", "const", "$ref", "title", "description", "required", "additionalProperties")
_ALLOWED = {
    "minItems": (0, 1),
    "format": ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
}


class Anthropic(Translator):
    """`POST /messages`."""

    plain_properties = plain_call_ids = True
    path = "/messages"
    counts_early = True
    models_query: ClassVar = {"limit": "1000"}
    reasoning_kind = "summary"

    def __init__(self, request: Request, terms: Terms) -> None:
        super().__init__(request, terms)
        self._block: Json = {}  # The one that is streaming.
        self._index: int | None = None  # Its place in the message.
        self._calls_at: dict[int | None, PartialCall] = {}
        self._thinking: list[str] = []
        self._explanation = ""
        self._usage: Json = {}

    @staticmethod
    def authorize(key: str | None) -> dict[str, str]:
        return {"anthropic-version": _VERSION, "x-api-key": key or ""}

    def encode(self) -> bytes:
        request = self.request
        system = _blocks([*self.conversation.system])
        older, newest = self.conversation.messages(_messages)
        # Three of the four marks: after the tools and system, where the last request ended, and where this one does.
        user_turns = [message["content"] for message in newest if message["role"] == "user"]
        for blocks in system, *user_turns[-2:]:
            if blocks:
                blocks[-1] |= _CACHE
        limit = self.terms.max_output or self._own_limit()
        thinking, effort = self._thinking_and_effort(limit)
        schema = for_anthropic(request.output_schema)
        output = {"effort": effort, "format": None if schema is None else {"type": "json_schema", "schema": schema}}
        tools = [
            {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
            for tool in self.tools.functions
        ]
        body = {
            "model": request.model,
            "max_tokens": limit,
            "stream": True,
            "system": system or None,
            "messages": [*older, *newest],
            "tools": tools or None,
            "thinking": thinking,
            "temperature": self.terms.temperature,
            "output_config": without_nulls(output) or None,
        }
        return self.encoded(body)

    def _own_limit(self) -> int:
        """Some servers refuse a limit that the window has no room for, however short the answer would be."""
        terms = self.terms
        limit = terms.listed_max_output or (_MAX_TOKENS_TO_THINK if self.effort in ("xhigh", "max") else _MAX_TOKENS)
        room = terms.window - estimate(self.request, self.request.context) * 5 // 4
        return min(limit, max(room, terms.window // 8, 1))

    def _thinking_and_effort(self, limit: int) -> tuple[Json | None, str | None]:
        effort = "low" if self.effort == "minimal" else self.effort
        if not effort or effort == "none":
            return None, None
        if re.search(_BUDGETED, self.request.model):
            budget = min(_BUDGETS.get(effort, _BUDGETS["medium"]), limit * 3 // 4)
            thinking = {"type": "enabled", "budget_tokens": budget} if budget >= _MIN_BUDGET else None
            return thinking, None
        return {"type": "adaptive", "display": "omitted" if self.request.summary == "none" else "summarized"}, effort

    def decode(self, event: Json) -> None:
        # Compatible servers leave the index out, or end a block only after the next has begun.
        index = event["index"] if type(event.get("index")) is int else self._index
        match event.get("type"):
            case "content_block_delta":
                self._add(as_object(event.get("delta")), index)
            case "content_block_start":
                self._start(as_object(event.get("content_block")), index)
            case "content_block_stop" if index == self._index:
                self._stop()
            case "message_start":
                self._usage = as_object(as_object(event.get("message")).get("usage"))
            case "message_delta":
                self._usage |= without_nulls(as_object(event.get("usage")))
                delta = as_object(event.get("delta"))
                self.stop_reason = as_text(delta.get("stop_reason")) or self.stop_reason
                self._explanation += as_text(as_object(delta.get("stop_details")).get("explanation"))
            case "message_stop":
                self.stop_reason = self.stop_reason or "end_turn"
                self.end()
            case "error" | None if "error" in event:
                raise failures.stream_failure(event["error"])
            case str(kind) if kind.endswith("error"):  # Some servers send the error without its wrapper.
                raise failures.stream_failure(event)

    def end(self) -> None:
        if not self.stop_reason:
            raise failures.disconnected("the stream closed before a stop reason")
        self._stop()
        self.close_item()
        match self.stop_reason:
            case "max_tokens":
                raise failures.CutOff
            case "model_context_window_exceeded":
                raise failures.window_filled()
            case "refusal":
                raise ModelError(f"The model refused to answer. {self._explanation}".rstrip())
            case "schema_enforcement_failed":
                raise ModelError("The model could not make its answer fit `outputSchema`.")
        self.release_calls()
        self.complete(end_turn=self.stop_reason != "pause_turn")

    def usage(self) -> Usage | None:
        return _usage(self._usage)

    def _start(self, block: Json, index: int | None) -> None:
        self._stop()
        self._block, self._index = block, index
        if block.get("type") == "tool_use":
            self.close_item()
            opening = to_text(block.get("input") or {})
            self._calls_at[index] = PartialCall(as_text(block.get("id")), as_text(block.get("name")), opening=opening)
            self.calls.append(self._calls_at[index])
            return
        self.release_calls()  # Blocks must go back in the order in which they came.
        if block.get("type") in ("thinking", "redacted_thinking"):
            self.think("")
        self._add({"text": block.get("text"), "thinking": block.get("thinking")}, index)

    def _add(self, delta: Json, index: int | None) -> None:
        if text := as_text(delta.get("text")):
            self.say(text)
        elif thought := as_text(delta.get("thinking")):
            self._thinking.append(thought)
            self.think(thought)
        elif signature := as_text(delta.get("signature")):
            self._block["signature"] = signature
        elif call := self._calls_at.get(index) or self._calls_at.get(self._index):
            call.fragments.append(as_text(delta.get("partial_json")))

    def _stop(self) -> None:
        """A message stays open, since one answer may come as several text blocks."""
        block, self._block = self._block, {}
        match block.get("type"):
            case "thinking":
                if signature := as_text(block.get("signature")):
                    signed = {"type": "thinking", "thinking": "".join(self._thinking), "signature": signature}
                    self.sealed = _SEAL + to_text(signed)
                self.close_item()
            case "redacted_thinking":
                self.sealed = _SEAL + to_text(block)
                self.close_item()
        self._thinking.clear()


def _messages(round: Round) -> Iterator[Json]:
    if round.assistant:
        yield {"role": "assistant", "content": [block for part in round.assistant if (block := _said(part))]}
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": _blocks(call.result)} for call in round.calls]
    yield {"role": "user", "content": results + _blocks(round.user)}


def _said(part: str | PastReasoning | PastCall) -> Json | None:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, PastCall):
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
    if not part.sealed.startswith(_SEAL):
        return None
    try:
        return as_object(loads(part.sealed.removeprefix(_SEAL).encode()))
    except ValueError:
        return None  # A client can inject any item.


def _blocks(content: Content) -> list[Json]:
    return [{"type": "text", "text": part} if isinstance(part, str) else _image(part) for part in content]


def _image(image: Image) -> Json:
    if inline := _DATA_URL.match(image.url):
        source = {"type": "base64", "media_type": inline[1], "data": image.url[inline.end() :]}
        return {"type": "image", "source": source}
    if image.url.startswith(("http://", "https://")):
        return {"type": "image", "source": {"type": "url", "url": image.url}}
    return {"type": "text", "text": "[An image in a format that this model cannot be given]"}


def _usage(usage: Json) -> Usage | None:
    if not usage:
        return None
    cached = as_count(usage.get("cache_read_input_tokens"))
    cache_write = as_count(usage.get("cache_creation_input_tokens"))
    input_tokens = as_count(usage.get("input_tokens")) + cached + cache_write
    output_tokens = as_count(usage.get("output_tokens"))
    return Usage(
        input=input_tokens,
        cached=cached,
        cache_write=cache_write,
        output=output_tokens,
        reasoning=as_count(as_object(usage.get("output_tokens_details")).get("thinking_tokens")),
        total=input_tokens + output_tokens,
    )


def for_anthropic(schema: Any) -> Any:
    """A keyword that would be refused, such as `maxLength`, moves into the description, for the model to follow."""
    if not isinstance(schema, dict):
        return schema
    kept: Json = {}
    moved: Json = {}
    for keyword, value in schema.items():
        match keyword, value:
            case "properties" | "$defs" | "definitions", dict():
                kept[keyword] = {name: for_anthropic(member) for name, member in value.items()}
            case "anyOf" | "oneOf" | "allOf", list():
                kept[keyword.replace("oneOf", "anyOf")] = list(map(for_anthropic, value))
            case "items", _:
                kept[keyword] = for_anthropic(value)
            case _ if keyword in _PLAIN or value in _ALLOWED.get(keyword, ()):
                kept[keyword] = value
            case _:
                moved[keyword] = value
    if moved:
        kept["description"] = f"{as_text(kept.get('description'))}\n\nIt must also meet {to_text(moved)}".lstrip()
    return kept
