"""A conversation as the `messages` of a chat completion."""

import contextlib
import re
import zlib
from collections.abc import Callable, Iterator

from appserver.providers.apis.strict_dialogue import Content, Conversation, Image, PastCall, PastReasoning, Round
from appserver.providers.apis.tags_in_text import END_THINK, THINK
from appserver.providers.lenient_json import as_object, as_text
from appserver.providers.quirks import Quirks
from appserver.support.jsons import Json, loads, to_text

# Servers name the field for reasoning in two ways, and want it back under the name that they gave it.
REASONING_FIELDS = ("reasoning_content", "reasoning")

_SEAL = "chat:"
_OLD_DETAILS = "details:"
_MADE_ELSEWHERE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def seal(provider_id: str, field: str, details: list[Json], extras: Json) -> str:
    """The `encrypted_content` of a reasoning item: what its provider, and no other, is to be given back.

    `details` are OpenRouter's `reasoning_details`, and `extras` are Gemini's `extra_content` by call id. Both hold
    signatures that some models demand after a call.
    """
    kept = {"by": provider_id, "field": field, "details": details, "extras": extras}
    return _SEAL + to_text({key: value for key, value in kept.items() if value})


def messages(conversation: Conversation, provider_id: str, quirks: Quirks) -> list[object]:
    def write(round: Round) -> Iterator[Json]:
        if round.assistant:
            yield _assistant(round, provider_id, quirks)
        yield from _replies(round, quirks)

    return with_system(conversation, write)


def with_system(conversation: Conversation, write: Callable[[Round], Iterator[Json]]) -> list[object]:
    system = [{"role": "system", "content": "\n\n".join(conversation.system)}] if conversation.system else []
    older, newest = conversation.messages(write)
    return [*system, *older, *newest]


def results_and_user(round: Round) -> tuple[list[tuple[PastCall, str]], Content]:
    """A tool message holds only text, so its images move to the user's message that follows."""
    results = []
    shown: Content = []
    for call in round.calls:
        texts = [part for part in call.result if isinstance(part, str)]
        if images := [part for part in call.result if isinstance(part, Image)]:
            shown += [f"[Images from the tool call {call.id}]", *images]
            texts.append("[The images follow in the next user message.]")
        results.append((call, "\n".join(texts)))
    return results, shown + round.user


def _assistant(round: Round, provider_id: str, quirks: Quirks) -> Json:
    text = "\n\n".join(part for part in round.assistant if isinstance(part, str))
    thoughts, extras = _own_reasoning(round, provider_id)
    if tagged := thoughts.pop(THINK, None):  # It came in the text, and MiniMax needs it back there.
        text = f"{THINK}{tagged}{END_THINK}\n\n{text}"
    message: Json = {"role": "assistant", "content": text or None}
    if calls := [_call(call, extras.get(call.given_id), quirks) for call in round.calls]:
        if quirks.signed_calls:
            calls[0].setdefault("extra_content", _MADE_ELSEWHERE)
        message["tool_calls"] = calls
    if quirks.reasoning_back == "always":
        message |= thoughts or {"reasoning_content": ""}
    elif quirks.reasoning_back == "with calls" and calls:  # Most models need it only to carry on after their calls.
        message |= thoughts
    return message


def _call(call: PastCall, extra: object, quirks: Quirks) -> Json:
    function = {"name": call.name, "arguments": to_text(call.arguments)}
    written: Json = {"id": _call_id(call, quirks), "type": "function", "function": function}
    return written | {"extra_content": extra} if extra else written


def _call_id(call: PastCall, quirks: Quirks) -> str:
    if quirks.short_call_ids and not re.fullmatch(r"[A-Za-z0-9]{9}", call.id):
        return f"c{zlib.crc32(call.id.encode()):08x}"
    return call.id


def _own_reasoning(round: Round, provider_id: str) -> tuple[Json, Json]:
    """The reasoning fields of the round's message, and the extras of its calls."""
    fields: Json = {}
    extras: Json = {}
    for part in round.assistant:
        if isinstance(part, PastReasoning) and (kept := _unsealed(part.sealed)).get("by", provider_id) == provider_id:
            if (field := as_text(kept.get("field"))) in (*REASONING_FIELDS, THINK):
                fields[field] = fields.get(field, "") + part.text
            if details := kept.get("details"):
                fields["reasoning_details"] = details
            extras |= as_object(kept.get("extras"))
    return fields, extras


def _unsealed(sealed: str) -> Json:
    """Older rollouts hold only the name of the field, or only the details."""
    if not sealed.startswith(_SEAL):
        return {}
    kept = sealed.removeprefix(_SEAL)
    if kept in REASONING_FIELDS:
        return {"field": kept}
    with contextlib.suppress(ValueError):  # A client can inject any item.
        value = loads(kept.removeprefix(_OLD_DETAILS).encode())
        return {"details": value} if kept.startswith(_OLD_DETAILS) else as_object(value)
    return {}


def _replies(round: Round, quirks: Quirks) -> Iterator[Json]:
    results, user = results_and_user(round)
    for call, text in results:
        yield {"role": "tool", "tool_call_id": _call_id(call, quirks), "content": text}
    if results and user and not quirks.user_after_tool:
        filler = {"reasoning_content": ""} if quirks.reasoning_back == "always" else {}
        yield {"role": "assistant", "content": "I have the results."} | filler
    if user:
        yield {"role": "user", "content": _user_content(user)}


def _user_content(content: Content) -> str | list[Json]:
    texts = [part for part in content if isinstance(part, str)]
    if len(texts) == len(content):
        return "\n\n".join(texts)  # The form that every server takes.
    return [{"type": "text", "text": part} if isinstance(part, str) else _image(part) for part in content]


def _image(image: Image) -> Json:
    detail = {"detail": image.detail} if image.detail else {}
    return {"type": "image_url", "image_url": {"url": image.url} | detail}
