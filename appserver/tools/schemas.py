"""Other people's JSON Schemas, cut down to what every provider takes as a tool's parameters."""

from typing import Any

from appserver.support.jsons import Json

_PLAIN = {"type": (str, list), "description": (str,), "enum": (list,), "required": (list,), "$ref": (str,)}
_NAMED = ("properties", "$defs", "definitions")
_LISTED = ("anyOf", "oneOf", "allOf")
_IMPLIED = {"properties": "object", "items": "array", "prefixItems": "array", "minimum": "number", "maximum": "number"}


def parameters(schema: Any) -> Json:
    return {"properties": {}} | _portable(schema) | {"type": "object"}


def _portable(schema: Any) -> Json:
    if not isinstance(schema, dict):
        return {}
    kept = {key: schema[key] for key, kinds in _PLAIN.items() if isinstance(schema.get(key), kinds)}
    if "const" in schema:
        kept["enum"] = [schema["const"]]
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            kept[key] = {name: _portable(member) for name, member in value.items()}
        elif key in _LISTED and isinstance(value, list):
            kept[key] = list(map(_portable, value))
        elif key == "additionalProperties":
            kept[key] = value if isinstance(value, bool) else _portable(value)
    items = schema.get("prefixItems") or schema.get("items")
    if isinstance(items, list) and items:  # A tuple, for which providers have no form.
        kept["items"] = {"anyOf": list(map(_portable, items))}
    elif items is not None:
        kept["items"] = _portable(items)
    if "type" not in kept and (implied := _implied_type(schema, kept.get("enum"))):
        kept["type"] = implied
    kinds = kept["type"] if isinstance(kept.get("type"), list) else [kept.get("type")]
    if "object" in kinds:
        kept.setdefault("properties", {})
    if "array" in kinds:
        kept.setdefault("items", {"type": "string"})
    return kept


def _implied_type(schema: Json, choices: list[Any] | None) -> str | None:
    if choices and all(isinstance(choice, str) for choice in choices):
        return "string"
    return next((kind for key, kind in _IMPLIED.items() if key in schema), None)
