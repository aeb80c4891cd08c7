"""The Chat Completions API, as OpenAI defines it and as compatible servers bend it."""

import itertools

from appserver.providers import failures
from appserver.providers.apis.adapter import Terms
from appserver.providers.apis.chat_messages import REASONING_FIELDS, messages, seal
from appserver.providers.apis.translator import OpenTranslator, PartialCall
from appserver.providers.events import Request, Usage
from appserver.providers.lenient_json import as_object, as_objects, as_text, openai_usage
from appserver.support.jsons import Json, dumps, loads, to_text

_ENVELOPE = 1024  # Room for the ids and names that every chunk repeats.
_CUT_OFF = ("length", "max_tokens")
_WINDOW_FILLED = ("model_context_window_exceeded", "model_length")
_BROKEN = ("error", "network_error", "aborted", "abort", "insufficient_system_resource", "malformed_function_call")
_FILTERED = ("content_filter", "sensitive")


class Chat(OpenTranslator):
    """`POST /chat/completions`."""

    path = "/chat/completions"

    def __init__(self, request: Request, terms: Terms) -> None:
        super().__init__(request, terms)
        self._calls_at: dict[int, PartialCall] = {}  # The newest with each index.
        self._field = ""  # The one that the open reasoning came in.
        self._details: list[Json] = []
        self._usage: Json = {}

    def encode(self) -> bytes:
        request, terms, quirks = self.request, self.terms, self.terms.quirks
        conversation, functions, schema = self.prompt()
        body: Json = {
            "model": request.model,
            "messages": messages(conversation, terms.provider_id, quirks),
            "stream": True,
            "stream_options": {"include_usage": True} if quirks.stream_options else None,
            "reasoning_effort": self.effort,
            quirks.limit_field: terms.max_output,
            "temperature": terms.temperature,
            "service_tier": self.service_tier,
            "cache_control": {"type": "ephemeral"} if quirks.cache_control else None,
        }
        if functions:
            body["tools"] = [{"type": "function", "function": function} for function in functions]
        if schema is not None:
            named = {"name": "output", "strict": True, "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        return self.encoded(body)

    def weight(self, event: Json, size: int) -> int:
        try:
            return max(len(dumps(event.get("choices"))), size - _ENVELOPE)
        except TypeError:  # It is nested too deeply to be written.
            return size

    def decode(self, event: Json) -> None:
        if usage := event.get("usage"):
            self._usage = as_object(usage)
            self.served_tier = as_text(event.get("service_tier")) or self.served_tier
        if error := event.get("error"):
            raise failures.stream_failure(error)
        for choice in as_objects(event.get("choices")):
            delta = as_object(choice.get("delta"))
            for field in REASONING_FIELDS:
                if thought := as_text(delta.get(field)):
                    self._think_in(field, thought)
                    break  # Some servers fill both.
            if details := delta.get("reasoning_details"):
                self._details += as_objects(details)
            if content := delta.get("content") or delta.get("refusal"):
                self._add_content(content)
            if fragments := delta.get("tool_calls"):
                for fragment in as_objects(fragments):
                    self._add_fragment(fragment)
            if reason := choice.get("finish_reason"):
                self.stop_reason = as_text(reason).lower()

    def closed(self) -> None:
        self.stop_reason = self.stop_reason or "stop"
        self.end()

    def end(self) -> None:
        """Usage comes after the finish reason, so nothing is complete before the stream's end."""
        reason = self.stop_reason
        if not reason:
            raise failures.disconnected("the stream closed before a finish reason")
        if reason in _BROKEN:
            raise failures.disconnected(f"the provider broke the answer off ({reason})")
        if reason in _FILTERED:
            raise failures.filtered()
        cut_off = reason in _CUT_OFF or reason in _WINDOW_FILLED
        self.end_text(whole=not cut_off)
        if cut_off:
            self.close_item()
            raise failures.CutOff() if reason in _CUT_OFF else failures.window_filled()
        extras = {call.usable_id(): call.extra for call in self.calls if call.extra}
        if self.calls and (self._details or extras):
            self.think("")
            field = self._field if self.sealed else ""
            self.sealed = seal(self.terms.provider_id, field, _joined(self._details), extras)
        self.close_item()
        self.release_calls()
        self.complete()

    def usage(self) -> Usage | None:
        return openai_usage(self._usage, "prompt_tokens", "completion_tokens")

    def seal_reasoning(self, field: str) -> None:
        self._field = field
        self.sealed = seal(self.terms.provider_id, field, [], {})

    def _think_in(self, field: str, thought: str) -> None:
        self.read_thought(thought)
        if not self.sealed:
            self.seal_reasoning(field)

    def _add_content(self, content: object) -> None:
        """Mistral sends a list of chunks, some of which are thinking."""
        if isinstance(content, str):
            self.read_text(content)
        for chunk in as_objects(content):
            thinking = chunk.get("thinking")
            if thought := as_text(thinking) or "".join(as_text(part.get("text")) for part in as_objects(thinking)):
                self.read_thought(thought)
            elif text := as_text(chunk.get("text")):
                self.read_text(text)

    def _add_fragment(self, fragment: Json) -> None:
        function = as_object(fragment.get("function"))
        call_id = as_text(fragment.get("id"))
        name = as_text(function.get("name"))
        index = fragment["index"] if type(fragment.get("index")) is int else None
        call = self._find_call(index, call_id, name)
        if not call or self._begins_another(call, call_id, name):
            call = PartialCall()
            self.calls.append(call)
        if index is not None:
            self._calls_at[index] = call
        call.id = call.id or call_id
        call.extra = as_object(fragment.get("extra_content")) or call.extra
        if name != call.name:  # Some servers repeat the name, and some send it in pieces.
            call.name += name
        if arguments := function.get("arguments"):
            call.fragments.append(arguments if isinstance(arguments, str) else to_text(arguments))

    def _find_call(self, index: int | None, call_id: str, name: str) -> PartialCall | None:
        """The call that a fragment may belong to: by its index, or else its id, or else the newest."""
        if index is not None and (name or self._calls_at):
            return self._calls_at.get(index)
        candidates = [call for call in self.calls if call_id and call.id == call_id] or self.calls
        return candidates[-1] if candidates else None

    def _begins_another(self, call: PartialCall, call_id: str, name: str) -> bool:
        """Where indexes are missing or all 0, the next call shows only by what comes with its name."""
        if not (name and call.name):
            return False
        if call_id and call.id and call_id != call.id:
            return True
        if name == call.name:
            return _is_whole(call) and not (call_id and call.id)
        return _is_whole(call) or (self.tools.offers(call.name) and self.tools.offers(name))


def _is_whole(call: PartialCall) -> bool:
    try:
        loads("".join(call.fragments).encode())
    except ValueError:
        return False
    return True


def _joined(details: list[Json]) -> list[Json]:
    """The text of a block comes in pieces, and its signature with the last."""
    blocks = []
    for (kind, _), group in itertools.groupby(details, lambda detail: (detail.get("type"), detail.get("index"))):
        pieces = list(group)
        if kind in ("reasoning.text", "reasoning.summary"):
            key = kind.removeprefix("reasoning.")
            fields = {name: value for piece in pieces for name, value in piece.items() if value not in (None, "")}
            pieces = [fields | {key: "".join(as_text(piece.get(key)) for piece in pieces)}]
        blocks += pieces
    return blocks
