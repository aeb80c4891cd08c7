"""The one interface behind which every tool stands."""

import inspect
import json
from collections.abc import Callable
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol, Union, get_args, get_origin

from pydantic import ValidationError

from appserver.protocol.base import Model, explain
from appserver.rpc.messages import too_deep
from appserver.support.jsons import Json, loads, to_text
from appserver.tools.call import HookView, Output, Plan, Report, ToolCall, ToolError
from appserver.tools.host import Host
from appserver.tools.tools_for_model import is_openai, is_short

_SCALARS = {str: "string", bool: "boolean", int: "integer", float: "number"}


class Action(Protocol):
    """A call whose arguments are understood."""

    @property
    def exclusive(self) -> bool:
        """Whether it runs alone, in its place among the calls of its response."""

    async def make_plan(self, host: Host, call: ToolCall) -> Plan: ...


class Offer(NamedTuple):
    """A tool, as the model is offered it."""

    spec: Json
    prepare: Callable[[Json], Action]  # Raises ToolError.
    namespace: tuple[str, str] | None = None  # Its name and description.
    view: HookView | None = None  # Unless hooks are to see it under its own name, with its own arguments.
    hooked: bool = True
    polls: bool = False
    listed: bool = True  # If not, the model is not told of it, but a call of it still works.

    def call(self, call_id: str, arguments: Json) -> ToolCall:
        namespace, name = self.namespace and self.namespace[0], self.spec["name"]
        prefix = f"{namespace}__" if namespace and namespace.startswith("mcp__") else ""
        return ToolCall(call_id, namespace, name, arguments, self.view or HookView(prefix + name))

    def noting(self, note: str) -> "Offer":
        return self._replace(spec=self.spec | {"description": f"{self.spec['description']}\n{note}"})


class Arguments(Model, strict=False):
    """Lenient, since models send `"5"` for 5 and null for what they leave out."""


class Tool(Arguments):
    """A built-in tool. Its docstring and fields are what the model reads, and an instance is one call."""

    name: ClassVar[str]
    namespace: ClassVar[tuple[str, str] | None] = None
    exclusive: ClassVar[bool] = False
    view: ClassVar[HookView | None] = None
    hooked: ClassVar[bool] = True  # Whether PreToolUse hooks are asked about its calls.
    polls: ClassVar[bool] = False  # Whether calling it again and again is how it is used.
    only_waits: ClassVar[bool] = False  # See `Plan`.
    short: ClassVar[str | None] = None  # What a small model reads in place of the docstring.

    @classmethod
    def offer(cls, host: Host) -> Offer | None:
        if not cls.available(host):
            return None
        offer = _offer(cls, is_short(host), is_openai(host), cls.left_out(host))
        return offer if cls.suits(host) else offer._replace(listed=False)

    @classmethod
    def available(cls, host: Host) -> bool:
        """Whether this thread may use it at all."""
        return True

    @classmethod
    def suits(cls, host: Host) -> bool:
        """Whether it is worth its tokens to this model."""
        return True

    @classmethod
    def left_out(cls, host: Host) -> tuple[str, ...]:
        """The parameters that the model is not told of. A call that passes one is still read."""
        return ()

    @classmethod
    def prepare(cls, arguments: Json) -> Action:
        try:
            return cls.model_validate({key: value for key, value in arguments.items() if cls._is_given(key, value)})
        except ValidationError as error:
            raise ToolError(f"Invalid arguments for {cls.name}: {explain(error, arguments)}") from None

    @classmethod
    def _is_given(cls, name: str, value: object) -> bool:
        """Models fill an option that they do not use with null, or with "" whatever its type."""
        field = cls.model_fields.get(name)
        return value is not None and not (value == "" and field and not field.is_required())

    async def make_plan(self, host: Host, call: ToolCall) -> Plan:
        """A tool that may need approval, or that changes files, overrides this. The others override `run`."""
        return Plan(partial(self.run, host, call), only_waits=self.only_waits, writes=None)

    async def run(self, host: Host, call: ToolCall) -> Output | Report:
        raise NotImplementedError


def function_spec(name: str, description: str, parameters: object) -> Json:
    return {"type": "function", "name": name, "description": description, "strict": False, "parameters": parameters}


@cache
def _offer(tool: type[Tool], short: bool, as_trained: bool, left_out: tuple[str, ...]) -> Offer:
    schema = _schema(tool)
    schema["properties"] = {name: kind for name, kind in schema["properties"].items() if name not in left_out}
    if not as_trained:
        del schema["additionalProperties"]  # It would only lengthen every request.
    spec = function_spec(tool.name, (short and tool.short) or inspect.cleandoc(tool.__doc__ or ""), schema)
    return Offer(spec, tool.prepare, tool.namespace, tool.view, tool.hooked, tool.polls)


def _schema(kind: Any) -> Json:
    """The plain subset of JSON Schema that every provider takes. pydantic's own has references and titles."""
    origin = get_origin(kind)
    members = get_args(kind)
    if origin in (Annotated, Union, UnionType):
        return _schema(next(member for member in members if member is not NoneType))
    if origin is Literal:
        return {"type": "string", "enum": list(members)}
    if origin is list:
        return {"type": "array", "items": _schema(members[0])}
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]}
    if origin is None and issubclass(kind, Arguments):
        fields = kind.model_fields
        properties = {
            name: _schema(field.annotation) | ({"description": field.description} if field.description else {})
            for name, field in fields.items()
        }
        required = [name for name, field in fields.items() if field.is_required()]
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    raise TypeError(f"a tool's field must be a scalar, a Literal, a list or an Arguments class, not {kind}")


def read_arguments(item: Json) -> Json:
    """Arguments that are no JSON object are replaced in the item, since providers refuse to be sent them again."""
    if item["type"] == "custom_tool_call":
        return {"input": item["input"]}
    if item["type"] != "function_call":
        raise ToolError(f"A {item['type']} is not supported. Use the tools that you were offered.")
    given = item["arguments"]
    try:
        arguments, repaired = _parse(given)
        if isinstance(arguments, str):  # It was encoded twice.
            arguments, repaired = _parse(arguments)[0], True
        if not isinstance(arguments, dict) or too_deep(arguments):
            raise ValueError("expected one object")
    except (ValueError, RecursionError) as error:
        item["arguments"] = "{}"
        raise ToolError(f"The arguments are not a valid JSON object ({error}). They began: {given[:200]}") from None
    if repaired:
        item["arguments"] = to_text(arguments)
    return arguments


def _parse(text: str) -> tuple[object, bool]:
    """Raw newlines and tabs in strings are taken. Text that was cut off is not: half a command can be another one."""
    try:
        return loads(text.encode()), False
    except ValueError:
        return loads(json.dumps(json.loads(text, strict=False)).encode()), True
