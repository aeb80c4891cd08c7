"""Ollama's own API. Unlike its `/v1`, it keeps the model's sampling settings and takes the size of the window."""

from collections.abc import Iterator

from appserver.providers import failures
from appserver.providers.chat_messages import results_and_user
from appserver.providers.conversation import Conversation, Image, PastReasoning, Round
from appserver.providers.events import Usage
from appserver.providers.fields import as_count, as_object, as_objects, as_text
from appserver.providers.sse import JsonLines
from appserver.providers.translator import PartialCall, Translator
from appserver.support.jsons import Json, to_text, without_nulls

_SEAL = "ollama"  # The `encrypted_content` of reasoning that came from here.
_LEVELS = {"minimal": "low", "low": "low", "medium": "medium"}


class Ollama(Translator):
    """`POST /api/chat`, which answers with one JSON object a line."""

    path = "/api/chat"
    at_root = True
    splitter = JsonLines
    reasoning_kind = "reasoning"
    _usage: Usage | None = None

    def headers(self) -> dict[str, str]:
        return {"accept": "application/x-ndjson"}

    def encode(self) -> bytes:
        request, terms = self.request, self.terms
        conversation = Conversation(request, self.tools)
        system = [{"role": "system", "content": "\n\n".join(conversation.system)}] if conversation.system else []
        options = {"num_ctx": terms.window, "num_predict": terms.max_output, "temperature": terms.temperature}
        body = {
            "model": request.model,
            "messages": system + [message for round in conversation.rounds for message in _messages(round)],
            "tools": [{"type": "function", "function": function} for function in self.tools.functions] or None,
            "format": request.output_schema,
            "think": self._think(),
            "options": without_nulls(options),
            "stream": True,
            # Have it refuse a prompt that is too long, and stop at the end of the window, instead of dropping history.
            "truncate": False,
            "shift": False,
        }
        return self.encoded(body)

    def _think(self) -> bool | str | None:
        """Only gpt-oss takes a level."""
        if not self.effort:
            return None
        if self.effort != "none" and "gpt-oss" in self.request.model:
            return _LEVELS.get(self.effort, "high")
        return self.effort != "none"

    def decode(self, event: Json) -> None:
        if error := event.get("error"):
            raise failures.stream_failure(error)
        message = as_object(event.get("message"))
        if thought := as_text(message.get("thinking")):
            self.think(thought)
            self.sealed = _SEAL
        if text := as_text(message.get("content")):
            self.say(text)
        for call in as_objects(message.get("tool_calls")):
            function = as_object(call.get("function"))
            arguments = function.get("arguments") or {}
            whole = arguments if isinstance(arguments, str) else to_text(arguments)
            self.calls.append(PartialCall(as_text(call.get("id")), as_text(function.get("name")), [whole]))
        if event.get("done") is True:
            taken, given = as_count(event.get("prompt_eval_count")), as_count(event.get("eval_count"))
            self._usage = Usage(input=taken, output=given, total=taken + given) if taken or given else None
            self.stop_reason = as_text(event.get("done_reason")) or "stop"
            self.end()

    def end(self) -> None:
        if self.stop_reason not in ("stop", "length"):
            raise failures.disconnected(f"the answer did not finish ({self.stop_reason or 'the stream closed'})")
        self.close_item()
        if self.stop_reason == "length":
            raise failures.CutOff
        self.release_calls()
        self.complete()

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
