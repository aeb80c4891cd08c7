"""Spans for a turn, its requests and its tool calls, named by OpenTelemetry's conventions for generative AI."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from appserver.protocol.items import prompt_text
from appserver.protocol.turns import WireTurn
from appserver.providers.events import ModelError, Usage
from appserver.rollout.wire_turns import shown_turn
from appserver.support import telemetry
from appserver.support.jsons import Json, to_text
from appserver.threads.turn.turn import Turn
from appserver.tools.call import ToolCall, ToolError


@dataclass
class Findings:
    """What a traced block learns, for its span. With telemetry off, nobody reads it."""

    ended: WireTurn | None = None
    usage: Usage | None = None
    output: object = None


@contextlib.contextmanager
def turn_span(turn: Turn) -> Iterator[Findings]:
    findings = Findings()
    if not (recorder := telemetry.recorder):
        yield findings
        return
    agent = turn.state.rollout.header.spawn.get("agent_role") or "appserver"
    own = {"gen_ai.agent.name": agent, "appserver.turn.id": turn.id, "appserver.turn.kind": turn.kind}
    attributes = _of_model(turn, "invoke_agent") | {"gen_ai.conversation.id": turn.state.id} | own
    span = recorder.start_turn(f"invoke_agent {agent}", attributes, turn.id, turn.options.parent_id, turn.root_id)
    with _timed(span, _of_model(turn, "invoke_agent")):
        yield findings
        if ended := findings.ended:
            span.set_attribute("appserver.turn.status", ended["status"])
            span.set_attribute("gen_ai.usage.input_tokens", sum(row["inputTokens"] for row in turn.budget.usage))
            span.set_attribute("gen_ai.usage.output_tokens", sum(row["outputTokens"] for row in turn.budget.usage))
            if ended["error"]:
                recorder.fail(span, _kind(ended["error"]["codexErrorInfo"]))
        if recorder.wants_content:
            span.set_attributes(_messages(turn))


@contextlib.contextmanager
def request_span(turn: Turn) -> Iterator[Findings]:
    findings = Findings()
    if not (recorder := telemetry.recorder):
        yield findings
        return
    labels = _of_model(turn, "chat")
    attributes = labels | {"gen_ai.conversation.id": turn.state.id}
    span = recorder.start_within(turn.id, f"chat {turn.settings.model}".strip(), attributes, remote=True)
    with _timed(span, labels):
        yield findings
        if usage := findings.usage:
            span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cached)
            for kind, count in (("input", usage.input), ("output", usage.output)):
                span.set_attribute(f"gen_ai.usage.{kind}_tokens", count)
                recorder.tokens.record(count, labels | {"gen_ai.token.type": kind})


@contextlib.contextmanager
def tool_span(turn: Turn, call: ToolCall) -> Iterator[Findings]:
    findings = Findings()
    if not (recorder := telemetry.recorder):
        yield findings
        return
    name = ".".join(filter(None, (call.namespace, call.name)))
    labels = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
    attributes = labels | {"gen_ai.tool.call.id": call.id, "gen_ai.tool.type": "function"}
    if recorder.wants_content:
        attributes["gen_ai.tool.call.arguments"] = to_text(call.arguments)
    span = recorder.start_within(turn.id, f"execute_tool {name}", attributes, remote=False)
    with _timed(span, labels):
        yield findings
        if recorder.wants_content:
            span.set_attribute("gen_ai.tool.call.result", to_text(findings.output))


@contextlib.contextmanager
def _timed(span: Any, labels: Json) -> Iterator[None]:
    recorder, began = telemetry.recorder, time.monotonic()
    assert recorder
    try:
        yield
    except Exception as error:
        kind = _kind(error.info) if isinstance(error, ModelError) else type(error).__name__
        labels = labels | {"error.type": "tool_error" if isinstance(error, ToolError) else kind}
        recorder.fail(span, labels["error.type"])
        raise
    finally:
        recorder.durations.record(time.monotonic() - began, labels)
        span.end()


def _of_model(turn: Turn, operation: str) -> Json:
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": turn.settings.provider,
        "gen_ai.request.model": turn.settings.model,
    }


def _kind(info: str | Json | None) -> str:
    return next(iter(info)) if isinstance(info, dict) else info or "other"


def _messages(turn: Turn) -> dict[str, str]:
    stored = turn.state.rollout.fold.history.find(turn.id)
    items = shown_turn(turn.state.rollout, stored, "full")["items"] if stored else []
    asked = [_message("user", prompt_text(item["content"])) for item in items if item["type"] == "userMessage"]
    answer = [_message("assistant", text) | {"finish_reason": "stop"}] if (text := turn.progress.answer_text) else []
    return {"gen_ai.input.messages": to_text(asked), "gen_ai.output.messages": to_text(answer)}


def _message(role: str, text: str) -> Json:
    return {"role": role, "parts": [{"type": "text", "content": text}]}
