"""What a server returns, as the text and images that a model takes. Images are decoded, so use a worker thread."""

import base64
import contextlib
from collections.abc import Callable
from typing import Any

from appserver.providers.lenient_json import as_objects
from appserver.support.images import image_part
from appserver.support.jsons import Json, loads, to_text
from appserver.support.text import BYTES_PER_TOKEN, truncated

TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml")


def tool_parts(result: Json, token_limit: int | None) -> list[Json]:
    """The content, and then `structuredContent`. Text that only repeats the latter is left out."""
    structured = result.get("structuredContent")
    parts = [part for block in result["content"] for part in _block_parts(block)]
    if structured is not None and (structured != {} or not parts):
        known = _spellings(structured)
        parts = [part for part in parts if "text" not in part or _plain(part["text"]) not in known]
        parts.append({"text": to_text(structured)})
    return _within(parts, token_limit * BYTES_PER_TOKEN) if token_limit else parts


def resource_parts(result: Json) -> list[Json]:
    """The result of `resources/read`. One that is all text keeps its shape."""
    contents = as_objects(result.get("contents"))
    if not any("blob" in resource for resource in contents):
        return [{"text": to_text(result)}]
    return [part for resource in contents for part in _resource_parts(resource)]


def masked(value: Any, mask: Callable[[str], str]) -> Any:
    """A result, with each text in it passed through `mask`."""
    if isinstance(value, dict):
        return {key: masked(member, mask) for key, member in value.items()}
    if isinstance(value, list):
        return [masked(member, mask) for member in value]
    return mask(value) if isinstance(value, str) else value


def _block_parts(block: Json) -> list[Json]:
    match block:
        case {"type": "text", "text": str(text)}:
            return [{"text": text}]
        case {"type": "image", "data": str(data)}:
            return [image_part(data)]
        case {"type": "audio"}:
            return [{"text": "(audio, which cannot be passed on)"}]
        case {"type": "resource", "resource": dict(resource)}:
            return _resource_parts(resource)
    return [{"text": to_text(block)}]


def _resource_parts(resource: Json) -> list[Json]:
    label, kind = f"Resource {resource.get('uri')}:", str(resource.get("mimeType") or "")
    match resource:
        case {"text": str(text)}:
            return [{"text": f"{label}\n{text}"}]
        case {"blob": str(blob)} if kind.startswith(TEXT_TYPES) or kind.endswith(("+json", "+xml")):
            with contextlib.suppress(ValueError):
                return [{"text": f"{label}\n{base64.b64decode(blob).decode()}"}]
        case {"blob": str(blob)}:
            image = image_part(blob)
            if "text" not in image or kind.startswith("image/"):
                return [{"text": label}, image]
    return [{"text": f"{label} (binary data of type {kind or 'unknown'}, which cannot be passed on)"}]


def _spellings(structured: object) -> set[str]:
    """What a copy for older clients would say. SDKs wrap a value that is no object, and spell a list item by item."""
    values = [structured]
    if isinstance(structured, dict) and list(structured) == ["result"]:
        inner = structured["result"]
        values += [inner, *inner] if isinstance(inner, list) else [inner]
    return {_plain(value) if isinstance(value, str) else to_text(value) for value in values}


def _plain(text: str) -> str:
    """JSON without its layout, or other text as it is."""
    try:
        return to_text(loads(text.encode()))
    except (ValueError, TypeError):
        return text


def _within(parts: list[Json], size: int) -> list[Json]:
    kept = []
    for part in parts:
        if "text" in part:
            kept.append({"text": truncated(part["text"], size)})
            size = max(0, size - len(part["text"].encode()))
        else:
            kept.append(part)
    return kept
