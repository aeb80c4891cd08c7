"""OpenAI's Responses API, whose items are our own: the context goes out as it is, and the answer is only checked."""

from collections.abc import Iterable, Iterator
from typing import Any

from appserver.protocol.responses_api import UNTRUSTED, ContextItem, message
from appserver.providers import failures
from appserver.providers.apis.adapter import OWN_REASONING, Adapter, fresh_id
from appserver.providers.events import Delta, ItemAdded, ItemDone, ModelError, Request, SummaryPartAdded, Usage
from appserver.providers.lenient_json import as_count, as_object, as_objects, as_text, openai_usage
from appserver.providers.models.catalog import OPENAI_MODELS
from appserver.support.jsons import Json, dumps, to_text, without_nulls

_REPEAT_DISCOUNT = 16


class Responses(Adapter):
    """`POST /responses`."""

    path = "/responses"
    _any_done = False
    _usage: Usage | None = None
    _streamed = 0  # The characters in deltas that no whole item has repeated yet.

    def headers(self) -> dict[str, str]:
        metadata = self.request.metadata
        return super().headers() | {
            "originator": self.request.originator,
            "session-id": metadata.get("session_id", ""),
            "thread-id": metadata.get("thread_id", ""),
            "x-client-request-id": metadata.get("thread_id", ""),
        }

    def encode(self) -> bytes:
        request = self.request
        known = OPENAI_MODELS.get(self.request.model)
        summary = request.summary or ("none" if known else "auto")
        reasoning = {
            "effort": self.effort or (known.default_effort if known and self.terms.quirks.effort else None),
            "summary": summary if summary != "none" and self.terms.quirks.summaries else None,
        }
        text: Json = {"verbosity": self.terms.verbosity or "low"} if known else {}
        if request.output_schema is not None:
            text["format"] = {"type": "json_schema", "strict": True, "name": "output", "schema": request.output_schema}
        fields = {
            "model": request.model,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "tools": request.tools,
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "reasoning": without_nulls(reasoning) or None,
            "text": text or None,
            "max_output_tokens": self.terms.max_output,
            "temperature": self.terms.temperature,
            "service_tier": self.service_tier,
            "prompt_cache_key": request.metadata.get("session_id") or request.metadata.get("thread_id"),
            "client_metadata": request.metadata,
        }
        context = request.context if self.terms.provider_id == "openai" else _with_calls(request.context)
        return _with_input(self.encoded(fields), request.instructions, context)

    def weight(self, event: Json, size: int) -> int:
        """An answer comes up to five times over: in deltas, and whole as each part, item and response ends."""
        kind = as_text(event.get("type"))
        if delta := as_text(event.get("delta")):
            self._streamed += len(delta)
            return max(len(delta) + 8, size - 1024)
        if kind == "response.output_item.done":
            repeated = min(size, self._streamed)
            self._streamed -= repeated
            return size - repeated
        if kind.endswith(".done") or (kind == "response.completed" and self._any_done):
            return size // _REPEAT_DISCOUNT + 1
        return size

    def usage(self) -> Usage | None:
        return self._usage

    def decode(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                if text := as_text(event.get("delta")):
                    self.events.append(Delta("text", text))
            case "response.reasoning_summary_text.delta":
                if text := as_text(event.get("delta")):
                    self.events.append(Delta("summary", text, as_count(event.get("summary_index"))))
            case "response.reasoning_text.delta":
                if text := as_text(event.get("delta")):
                    self.events.append(Delta("reasoning", text, as_count(event.get("content_index"))))
            case "response.reasoning_summary_part.added":
                self.events.append(SummaryPartAdded(as_count(event.get("summary_index"))))
            case "response.output_item.added":
                item = as_object(event.get("item"))
                if item.get("type") in ("message", "reasoning") and (added := _mended(item)):
                    self.events.append(ItemAdded(added))
            case "response.output_item.done":
                self._done(as_object(event.get("item")))
            case "response.completed" | "response.incomplete":
                self._finish(as_object(event.get("response")), whole=event["type"] == "response.completed")
            case "response.failed":
                response = as_object(event.get("response"))
                self._usage = _usage_in(response)
                raise failures.stream_failure(response.get("error") or "the response failed")
            case "error":
                raise failures.stream_failure(event.get("error") or event)
            case None if event.get("error"):
                raise failures.stream_failure(event["error"])

    def end(self) -> None:
        raise failures.disconnected("the stream closed before response.completed")

    def _done(self, item: Json) -> None:
        self._any_done = True
        if mended := _mended(item):
            self.events.append(ItemDone(mended))

    def _finish(self, response: Json, whole: bool) -> None:
        if not self._any_done:  # Some servers give their items only here.
            for item in as_objects(response.get("output")):
                self._done(item)
        self._usage = _usage_in(response)
        self.served_tier = as_text(response.get("service_tier")) or self.served_tier
        if whole and response.get("status") != "incomplete":
            self.complete(end_turn=response.get("end_turn") is not False)
            return
        match as_object(response.get("incomplete_details")).get("reason"):
            case "interrupted":
                self.complete(end_turn=False)
            case "max_output_tokens":
                raise failures.CutOff
            case "content_filter":
                raise failures.filtered()
            case reason:
                raise failures.disconnected(f"the response is incomplete ({reason or 'no reason given'})")


def compaction_request(request: Request) -> bytes:
    return _with_input(dumps({"model": request.model}), request.instructions, _with_calls(request.context))


def compaction_output(answer: Any) -> tuple[list[Json], Usage]:
    output = [mended for item in as_objects(as_object(answer).get("output")) if (mended := _mended(item))]
    if not output:
        raise ModelError("The provider's answer to /responses/compact has no `output` items.")
    return output, _usage_in(answer) or Usage()


def _usage_in(response: Json) -> Usage | None:
    return openai_usage(as_object(response.get("usage")), "input_tokens", "output_tokens")


def _with_input(fields: bytes, instructions: str, context: Iterable[ContextItem]) -> bytes:
    """The context is joined as the bytes that it is kept in, so that a long thread is not encoded for each request."""
    own = f'"{OWN_REASONING}_'.encode()
    items = [dumps(message("developer", instructions))] if instructions else []
    items += [item.data for item in context if item.type != "reasoning" or own not in item.data]
    items = items or [b""]
    items[0] = b'%s,"input":[%s' % (fields[:-1], items[0])  # So that megabytes are copied only once.
    items[-1] += b"]}"
    return b",".join(items)


def _with_calls(context: Iterable[ContextItem]) -> Iterator[ContextItem]:
    """Only OpenAI takes an output that answers no call. For the others, untrusted context is given one."""
    for position, item in enumerate(context):
        orphan = item.type == "function_call_output" and b'"call_id":' not in item.data
        if orphan and (output := item.decode()).get("namespace") == UNTRUSTED:
            call = {"call_id": f"call_context_{position}"}
            yield ContextItem.of({"type": "function_call", **call, "name": output.get("name"), "arguments": "{}"})
            item = ContextItem.of({"type": item.type, **call, "output": output["output"]})
        yield item


def _mended(item: Json) -> Json | None:
    """The item with the fields that its type must have, or None if it is of no use."""
    if not as_text(item.get("id")):
        item.pop("id", None)
    match as_text(item.get("type")):
        case "message":
            content = item.get("content")
            parts = [{"text": content}] if isinstance(content, str) else as_objects(content)
            return item | {"role": as_text(item.get("role")) or "assistant", "content": list(map(_part, parts))}
        case "reasoning":
            if item.get("content"):
                item["content"] = _texts(item["content"])
            return item | {"summary": _texts(item.get("summary"))}
        case "function_call" | "custom_tool_call" as kind:
            # A call that the output limit cut short must not run.
            if not as_text(item.get("name")) or item.get("status") == "incomplete":
                return None
            if not as_text(item.get("namespace")):
                item.pop("namespace", None)
            key, empty = ("arguments", "{}") if kind == "function_call" else ("input", "")
            given = item.get(key) or empty
            call_id = as_text(item.get("call_id")) or fresh_id("call")
            return item | {"call_id": call_id, key: given if isinstance(given, str) else to_text(given)}
        case "compaction_summary":
            return item | {"type": "compaction"}
        case "":
            return None
    return item


def _part(part: Json) -> Json:
    if part.get("type") in ("input_text", "input_image") and isinstance(part.get("text", ""), str):
        return part  # Of a prompt that /responses/compact kept.
    return {"type": "output_text", "text": as_text(part.get("text") or part.get("refusal"))}


def _texts(parts: Any) -> list[Json]:
    return [part for part in as_objects(parts) if isinstance(part.get("text"), str)]
