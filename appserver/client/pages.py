"""Reading lists that come a page at a time, and a thread's history above all."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from appserver.client.errors import ThreadEmpty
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


async def stored_turns(ask: Ask, thread_id: str, view: str, direction: str) -> AsyncIterator[Json]:
    """A thread that has had no prompt has none."""
    params = {"threadId": thread_id, "sortDirection": direction, "itemsView": view, "limit": TURNS_AT_ONCE}
    params["includeUsage"] = True  # For a turn that ended while the link was down. The reference ignores it.
    with contextlib.suppress(ThreadEmpty):
        async for turn in entries(ask, "thread/turns/list", params):
            yield turn


def newest_turns(ask: Ask, thread_id: str, view: str = "full") -> AsyncIterator[Json]:
    return stored_turns(ask, thread_id, view, "desc")
