"""Reading lists that come a page at a time, and a thread's history above all."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from appserver.protocol.errors import RpcError
from appserver.support.jsons import Json

Ask = Callable[[str, Json], Awaitable[Any]]  # Makes a request.

TURNS_AT_ONCE = 10  # Whole turns can be large, and the one that is sought is nearly always among the newest.


async def entries(ask: Ask, method: str, params: Json) -> AsyncIterator[Json]:
    while True:
        page = await ask(method, params)
        for entry in page["data"]:
            yield entry
        if not page.get("nextCursor"):
            return
        params = params | {"cursor": page["nextCursor"]}


async def newest_turns(ask: Ask, thread_id: str, view: str = "full") -> AsyncIterator[Json]:
    params = {"threadId": thread_id, "sortDirection": "desc", "itemsView": view, "limit": TURNS_AT_ONCE}
    params["includeUsage"] = True  # For a turn that ended while the link was down. The reference ignores it.
    try:
        async for turn in entries(ask, "thread/turns/list", params):
            yield turn
    except RpcError as error:
        if "not materialized" not in error.message:  # That is said of a thread that has had no turn.
            raise
