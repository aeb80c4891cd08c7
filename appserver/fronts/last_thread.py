"""Finding the thread that a person last used, for commands that are given none."""

import os

from appserver.client.pages import Ask
from appserver.config.caller import Caller
from appserver.support.jsons import Json

TOP_LEVEL_SOURCES = ["cli", "vscode", "exec", "appServer", "unknown"]  # Every kind of thread but a sub-agent's.
RECENT = 100


async def latest_thread(ask: Ask, folder: str | None) -> str | None:
    found = await recent_threads(ask, folder, 1)
    return str(found[0]["id"]) if found else None


async def recent_threads(ask: Ask, folder: str | None, count: int = RECENT) -> list[Json]:
    """The newest of that folder, or of any.

    A thread's folder is stored as it was typed, perhaps through a link. A list can only match a spelling, so the most
    recent threads are compared here by where their folders lead.
    """

    async def newest(limit: int, spellings: list[str] | None = None) -> list[Json]:
        query = {"sourceKinds": TOP_LEVEL_SOURCES, "sortKey": "updated_at", "limit": limit, "cwd": spellings}
        return list((await ask("thread/list", query))["data"])

    if folder is None:
        return await newest(count)
    real = os.path.realpath(folder)
    found = {thread["id"]: thread for thread in await newest(RECENT) if _leads_to(thread["cwd"], real)}
    if len(found) < count:
        spellings = [
            path for path in (folder, real, Caller.of_this_process().variable("PWD")) if path and _leads_to(path, real)
        ]
        found |= {thread["id"]: thread for thread in await newest(count, spellings)}
    return list(found.values())[:count]


def _leads_to(path: str, real: str) -> bool:
    return "\0" not in path and os.path.realpath(path) == real
