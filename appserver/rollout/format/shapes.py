"""Holding what a file says to a wire type. One member of the wrong type would cost a strict client its whole page."""

from typing import Any, TypeVar

from pydantic import ValidationError

from appserver.protocol.base import validator

T = TypeVar("T")


def conforming(shape: Any, value: T) -> T:
    """Raises ValueError. A variant that we do not know passes, as a later writer may have added it."""
    try:
        validator(shape).validate_python(value, strict=True)
    except ValidationError as error:
        for fault in error.errors():
            named = fault["type"] == "literal_error" and isinstance(fault["input"], str)
            if not (named or fault["type"] == "union_tag_invalid"):
                raise
    return value


def text_or_none(value: object) -> str | None:
    return value if isinstance(value, str) else None


def folder_or_none(value: object) -> str | None:
    return value if isinstance(value, str) and value.startswith("/") and "\0" not in value else None


def number_or_none(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 1 << 63 else None


def as_integer(value: Any) -> int:
    """Raises for a number so large that it could not be added to others and sent as JSON."""
    if abs(number := int(value)) >= 1 << 53:
        raise ValueError("the number is too large")
    return number
