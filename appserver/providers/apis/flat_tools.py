"""A request's tools as plain functions with flat names, for the APIs that have nothing else."""

import contextlib
import re
import zlib
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any
from urllib.parse import unquote

from appserver.providers.lenient_json import as_object, as_text
from appserver.support.jsons import Json, loads, to_text

_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}

_MAX_NAME = 64
_MOST_INLINED = 200  # References in one schema. Each may name others, so their copies could multiply without end.
_DEEPEST_INLINED = 10  # A longer chain of them could nest deeper than JSON can be written.
_ILLEGAL = re.compile(r"[^a-zA-Z0-9_.-]")


class FlatTools:
    """The functions to offer, and the way back from their names. Hosted tools are left out: only OpenAI has them."""

    def __init__(self, tools: Sequence[Json], plain_properties: bool = False, references: bool = True) -> None:
        self._references = references
        self._plain_properties = plain_properties
        self._aliases: dict[str, dict[str, str]] = {}  # Of properties, by the flat name of their tool.
        self.functions: list[Json] = []  # Each has a name, a description and parameters.
        self._flat: dict[tuple[str, str], str] = {}
        self._original: dict[str, tuple[str, str]] = {}
        for tool in tools:
            if tool["type"] in ("function", "custom"):
                self._add("", tool)
            elif tool["type"] == "namespace":
                for index, member in enumerate(tool["tools"]):
                    # What is said of the whole namespace is said once, with its first tool.
                    self._add(tool["name"], member, "" if index else as_text(tool.get("description")))

    def flat_name(self, namespace: str, name: str) -> str:
        """Such as `mcp__server__tool`. A name that is too long or taken ends in a checksum of the original."""
        key = namespace, name
        if key not in self._flat:
            flat = stem = _legal(f"{namespace.removesuffix('__')}__{name}" if namespace else name)
            checksum = 0
            while len(flat) > _MAX_NAME or flat in self._original:
                checksum = zlib.crc32(repr(key).encode(), checksum)
                flat = f"{stem[: _MAX_NAME - 9]}_{checksum:08x}"
            self._flat[key] = flat
            self._original[flat] = key
        return self._flat[key]

    def offers(self, flat: str) -> bool:
        return any(function["name"] == flat for function in self.functions)

    def original_name(self, flat: str) -> Json:
        """The `name` and any `namespace` of a call. A name that the model made up is made fit to be sent back."""
        namespace, name = self._original.get(flat) or ("", _legal(flat)[:_MAX_NAME])
        return {"name": name, "namespace": namespace} if namespace else {"name": name}

    def flat_arguments(self, flat: str, arguments: Json) -> Json:
        aliases = self._aliases.get(flat)
        return as_object(renamed_arguments(arguments, aliases)) if aliases else arguments

    def original_arguments(self, flat: str, arguments: str) -> str:
        if aliases := self._aliases.get(flat):
            originals = {alias: name for name, alias in aliases.items()}
            with contextlib.suppress(ValueError, TypeError, RecursionError):  # The tool will say what is wrong.
                return to_text(renamed_arguments(loads(arguments.encode()), originals))
        return arguments

    def _add(self, namespace: str, tool: Json, preface: str = "") -> None:
        schema = _FREE_TEXT if tool.get("type") == "custom" else as_object(tool.get("parameters"))
        flat = self.flat_name(namespace, tool["name"])
        if not self._references:
            schema = _Inliner(schema).inlined(schema)
        if self._plain_properties and (aliases := aliases_for(schema)):
            self._aliases[flat] = aliases
            schema = renamed_schema(schema, aliases)
        self.functions.append(
            {
                "name": flat,
                "description": f"{preface}\n\n{as_text(tool.get('description'))}".strip(),
                "parameters": {"properties": {}} | schema | {"type": "object"},
            }
        )


class _Inliner:
    """Writes a schema out in full, with `anyOf` as its only combination, since Ollama drops the other keywords."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._left = _MOST_INLINED

    def inlined(self, schema: Any, within: tuple[str, ...] = ("#",)) -> Json:
        """`within` are the references that are being written out. One that leads back to itself gives only its type."""
        own: Json = {}
        parts: list[Json] = []
        for keyword, value in as_object(schema).items():
            match keyword, value:
                case "$ref", str():
                    self._left -= 1
                    target = self._target(value)
                    bare: Json = {key: target[key] for key in ("type", "description", "enum") if key in target}
                    stop = value in within or self._left < 0 or len(within) > _DEEPEST_INLINED
                    parts.append(bare if stop else self.inlined(target, (*within, value)))
                case "allOf", list():
                    parts += [self.inlined(part, within) for part in value]
                case "anyOf" | "oneOf", list():
                    own["anyOf"] = [self.inlined(choice, within) for choice in value]
                case "properties", dict():
                    own[keyword] = {name: self.inlined(member, within) for name, member in value.items()}
                case "items" | "additionalProperties", dict():
                    own[keyword] = self.inlined(value, within)
                case _ if keyword not in ("$defs", "definitions"):
                    own[keyword] = value
        return reduce(_both, [*parts, own])

    def _target(self, reference: str) -> Json:
        found = self._root if reference.startswith("#") else {}
        for step in unquote(reference).split("/")[1:]:
            found = as_object(found.get(step.replace("~1", "/").replace("~0", "~")))
        return found


def _both(first: Json, second: Json) -> Json:
    both = first | second
    if "properties" in both:
        both["properties"] = as_object(first.get("properties")) | as_object(second.get("properties"))
    if isinstance(first.get("required"), list) and isinstance(second.get("required"), list):
        both["required"] = first["required"] + [name for name in second["required"] if name not in first["required"]]
    return both


def _legal(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name) or "unnamed"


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
