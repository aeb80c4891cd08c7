"""Aliases for the parameters of a tool that Anthropic would refuse, such as `$filter`. One fails the whole request."""

import re
from collections.abc import Iterator
from typing import Any

from appserver.support.jsons import Json

_MAX_NAME = 64
_ILLEGAL = re.compile(r"[^a-zA-Z0-9_.-]")


def aliases_for(schema: Json) -> dict[str, str]:
    """By original name, at any depth. No alias is the name of another property."""
    names = dict.fromkeys(_property_names(schema))
    taken = set(names)
    aliases = {}
    for name in names:
        if not 0 < len(name) <= _MAX_NAME or _ILLEGAL.search(name):
            alias = stem = _ILLEGAL.sub("_", name)[: _MAX_NAME - 6] or "_"
            while alias in taken:
                alias = f"{stem}_{len(taken)}" if alias == stem else f"{stem}_{int(alias.rpartition('_')[2]) + 1}"
            taken.add(alias)
            aliases[name] = alias
    return aliases


def renamed_schema(schema: Any, aliases: dict[str, str]) -> Any:
    if isinstance(schema, list):
        return [renamed_schema(each, aliases) for each in schema]
    if not isinstance(schema, dict):
        return schema
    renamed: Json = {}
    for keyword, value in schema.items():
        if keyword == "properties" and isinstance(value, dict):
            renamed[keyword] = {aliases.get(name, name): renamed_schema(each, aliases) for name, each in value.items()}
        elif keyword == "required" and isinstance(value, list):
            renamed[keyword] = [aliases.get(name, name) if isinstance(name, str) else name for name in value]
        else:
            renamed[keyword] = renamed_schema(value, aliases)
    return renamed


def renamed_arguments(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [renamed_arguments(each, names) for each in value]
    if isinstance(value, dict):
        return {names.get(key, key): renamed_arguments(each, names) for key, each in value.items()}
    return value


def _property_names(schema: Any) -> Iterator[str]:
    if isinstance(schema, list):
        for each in schema:
            yield from _property_names(each)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            if keyword == "properties" and isinstance(value, dict):
                yield from value
                yield from _property_names(list(value.values()))
            else:
                yield from _property_names(value)
