"""Subscribing again on a new connection, and reading what happened in between."""

import contextlib

from appserver.client.heard import HeardTurn
from appserver.client.pages import Ask, newest_turns
from appserver.protocol.errors import RpcError
from appserver.support.jsons import Json


async def rejoin(ask: Ask, thread_id: str, config: Json | None) -> None:
    """A thread that was unloaded meanwhile gets its `config` again, which is not stored and may hold restrictions."""
    params: Json = {"threadId": thread_id, "excludeTurns": True, "replay": True}
    if config and (await ask("thread/read", {"threadId": thread_id}))["thread"]["status"]["type"] == "notLoaded":
        params["config"] = config
    await ask("thread/resume", params)


async def turns_since(ask: Ask, thread_id: str, heard: HeardTurn) -> list[Json]:
    """The turns that the client has not heard to their end, oldest first, as far as the history has them."""
    newer: list[Json] = []
    with contextlib.suppress(RpcError):  # The thread is ephemeral, or has been deleted.
        async for turn in newest_turns(ask, thread_id):
            if turn["id"] == heard.id:
                return newer if heard.ended else [turn, *newer]
            newer.insert(0, turn)
    return [] if heard.id else newer  # Once the last turn heard is gone, nothing tells the old ones from the new.


def lost_turn(turn_id: str, reason: str) -> Json:
    """Stands for a turn whose end will never be heard, so that nobody waits for it."""
    message = f"The link to the server dropped, and the turn cannot be followed: {reason}"
    error = {"message": message, "codexErrorInfo": "other", "additionalDetails": None}
    return {"id": turn_id, "items": [], "status": "failed", "error": error}
