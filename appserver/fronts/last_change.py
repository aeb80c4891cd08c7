"""What "undo" and "diff" mean to a person, who names no turn: the last turn that changed files."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from appserver.protocol.errors import RpcError
from appserver.support.jsons import Json

Ask = Callable[[str, Json], Awaitable[Any]]  # Makes a request.

RESTORED = {"add": "brought back", "update": "changed back", "delete": "removed"}


async def last_diff(ask: Ask, thread_id: str) -> Json | None:
    async for turn_id in _newest_first(ask, thread_id):
        result: Json = await ask("thread/files/diff", {"threadId": thread_id, "turnId": turn_id})
        if result["files"]:
            return result
    return None


async def undo_last(ask: Ask, thread_id: str, force: bool = False, dry_run: bool = False) -> Json | None:
    """A turn that has been undone has nothing left to restore, so each call goes one turn further back."""
    async for turn_id in _newest_first(ask, thread_id):
        params = {"threadId": thread_id, "beforeTurnId": turn_id}
        result: Json = await ask("thread/files/restore", params | {"dryRun": True})
        if result["files"] or result["conflicts"]:
            return result if dry_run else await ask("thread/files/restore", params | {"force": force})
    return None


async def _newest_first(ask: Ask, thread_id: str) -> AsyncIterator[str]:
    params: Json = {"threadId": thread_id, "sortDirection": "desc", "itemsView": "notLoaded"}
    while True:
        try:
            page = await ask("thread/turns/list", params)
        except RpcError as error:
            if "not materialized" in error.message:  # It has had no turn.
                return
            raise
        for turn in page["data"]:
            yield turn["id"]
        if not page.get("nextCursor"):
            return
        params["cursor"] = page["nextCursor"]
