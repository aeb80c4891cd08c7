"""The Chat Completions API, as OpenAI defines it and as compatible servers bend it."""

import contextlib
import itertools
from collections.abc import Iterator

from appserver.config.schema.values import ConfigValues
from appserver.providers import failures
from appserver.providers.conversation import Content, Conversation, Image, Reasoning, Round
from appserver.providers.events import Request
from appserver.providers.fields import as_object, as_objects, as_text, openai_usage
from appserver.providers.translator import PartialCall, Translator
from appserver.support.jsons import Json, dumps, loads, to_text, without_nulls

# Servers name the field for reasoning in two ways, and want it back under the name that they gave it.
_REASONING_FIELDS = {"chat:reasoning_content": "reasoning_content", "chat:reasoning": "reasoning"}
# In `encrypted_content`, before OpenRouter's `reasoning_details`: signatures that some models demand after a call.
_DETAILS = "chat:details:"


class Chat(Translator):
    path = "/chat/completions"
    reasoning_kind = "reasoning"

    def __init__(self, request: Request, values: ConfigValues) -> None:
        super().__init__(request, values)
        self._calls_at: dict[int, PartialCall] = {}  # The newest with each index.
        self._details: list[Json] = []
        self._usage: Json = {}

    def encode(self) -> bytes:
        request = self.request
        conversation = Conversation(self.request, self.tools)
        messages = [{"role": "system", "content": "\n\n".join(conversation.system)}] if conversation.system else []
        body: Json = {
            "model": request.model,
            "messages": messages + [message for round in conversation.rounds for message in _messages(round)],
            "stream": True,
            "stream_options": {"include_usage": True},
            "reasoning_effort": self.effort,
            "max_completion_tokens": self.values.model_max_output_tokens or None,
            "service_tier": self.service_tier,
        }
        if functions := self.tools.functions:
            body["tools"] = [{"type": "function", "function": function} for function in functions]
        if request.output_schema is not None:
            schema = {"name": "output", "strict": True, "schema": request.output_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return dumps(without_nulls(body))

    def decode(self, event: Json) -> None:
        if error := event.get("error"):
            raise failures.stream_failure(error)
        if usage := event.get("usage"):
            self._usage = as_object(usage)
        for choice in as_objects(event.get("choices")):
            delta = as_object(choice.get("delta"))
            for sealed, field in _REASONING_FIELDS.items():
                if thought := as_text(delta.get(field)):
                    self.think(thought)
                    self.sealed = sealed
                    break  # Some servers fill both.
            if details := delta.get("reasoning_details"):
                self._details += as_objects(details)
            if text := as_text(delta.get("content") or delta.get("refusal")):
                self.say(text)
            if fragments := delta.get("tool_calls"):
                for fragment in as_objects(fragments):
                    self._add_fragment(fragment)
            if reason := choice.get("finish_reason"):
                self.stop_reason = as_text(reason)

    def closed(self) -> None:
        self.stop_reason = self.stop_reason or "stop"
        self.end()

    def end(self) -> None:
        """Usage comes after the finish reason, so nothing is complete before the stream's end."""
        match self.stop_reason:
            case "":
                raise failures.disconnected("the stream closed before a finish reason")
            case "error":
                raise failures.disconnected("the provider ended the answer with an error")
            case "content_filter":
                raise failures.filtered()
            case "length":
                self.close_item()
                raise failures.cut_off()
        if self._details and self.calls:
            self.think("")
            self.sealed = _DETAILS + to_text(_joined(self._details))
        self.close_item()
        self.release_calls()
        self.complete(openai_usage(self._usage, "prompt_tokens", "completion_tokens"))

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


def _thoughts(round: Round) -> Json:
    fields: Json = {}
    for part in (part for part in round.assistant if isinstance(part, Reasoning)):
        if field := _REASONING_FIELDS.get(part.sealed):
            fields[field] = fields.get(field, "") + part.text
        elif part.sealed.startswith(_DETAILS):
            with contextlib.suppress(ValueError):  # A client can inject any item.
                fields["reasoning_details"] = loads(part.sealed.removeprefix(_DETAILS).encode())
    return fields


def _messages(round: Round) -> Iterator[Json]:
    calls = round.calls
    if round.assistant:
        text = "\n\n".join(part for part in round.assistant if isinstance(part, str))
        message: Json = {"role": "assistant", "content": text or None}
        if calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": to_text(call.arguments)},
                }
                for call in calls
            ]
            message |= _thoughts(round)  # A model needs its reasoning back only to carry on after its calls.
        yield message

    shown: Content = []  # A tool message holds only text, so its images follow in the user's.
    for call in calls:
        texts = [part for part in call.result if isinstance(part, str)]
        if images := [part for part in call.result if isinstance(part, Image)]:
            shown += [f"[Images from the tool call {call.id}]", *images]
            texts.append("[The images follow in the next user message.]")
        yield {"role": "tool", "tool_call_id": call.id, "content": "\n".join(texts)}
    if content := shown + round.user:
        yield {"role": "user", "content": _user_content(content)}


def _user_content(content: Content) -> str | list[Json]:
    texts = [part for part in content if isinstance(part, str)]
    if len(texts) == len(content):
        return "\n\n".join(texts)  # The form that every server takes.
    return [{"type": "text", "text": part} if isinstance(part, str) else _image(part) for part in content]


def _image(image: Image) -> Json:
    detail = {"detail": image.detail} if image.detail else {}
    return {"type": "image_url", "image_url": {"url": image.url} | detail}
