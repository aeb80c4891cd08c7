"""Asking for an answer of a Python type, and reading it."""

import contextlib
import re
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from appserver.support.jsons import Json, dumps, loads

T = TypeVar("T")

WRAPPER = "value"  # Providers take only an object at the root of a schema, so any other type goes under this key.
FAULTS_SHOWN = 10


class OutputType(Generic[T]):
    """Any type that pydantic can validate, with the schema that asks a model for it."""

    def __init__(self, wanted: type[T]) -> None:
        if not isinstance(wanted, type) and type(wanted).__module__ not in ("types", "typing", "typing_extensions"):
            raise TypeError(f"`output` must be a type, not {wanted!r}; a JSON Schema goes in `output_schema`")
        self._adapter = TypeAdapter(wanted)
        root = self._adapter.json_schema()
        definitions = root.pop("$defs", {})
        if "$ref" in root:  # The type contains itself.
            root = definitions[root["$ref"].rpartition("/")[2]]
        self._wrapped = root.get("type") != "object"
        if self._wrapped:
            root = {"type": "object", "properties": {WRAPPER: root}}
        self.schema: Json = _strict(root | ({"$defs": definitions} if definitions else {}))

    def parse(self, answer: str) -> T:
        """Raises ValueError, with what is wrong. Models that no schema binds often put their JSON in a code block."""
        block = re.fullmatch(r"```\w*\s(.*)```", answer.strip(), re.DOTALL)
        data = (block[1] if block else answer).encode()
        if self._wrapped:
            with contextlib.suppress(ValueError, LookupError, TypeError):
                data = dumps(loads(data)[WRAPPER])
        try:
            return self._adapter.validate_json(data)
        except ValidationError as error:
            raise ValueError(faults(error)) from None


def faults(error: ValidationError) -> str:
    """What a model needs to know to correct itself."""
    lines = []
    for fault in error.errors()[:FAULTS_SHOWN]:
        place = ".".join(map(str, fault["loc"]))
        lines.append(f"{place}: {fault['msg']}" if place else fault["msg"])
    return "; ".join(lines)


def _strict(schema: Any) -> Any:
    """OpenAI enforces a schema only if its objects are closed, all of their fields required, and its unions `anyOf`."""
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:  # It may have no siblings, but inside a union it can keep its description.
        reference = {"$ref": schema["$ref"]}
        return {"anyOf": [reference], "description": schema["description"]} if "description" in schema else reference
    strict: Json = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs"):
            strict[keyword] = {name: _strict(member) for name, member in value.items()}
        elif keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
            strict[keyword.replace("oneOf", "anyOf")] = list(map(_strict, value))
        elif keyword in ("items", "additionalProperties"):
            strict[keyword] = _strict(value)
        elif keyword not in ("default", "discriminator"):
            strict[keyword] = value
    if "properties" in strict:
        strict |= {"required": list(strict["properties"]), "additionalProperties": False}
    return strict
