"""Finding the thread that a person last used, for commands that are given none."""

import os

from appserver.client.pages import Ask
from appserver.support.jsons import Json

TOP_LEVEL_SOURCES = ["cli", "vscode", "exec", "appServer", "unknown"]  # Every kind of thread but a sub-agent's.
RECENT = 100


async def latest_thread(ask: Ask, folder: str | None) -> str | None:
    """The newest of that folder, or of any.

    A thread's folder is stored as it was typed, perhaps through a link. A list can only match a spelling, so the most
    recent threads are compared here by where their folders lead.
    """

    async def newest(limit: int, spellings: list[str] | None = None) -> list[Json]:
        query = {"sourceKinds": TOP_LEVEL_SOURCES, "sortKey": "updated_at", "limit": limit, "cwd": spellings}
        return list((await ask("thread/list", query))["data"])

    if folder is None:
        found = await newest(1)
    else:
        real = os.path.realpath(folder)
        found = [thread for thread in await newest(RECENT) if _leads_to(thread["cwd"], real)]
        spellings = [path for path in (folder, real, os.environ.get("PWD")) if path and _leads_to(path, real)]
        found = found or await newest(1, spellings)
    return str(found[0]["id"]) if found else None


def _leads_to(path: str, real: str) -> bool:
    return "\0" not in path and os.path.realpath(path) == real
