"""Other people's JSON Schemas, cut down to what every provider takes as a tool's parameters."""

from typing import Any

from appserver.support.jsons import Json

_PLAIN = {"type": (str, list), "description": (str,), "enum": (list,), "required": (list,), "$ref": (str,)}
_NAMED = ("properties", "$defs", "definitions")
_LISTED = ("anyOf", "oneOf", "allOf")
_IMPLIED = {"properties": "object", "items": "array", "prefixItems": "array", "minimum": "number", "maximum": "number"}


def parameters(schema: Any) -> Json:
    """The root is one object, since hosted providers refuse the whole request for a union there."""
    root = _portable(schema)
    return {"properties": {}} | _folded(root, _definitions(root)) | {"type": "object"}


def _folded(schema: Json, definitions: Json) -> Json:
    """An object with the properties of every branch, which requires only what all of the choices require."""
    folded = {key: value for key, value in schema.items() if key not in (*_LISTED, "$ref")}
    if folded == schema:
        return folded
    properties = dict(folded.get("properties", {}))
    required = _names(folded)
    for key in "$ref", *_LISTED:
        # Each definition is folded in once, as references may go in a circle.
        given = [definitions.pop(schema[key], {})] if key == "$ref" and key in schema else schema.get(key, [])
        branches = [_folded(branch, definitions) for branch in given]
        for branch in branches:
            for name, member in branch.get("properties", {}).items():
                properties[name] = _either(properties.get(name), member)
        needs = list(map(_names, branches))
        if key in ("$ref", "allOf"):
            required += [name for names in needs for name in names]
        elif needs:
            required += [name for name in needs[0] if all(name in names for names in needs)]
            if any(needs) and any(set(names) != set(needs[0]) for names in needs):
                choices = " or ".join(dict.fromkeys(f"({', '.join(names)})" for names in needs))
                folded["description"] = f"{folded.get('description', '')} Give {choices}.".lstrip()
    return folded | {"properties": properties} | ({"required": list(dict.fromkeys(required))} if required else {})


def _names(schema: Json) -> list[str]:
    return [name for name in schema.get("required", []) if isinstance(name, str)]


def _definitions(root: Json) -> Json:
    return {f"#/{group}/{name}": member for group in _NAMED for name, member in root.get(group, {}).items()}


def _either(known: Json | None, member: Json) -> Json:
    """Branches may describe one property in different ways, as they do the tag that tells them apart."""
    if not known or not member or known == member:
        return known or member
    if "enum" in known and "enum" in member and known.get("type") == member.get("type"):
        return known | {"enum": known["enum"] + [choice for choice in member["enum"] if choice not in known["enum"]]}
    choices = known["anyOf"] if set(known) == {"anyOf"} else [known]
    return {"anyOf": choices if member in choices else [*choices, member]}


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
