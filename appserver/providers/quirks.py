"""What differs between vendors, as data, and whether a URL is local or a hosted service. The next quirk is a row.

`VENDORS` knows a vendor by its name, before the first request. `LESSONS` knows it by a refusal, for the gateways and
models that go by other names.
"""

import ipaddress
import re
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit


class Quirks(NamedTuple):
    """How requests for one model at one provider depart from the plain form of their API."""

    server: Literal["", "ollama", "lmstudio", "llamacpp"] = ""  # A kind that has pages of its own about its models.
    drops_history: bool = False  # It cuts a prompt that is too long, where others refuse it.
    grammar: bool = False  # It holds a whole reply to a JSON schema, which leaves the model no way to call a tool.

    # What may be left out, on any API.
    effort: bool = True
    temperature: bool = True
    tools: bool = True
    any_property_names: bool = True
    schema_references: bool = True  # It keeps `$ref`, `oneOf` and `allOf` in a tool's parameters.

    # Responses.
    summaries: bool = True
    unsealed_reasoning: bool = True  # It takes back reasoning that has no `encrypted_content`.

    # Chat completions.
    limit_field: Literal["max_completion_tokens", "max_tokens"] = "max_completion_tokens"
    stream_options: bool = True
    cache_control: bool = False
    reasoning_back: Literal["with calls", "always", "never"] = "with calls"
    signed_calls: bool = False  # Every step's first call needs a thought signature.
    short_call_ids: bool = False  # Exactly nine letters and digits.
    named_call_ids: bool = False  # `functions.NAME:N`, from which the model reads which function it called.
    user_after_tool: bool = True  # It takes a user message straight after a tool's.

    # Ollama's own API.
    top_think_level: Literal["max", "high", ""] = "max"  # Empty if it takes only true and false.


class Vendor(NamedTuple):
    """A row applies if both of its columns match. Later rows overrule earlier ones.

    A column holds words, one of which must be part of the name. An empty column matches every name.
    """

    provider: str  # Matched against the provider's id, its name and its host.
    model: str
    changes: dict[str, Any]


class Lesson(NamedTuple):
    """A refusal that is mended by asking again in another way."""

    refusal: str
    changes: dict[str, Any]
    notice: str = ""


_MISTRAL = {"limit_field": "max_tokens", "short_call_ids": True, "user_after_tool": False}

VENDORS = (
    Vendor("", "claude", {"any_property_names": False}),
    Vendor("", "deepseek", {"reasoning_back": "always"}),
    Vendor("", "gemini", {"signed_calls": True}),
    Vendor("", "kimi", {"named_call_ids": True}),
    Vendor("", "gpt-oss", {"top_think_level": "high"}),
    Vendor("", "mistral mixtral ministral magistral devstral codestral pixtral", _MISTRAL),
    Vendor("mistral", "", _MISTRAL),
    Vendor("deepseek", "", {"reasoning_back": "always", "limit_field": "max_tokens"}),
    Vendor("groq", "", {"reasoning_back": "with calls"}),
    Vendor("azure", "", {"unsealed_reasoning": False}),
    Vendor("openrouter", "", {"reasoning_back": "with calls", "signed_calls": False}),  # It has `reasoning_details`.
    Vendor("openrouter", "claude anthropic/ openrouter/auto", {"cache_control": True}),
    Vendor("ollama", "", {"server": "ollama", "limit_field": "max_tokens", "drops_history": True}),
    Vendor("ollama", "", {"schema_references": False}),
    Vendor(
        "lmstudio lm-studio lm_studio", "", {"server": "lmstudio", "limit_field": "max_tokens", "drops_history": True}
    ),
    Vendor("llamacpp llama.cpp llama-cpp llama_cpp", "", {"server": "llamacpp"}),
    Vendor("ollama lmstudio lm-studio lm_studio llamacpp llama.cpp llama-cpp llama_cpp vllm", "", {"grammar": True}),
)

_UNKNOWN = r"unsupported|not supported|unknown|unrecognized|unexpected|not permitted|not allowed|forbidden|deprecated"


def _rejects(field: str) -> str:
    return rf"^(?=.*({_UNKNOWN}))(?=.*\b{field}\b)"


# The first row that is found in the refusal, and that changes something, is taken.
LESSONS = (
    # A level of effort that the model lacks is another matter, which the user should hear of.
    Lesson(
        r"does not support thinking|(Unsupported parameter|argument supplied): '?reasoning[._]effort", {"effort": False}
    ),
    Lesson(r"invalid think value\W+max", {"top_think_level": "high"}),
    Lesson(r"think value.*not supported", {"top_think_level": ""}),
    Lesson(r"reasoning[ .]summar", {"summaries": False}),
    Lesson(r"item with id \W?rs_\S+ not found", {"unsealed_reasoning": False}),
    Lesson(
        r"reasoning_content.*(passed back|missing|required)|missing \W?reasoning_content", {"reasoning_back": "always"}
    ),
    Lesson(_rejects("(reasoning_content|reasoning_details|property .reasoning)"), {"reasoning_back": "never"}),
    Lesson(r"thought.?signature", {"signed_calls": True}),
    Lesson(_rejects("extra_content"), {"signed_calls": False}),
    Lesson(r"\buser\b.{0,40}\b(after|follow\w*)\b.{0,40}\btool\b", {"user_after_tool": False}),
    Lesson(r"tool.call.id.*length of 9", {"short_call_ids": True}),
    Lesson(r"use \W?max_completion_tokens", {"limit_field": "max_completion_tokens"}),
    Lesson(_rejects("max_completion_tokens"), {"limit_field": "max_tokens"}),
    Lesson(_rejects("stream_options"), {"stream_options": False}),
    Lesson(_rejects("cache_control"), {"cache_control": False}),
    Lesson(r"property keys should match", {"any_property_names": False}),
    Lesson(
        _rejects("temperature") + r"|temperature\W+may only be",
        {"temperature": False},
        "The model refused `model_temperature`, so it is left out.",
    ),
    Lesson(
        r"(does not|doesn't) support (tools|tool use|(tool|function) call)|no endpoints found that support tool use",
        {"tools": False},
        "The model cannot call tools, so it can only talk: it cannot read files, edit them or run commands.",
    ),
)


@lru_cache(maxsize=64)
def quirks_of(provider: str, model: str) -> Quirks:
    changes: dict[str, Any] = {}
    for row in VENDORS:
        if _matches(row.provider, provider) and _matches(row.model, model):
            changes |= row.changes
    return Quirks(**changes)


def _matches(words: str, name: str) -> bool:
    return not words or any(word in name.lower() for word in words.split())


def lesson_in(refusal: str, quirks: Quirks, taken: list[Lesson]) -> Lesson | None:
    """`taken` have been tried for this request, and two lessons may undo each other."""
    for lesson in LESSONS:
        changes_something = lesson not in taken and quirks._replace(**lesson.changes) != quirks
        if changes_something and re.search(lesson.refusal, refusal, re.IGNORECASE | re.DOTALL):
            return lesson
    return None


_LOCAL_ENDINGS = (".localhost", ".local", ".lan", ".internal", ".home.arpa", ".ts.net")


def host_of(url: str | None) -> str:
    try:
        return urlsplit((url or "").strip()).hostname or ""
    except ValueError:
        return ""


def is_this_machine(url: str | None) -> bool:
    host = host_of(url)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_local(url: str | None) -> bool:
    host = host_of(url)
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_LOCAL_ENDINGS)
