"""Ollama's own API. Unlike its `/v1`, it keeps the model's sampling settings and takes the size of the window.

When Ollama cannot read a model's tool call, it drops the call and answers with nothing. The model is then asked again,
with a grammar that lets it write only a well-formed call.
"""

from collections.abc import Iterator

from appserver.providers import failures
from appserver.providers.apis.adapter import Terms
from appserver.providers.apis.chat_messages import results_and_user, with_system
from appserver.providers.apis.strict_dialogue import Image, PastReasoning, Round
from appserver.providers.apis.translator import OpenTranslator
from appserver.providers.events import Request, Usage
from appserver.providers.lenient_json import as_count, as_object, as_objects, as_text
from appserver.providers.sse import JsonLines
from appserver.support.jsons import Json, without_nulls

_SEAL = "ollama"  # The `encrypted_content` of reasoning that came from here.
_LEVELS = {"minimal": "low", "low": "low", "medium": "medium", "high": "high"}
_SHORTEST_CALL = 10  # Tokens.


class Ollama(OpenTranslator):
    """`POST /api/chat`, which answers with one JSON object a line."""

    path = "/api/chat"
    at_root = True
    splitter = JsonLines

    def __init__(self, request: Request, terms: Terms) -> None:
        super().__init__(request, terms)
        self._usage: Usage | None = None
        self._may_insist = bool(self.tools.functions) and request.output_schema is None and not terms.guided
        self._insisting = self._may_insist and terms.insist_on_call

    def headers(self) -> dict[str, str]:
        return {"accept": "application/x-ndjson"}

    def encode(self) -> bytes:
        request, terms = self.request, self.terms
        conversation, functions, schema = self.prompt()
        options = {"num_ctx": terms.window, "num_predict": terms.max_output, "temperature": terms.temperature}
        if terms.guided:  # Ollama's penalty on repeats makes a model change the text that it should copy.
            options["repeat_penalty"] = 1
        body = {
            "model": request.model,
            "messages": with_system(conversation, _messages),
            "tools": [{"type": "function", "function": function} for function in functions] or None,
            "format": self._one_call() if self._insisting else schema,
            "think": self._think(),
            "options": without_nulls(options),
            "stream": True,
            # Have it refuse a prompt that is too long, and stop at the end of the window, instead of dropping history.
            "truncate": False,
            "shift": False,
        }
        return self.encoded(body)

    def _one_call(self) -> Json:
        names = [function["name"] for function in self.tools.functions]
        properties = {"name": {"enum": names}, "arguments": {"type": "object"}}
        return {"type": "object", "properties": properties, "required": list(properties)}

    def _think(self) -> bool | str | None:
        """Older servers take fewer levels, or none, and say so."""
        if not self.effort:
            return None
        top = self.terms.quirks.top_think_level
        return _LEVELS.get(self.effort, top) if top and self.effort != "none" else self.effort != "none"

    def decode(self, event: Json) -> None:
        if error := event.get("error"):
            raise failures.stream_failure(error)
        message = as_object(event.get("message"))
        if thought := as_text(message.get("thinking")):
            self.read_thought(thought)
            self.seal_reasoning("thinking")
        if text := as_text(message.get("content")):
            self.read_text(text)
        for call in as_objects(message.get("tool_calls")):
            function = as_object(call.get("function"))
            self.add_call(as_text(function.get("name")), function.get("arguments") or {}, as_text(call.get("id")))
        if event.get("done") is True:
            taken, given = as_count(event.get("prompt_eval_count")), as_count(event.get("eval_count"))
            self._usage = Usage(input=taken, output=given, total=taken + given) if taken or given else None
            self.stop_reason = as_text(event.get("done_reason")) or "stop"
            self.end()

    def end(self) -> None:
        if self.stop_reason not in ("stop", "length"):
            raise failures.disconnected(f"the answer did not finish ({self.stop_reason or 'the stream closed'})")
        self.end_text(whole=self.stop_reason == "stop")
        self.close_item()
        if self.stop_reason == "length":
            raise failures.CutOff
        self.release_calls()
        unseen = self._usage.output if self._usage and not self.begun else 0
        self.lost_call = self._may_insist and not self._insisting and unseen >= _SHORTEST_CALL
        self.complete(end_turn=not self.lost_call)

    def seal_reasoning(self, field: str) -> None:
        self.sealed = _SEAL

    def usage(self) -> Usage | None:
        return self._usage


def _messages(round: Round) -> Iterator[Json]:
    results, user = results_and_user(round)
    if round.assistant:
        thoughts = [part.text for part in round.assistant if isinstance(part, PastReasoning) and part.sealed == _SEAL]
        calls = [{"id": call.id, "function": {"name": call.name, "arguments": call.arguments}} for call, _ in results]
        text = "\n\n".join(part for part in round.assistant if isinstance(part, str))
        message = {
            "role": "assistant",
            "content": text,
            "thinking": "".join(thoughts) or None,
            "tool_calls": calls or None,
        }
        yield without_nulls(message)
    for call, text in results:
        yield {"role": "tool", "tool_name": call.name, "tool_call_id": call.id, "content": text}
    if user:
        texts, images = [], []
        for part in user:
            if not isinstance(part, Image):
                texts.append(part)
            elif part.url.startswith("data:"):
                images.append(part.url.partition(",")[2])
            else:
                texts.append(f"[An image that this model cannot fetch: {part.url}]")
        yield without_nulls({"role": "user", "content": "\n\n".join(texts), "images": images or None})
