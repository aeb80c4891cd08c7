"""JSON as bytes."""

import re
from typing import Any

import orjson

Json = dict[str, Any]

# Escaped backslashes and whole pairs are matched first, so that only a lone half reaches the group.
_ESCAPE = rb"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})"

dumps = orjson.dumps


def loads(data: bytes) -> Any:
    """Parse, raising ValueError. Half a surrogate pair, as JavaScript makes by slicing a string, reads as U+FFFD."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return orjson.loads(re.sub(_ESCAPE, lambda match: rb"\ufffd" if match[1] else match[0], data))


def packed(value: Any) -> bytes:
    """For bytes that are kept: what `dumps` returns has spare room, which adds up. Named tuples become lists."""
    return bytes(memoryview(orjson.dumps(value, default=list)))


def to_text(value: Any) -> str:
    return orjson.dumps(value).decode()


def without_nulls(value: Json) -> Json:
    return {key: item for key, item in value.items() if item is not None}


def digest(value: Any) -> str:
    """The fingerprint that the reference gives config layers and hooks."""
    import hashlib

    return "sha256:" + hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()
