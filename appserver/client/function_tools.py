"""The host's plain functions, as tools that the model can call."""

import inspect
import logging
import math
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, cast

import anyio
import pydantic_core
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from appserver.client.structured_output import faults
from appserver.support.jsons import Json, dumps
from appserver.support.tasks import in_worker
from appserver.support.text import legible

MAX_RESULT = 8 << 20  # Characters. However they are escaped, so many fit in one line of the protocol.


class HostTool:
    """A function whose name, docstring and annotations tell the model how to call it."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        named = function.func if isinstance(function, partial) else function
        self.name: str = getattr(named, "__name__", "")
        if not callable(function) or not re.fullmatch("[a-zA-Z0-9_-]{1,64}", self.name):
            raise TypeError(f"a tool must be a function with a name of up to 64 ASCII characters, not {function!r}")
        try:
            self._parameters = _parameters(function)
            self._arguments = _validator(self._parameters)
            schema = self._arguments.json_schema()
        except (NameError, TypeError, PydanticUserError) as error:
            raise TypeError(f"`{self.name}` cannot be a tool: {error}") from error
        description = inspect.getdoc(named) or ""
        self.declaration = {"type": "function", "name": self.name, "description": description, "inputSchema": schema}

    async def call(self, arguments: object) -> Json:
        """The result of `item/tool/call`. Whatever goes wrong fails the call, and nothing else."""
        try:
            return await self._call(arguments)
        except (Exception, SystemExit, anyio.get_cancelled_exc_class()) as error:
            if anyio.current_effective_deadline() == -math.inf:
                raise  # The call itself is cancelled, and not just something that the tool waited for.
            logging.getLogger("appserver.client").info("the tool %s raised", self.name, exc_info=True)
            return _result(False, _described(error)[:MAX_RESULT])

    async def _call(self, arguments: object) -> Json:
        if not isinstance(arguments, dict):
            return _result(False, "The arguments must be a JSON object.")
        try:
            named = self._arguments.validate_json(dumps(arguments))
        except ValidationError as error:
            return _result(False, f"Invalid arguments: {faults(error)}")
        placed = [named.pop(each.name) for each in self._parameters if each.kind is each.POSITIONAL_ONLY]
        bound = partial(self._function, *placed, **named)
        value = bound() if inspect.iscoroutinefunction(self._function) else await in_worker(bound)
        if inspect.isawaitable(value):
            value = await value
        text = value if isinstance(value, str) else pydantic_core.to_json(value, fallback=str).decode()
        if len(text) > MAX_RESULT:
            return _result(False, f"The tool ran, but its result of {len(text)} characters is too long to send.")
        return _result(True, text)


def host_tools(functions: Iterable[Callable[..., object]]) -> dict[str, HostTool]:
    tools: dict[str, HostTool] = {}
    for tool in map(HostTool, functions):
        if tools.setdefault(tool.name, tool) is not tool:
            raise ValueError(f"two tools are named `{tool.name}`")
    return tools


def _parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    """What a `partial` has fixed is the host's choice, so the model can neither see nor replace it."""
    fixed = function.keywords if isinstance(function, partial) else {}
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"the model can give only named arguments, not `{parameter}`")
    return [parameter for parameter in parameters if parameter.name not in fixed]


def _validator(parameters: list[inspect.Parameter]) -> TypeAdapter[Json]:
    """Pydantic validates a function's arguments by calling it, so it gets a stand-in that only returns them."""

    def arguments(**given: Any) -> Json:
        return given

    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    vars(arguments)["__signature__"] = signature
    arguments.__annotations__ = {each.name: each.annotation for each in parameters if each.annotation is not each.empty}
    return TypeAdapter(cast(Any, arguments))


def _described(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:  # Its `__str__` is the host's code too.
        return type(error).__name__


def _result(success: bool, text: str) -> Json:
    return {"success": success, "contentItems": [{"type": "inputText", "text": legible(text)}]}
