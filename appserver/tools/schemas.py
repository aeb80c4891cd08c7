"""Other people's JSON Schemas, cut down to what every provider takes as a tool's parameters."""

from typing import Any

from appserver.support.jsons import Json

_PLAIN = ("type", "description", "enum", "required", "$ref")
_NAMED = ("properties", "$defs", "definitions")
_LISTED = ("anyOf", "oneOf", "allOf")


def parameters(schema: Any) -> Json:
    return {"properties": {}} | _portable(schema) | {"type": "object"}


def _portable(schema: Any) -> Json:
    if not isinstance(schema, dict):
        return {}
    kept = {key: schema[key] for key in _PLAIN if key in schema}
    if "const" in schema:
        kept["enum"] = [schema["const"]]
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            kept[key] = {name: _portable(member) for name, member in value.items()}
        elif key in _LISTED and isinstance(value, list):
            kept[key] = list(map(_portable, value))
        elif key in ("items", "additionalProperties"):
            kept[key] = value if key != "items" and isinstance(value, bool) else _portable(value)
    kinds = kept["type"] if isinstance(kept.get("type"), list) else [kept.get("type")]
    if "object" in kinds:
        kept.setdefault("properties", {})
    if "array" in kinds:
        kept.setdefault("items", {"type": "string"})
    return kept
