"""Reading a provider's JSON. Compatible servers leave a field out, or send null or the wrong type: that is empty."""

from typing import Any

from appserver.providers.events import Usage
from appserver.support.jsons import Json

_ABSURD = 1 << 48  # Such as a counter that has wrapped round. Its sum with others could not be stored.


def as_object(value: Any) -> Json:
    return value if type(value) is dict else {}


def as_objects(value: Any) -> list[Json]:
    return [each for each in value if type(each) is dict] if type(value) is list else []


def as_text(value: Any) -> str:
    return value if type(value) is str else ""


def as_count(value: Any) -> int:
    return value if type(value) is int and 0 < value < _ABSURD else 0


def _dollars(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < _ABSURD else None


def openai_usage(usage: Json, input_key: str, output_key: str) -> Usage | None:
    """OpenAI's two APIs count alike, under different names."""
    if not usage:
        return None
    input_tokens = as_count(usage.get(input_key))
    output_tokens = as_count(usage.get(output_key))
    details = as_object(usage.get(f"{input_key}_details"))
    return Usage(
        input=input_tokens,
        cached=as_count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")),
        cache_write=as_count(details.get("cache_write_tokens")),
        output=output_tokens,
        reasoning=as_count(as_object(usage.get(f"{output_key}_details")).get("reasoning_tokens")),
        total=as_count(usage.get("total_tokens")) or input_tokens + output_tokens,
        cost=_dollars(usage.get("cost")),
    )
