"""The one interface behind which every tool stands."""

import inspect
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

from appserver.protocol.base import explain
from appserver.support.jsons import Json
from appserver.tools.call import HookView, Output, Report, ToolCall, ToolError
from appserver.tools.host import Host

_SCALARS = {str: "string", bool: "boolean", int: "integer", float: "number"}


class Action(Protocol):
    """A call whose arguments are understood."""

    @property
    def exclusive(self) -> bool:
        """Whether it runs alone, in its place among the calls of its response."""

    async def run(self, host: Host, call: ToolCall) -> Output | Report: ...


class Offer(NamedTuple):
    """A tool, as the model is offered it."""

    spec: Json
    prepare: Callable[[Json], Action]  # Raises ToolError.
    namespace: tuple[str, str] | None = None  # Its name and description.
    view: HookView | None = None  # Unless hooks are to see it under its own name, with its own arguments.
    hooked: bool = True

    def call(self, call_id: str, arguments: Json) -> ToolCall:
        namespace, name = self.namespace and self.namespace[0], self.spec["name"]
        prefix = f"{namespace}__" if namespace and namespace.startswith("mcp__") else ""
        return ToolCall(call_id, namespace, name, arguments, self.view or HookView(prefix + name))

    def noting(self, note: str) -> "Offer":
        return self._replace(spec=self.spec | {"description": f"{self.spec['description']}\n{note}"})


class Arguments(BaseModel):
    """Lenient, since models send `"5"` for 5 and null for what they leave out."""

    model_config = ConfigDict(defer_build=True)


class Tool(Arguments):
    """A built-in tool. Its docstring and fields are what the model reads, and an instance is one call."""

    name: ClassVar[str]
    namespace: ClassVar[tuple[str, str] | None] = None
    exclusive: ClassVar[bool] = False
    view: ClassVar[HookView | None] = None
    hooked: ClassVar[bool] = True  # Whether PreToolUse hooks are asked about its calls.

    @classmethod
    def offer(cls, host: Host) -> Offer | None:
        return _offer(cls) if cls.available(host) else None

    @classmethod
    def available(cls, host: Host) -> bool:
        return True

    @classmethod
    def prepare(cls, arguments: Json) -> Action:
        try:
            return cls.model_validate({key: value for key, value in arguments.items() if value is not None})
        except ValidationError as error:
            raise ToolError(f"Invalid arguments for {cls.name}: {explain(error, arguments)}") from None

    async def run(self, host: Host, call: ToolCall) -> Output | Report:
        raise NotImplementedError


def function_spec(name: str, description: str, parameters: object) -> Json:
    return {"type": "function", "name": name, "description": description, "strict": False, "parameters": parameters}


@cache
def _offer(tool: type[Tool]) -> Offer:
    spec = function_spec(tool.name, inspect.cleandoc(tool.__doc__ or ""), _schema(tool))
    return Offer(spec, tool.prepare, tool.namespace, tool.view, tool.hooked)


def _schema(kind: Any) -> Json:
    """The plain subset of JSON Schema that every provider takes. pydantic's own has references and titles."""
    origin = get_origin(kind)
    members = get_args(kind)
    if origin in (Union, UnionType):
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
