"""Cursors. One names the entry that its page starts at, so it works in either direction."""

import base64
from collections.abc import Sequence
from typing import Any, TypeVar

from appserver.protocol.base import PageParams
from appserver.protocol.errors import RpcError
from appserver.support.jsons import dumps, loads

T = TypeVar("T")


def page_size(limit: int | None) -> int:
    return 25 if limit is None else max(1, min(limit, 100))


def make_cursor(scope: str, *place: object) -> str:
    return base64.urlsafe_b64encode(dumps([scope, *place])).decode()


def read_cursor(cursor: str, scope: str, *kinds: type) -> list[Any]:
    try:
        found, *place = loads(base64.urlsafe_b64decode(cursor))
    except (ValueError, TypeError):
        raise bad_cursor(cursor) from None
    if found != scope or tuple(map(type, place)) != kinds:
        raise bad_cursor(cursor)
    return list(place)


def bad_cursor(cursor: str) -> RpcError:
    return RpcError(f"invalid cursor: {cursor[:200]}")


def by_offset(entries: Sequence[T], params: PageParams) -> tuple[list[T], str | None]:
    """A page of a short list, and the next cursor. Without a limit, it is all of it."""
    cursor = params.cursor or "0"
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10) or int(cursor) > len(entries):
        raise bad_cursor(cursor)
    end = len(entries) if params.limit is None else int(cursor) + max(1, params.limit)
    return list(entries[int(cursor) : end]), str(end) if end < len(entries) else None
