"""What all params models share."""

from typing import Annotated, Any, ClassVar, Literal, Self, TypedDict

from pydantic_core import ValidationError

from appserver.protocol.errors import RpcError
from appserver.protocol.unused import REFUSED
from appserver.support.models import AfterValidator, Field, Model

Count = Annotated[int, Field(ge=0)]
ThreadId = Annotated[str, AfterValidator(lambda given: given.lower())]  # Some languages print a UUID in capitals.
SortDirection = Literal["asc", "desc"]


class Empty(TypedDict):
    """The result of a method that has nothing to say."""


class Params(Model, camel_case=True):
    """A request's params. One that is not declared is ignored, unless `unused.py` refuses it."""

    # Wire names that need the `experimentalApi` capability.
    experimental: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def parse(cls, raw: object) -> Self:
        for name, remedy in REFUSED.get(cls.__name__, {}).items():
            if isinstance(raw, dict) and raw.get(name):
                raise RpcError(f"Invalid request: `{name}` is not supported: {remedy}")
        if isinstance(raw, dict) and None in raw.values():
            # Some clients send null for everything unset, flags and lists included.
            defaulted = {f.names[0] for f in cls.model_fields.values() if f.default is not None and not f.required}
            raw = {key: value for key, value in raw.items() if value is not None or key not in defaulted}
        try:
            return cls.model_validate(raw)
        except ValidationError as error:
            raise RpcError(f"Invalid request: {explain(error, raw)}") from None


class PageParams(Params):
    """Asks for one page of a list."""

    cursor: str | None = None
    limit: Count | None = None


class ThreadParams(Params):
    """Names the thread that a request is about."""

    thread_id: ThreadId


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
