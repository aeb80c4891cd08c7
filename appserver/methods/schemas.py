"""JSON Schemas of all that we accept and send, made from the tables of methods and the types in `protocol`."""

import functools
import operator
from typing import Any, Literal, NotRequired

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import ModelSchema, TypedDictSchema
from typing_extensions import TypedDict

from appserver.methods.table import METHODS, resolve
from appserver.protocol.handshake import InitializeParams, InitializeResponse
from appserver.protocol.notifications import NOTIFICATIONS, Members
from appserver.protocol.requests import SERVER_REQUESTS
from appserver.support.jsons import Json

DIALECT = "https://json-schema.org/draft/2020-12/schema"


def schemas() -> dict[str, Json]:
    """By file name. In the two of results, each property is a method."""
    served: dict[str, tuple[Any, Any]] = {"initialize": (InitializeParams, InitializeResponse)}
    served |= {name: (resolve(name).params, resolve(name).result) for name in METHODS}
    asked = {
        name: (_shape(name, "Params", params), _shape(name, "Result", result))
        for name, (params, result) in SERVER_REQUESTS.items()
    }
    told = {name: _shape(name, "Params", members) for name, members in NOTIFICATIONS.items()}
    error = _shape("error", "Object", {"code": int, "message": str, "data": NotRequired[Any]})
    kinds = {
        "ClientRequest": _messages("Request", {n: NotRequired[p | None] for n, (p, _) in served.items()}, id=str | int),
        "ClientNotification": _messages("Notification", {"initialized": NotRequired[Any]}),
        "ServerResults": _shape("server", "Results", {n: NotRequired[result] for n, (_, result) in served.items()}),
        "ServerError": _shape("server", "Error", {"id": str | int | None, "error": error}),
        "ServerNotification": _messages("Notification", told, emittedAtMs=int),
        "ServerRequest": _messages("Request", {name: params for name, (params, _) in asked.items()}, id=int),
        "ClientResults": _shape("client", "Results", {n: NotRequired[result] for n, (_, result) in asked.items()}),
    }
    return {f"{name}.json": {"$schema": DIALECT, **json_schema(kind), "title": name} for name, kind in kinds.items()}


def json_schema(kind: Any) -> Json:
    return TypeAdapter(kind).json_schema(schema_generator=_Generator)


class _Generator(GenerateJsonSchema):
    """Gives no titles, which would only repeat names."""

    def model_schema(self, schema: ModelSchema) -> Json:
        made = super().model_schema(schema)
        del made["title"]
        return made

    def typed_dict_schema(self, schema: TypedDictSchema) -> Json:
        made = super().typed_dict_schema(schema)
        del made["title"]
        return made

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def normalize_name(self, name: str) -> str:
        """`WireThread` and `WireTurn` are published under the names that the protocol has for them."""
        return super().normalize_name(name).removeprefix("Wire")


def _shape(method: str, suffix: str, members: Members) -> Any:
    make: Any = TypedDict
    return make("".join(part[0].upper() + part[1:] for part in method.replace("_", "/").split("/")) + suffix, members)


def _messages(suffix: str, params: dict[str, Any], **envelope: object) -> Any:
    literal: Any = Literal
    shapes = [
        _shape(name, suffix, envelope | {"method": literal[name], "params": kind}) for name, kind in params.items()
    ]
    return functools.reduce(operator.or_, shapes)
