"""An `outputSchema` in the subset of JSON Schema that Anthropic enforces. Clients write theirs for OpenAI's."""

from typing import Any

from appserver.providers.fields import as_text
from appserver.support.jsons import Json, to_text

_PLAIN = ("type", "enum", "const", "$ref", "title", "description", "required", "additionalProperties")
_ALLOWED = {
    "minItems": (0, 1),
    "format": ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
}


def for_anthropic(schema: Any) -> Any:
    """A keyword that would be refused, such as `maxLength`, moves into the description, for the model to follow."""
    if not isinstance(schema, dict):
        return schema
    kept: Json = {}
    moved: Json = {}
    for keyword, value in schema.items():
        match keyword, value:
            case "properties" | "$defs" | "definitions", dict():
                kept[keyword] = {name: for_anthropic(member) for name, member in value.items()}
            case "anyOf" | "oneOf" | "allOf", list():
                kept[keyword.replace("oneOf", "anyOf")] = list(map(for_anthropic, value))
            case "items", _:
                kept[keyword] = for_anthropic(value)
            case _ if keyword in _PLAIN or value in _ALLOWED.get(keyword, ()):
                kept[keyword] = value
            case _:
                moved[keyword] = value
    if moved:
        kept["description"] = f"{as_text(kept.get('description'))}\n\nIt must also meet {to_text(moved)}".lstrip()
    return kept
