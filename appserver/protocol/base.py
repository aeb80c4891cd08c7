"""What all params models share."""

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from appserver.protocol.errors import RpcError
from appserver.protocol.unsupported_params import REFUSED
from appserver.support.text import camel

Count = Annotated[int, Field(ge=0)]
ThreadId = Annotated[str, AfterValidator(lambda given: given.lower())]  # Some languages print a UUID in capitals.
SortDirection = Literal["asc", "desc"]
# For a TypedDict whose members are in snake case on the wire. It would otherwise take the aliases of its `Params`.
SNAKE_CASE = with_config(strict=True)


class Empty(TypedDict):
    """The result of a method that has nothing to say."""


class Model(BaseModel):
    """Input from outside: params, config tables and the arguments of tools."""

    # A validator is built at its first use, as a process uses few of them and its start is timed.
    model_config = ConfigDict(strict=True, defer_build=True)


class Params(Model):
    """A request's params. One that is not declared is ignored, unless it is listed as refused."""

    model_config = ConfigDict(alias_generator=camel, validate_by_name=True)

    # Wire names that need the `experimentalApi` capability.
    experimental: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def parse(cls, raw: object) -> Self:
        for name, remedy in REFUSED.get(cls.__name__, {}).items():
            if isinstance(raw, dict) and raw.get(name):
                raise RpcError(f"Invalid request: `{name}` is not supported: {remedy}")
        if isinstance(raw, dict) and None in raw.values():
            # Some clients send null for everything unset, flags and lists included.
            defaulted = {f.alias for f in cls.model_fields.values() if f.default is not None and not f.is_required()}
            raw = {key: value for key, value in raw.items() if value is not None or key not in defaulted}
        try:
            return cls.model_validate(raw, by_name=False)
        except ValidationError as error:
            raise RpcError(f"Invalid request: {explain(error, raw)}") from None

    def unknown_among(self, raw: dict[str, Any]) -> list[str]:
        """The dotted names of what was given a value and is not declared. Prompts are not looked into."""
        parsed = {field.alias: getattr(self, name) for name, field in type(self).model_fields.items()}
        given = {
            key: value for key, value in raw.items() if key not in ("input", *REFUSED.get(type(self).__name__, ()))
        }
        return list(_dropped(given, parsed))


class PageParams(Params):
    """Asks for one page of a list."""

    cursor: str | None = None
    limit: Count | None = None


class ThreadParams(Params):
    """Names the thread that a request is about."""

    thread_id: ThreadId


def _dropped(raw: object, parsed: object) -> Iterator[str]:
    if isinstance(raw, list) and isinstance(parsed, list) and raw is not parsed:
        for pair in zip(raw, parsed, strict=False):
            yield from _dropped(*pair)
    elif isinstance(raw, dict) and isinstance(parsed, dict) and raw is not parsed:
        for key, value in raw.items():
            if key in parsed:
                yield from (f"{key}.{name}" for name in _dropped(value, parsed[key]))
            elif value is not None:
                yield key


@cache
def validator(kind: Any) -> TypeAdapter[Any]:
    """For a type that is no `Model`, such as a TypedDict."""
    return TypeAdapter(kind)


def spellings(name: str, field: FieldInfo) -> list[str]:
    """How input may spell a field."""
    alias = field.validation_alias or name
    return list(map(str, alias.choices)) if isinstance(alias, AliasChoices) else [str(alias)]


def error_path(error: ValidationError, raw: Any) -> list[str | int]:
    """Where the first fault lies in the input, without the names that the validator adds for union members."""
    path: list[str | int] = []
    steps: tuple[Any, ...] = error.errors()[0]["loc"]
    for step in steps:
        if (isinstance(raw, dict) and step in raw) or (isinstance(raw, list) and isinstance(step, int)):
            path.append(step)
            raw = raw[step]
    return path


def explain(error: ValidationError, raw: object) -> str:
    """The first fault, naming its field. Values stay out, as they may be secrets."""
    fault = error.errors()[0]
    field = ".".join(map(str, error_path(error, raw)))
    context = fault.get("ctx", {})
    within = f" in `{field}`" if field else ""
    if fault["type"] == "missing":
        return f"missing field `{fault['loc'][-1]}`{within}"
    if fault["type"] in ("literal_error", "union_tag_invalid") and isinstance(
        variant := context.get("tag", fault["input"]), str
    ):
        expected = context.get("expected") or context["expected_tags"]
        return f"unknown variant `{variant[:80]}`{within}, expected one of {expected}"
    return f"invalid value{within}: {fault['msg'].removeprefix('Value error, ')}"
