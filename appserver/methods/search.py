"""`fuzzyFileSearch`: finding files by a few of their letters."""

import heapq
import os
from dataclasses import dataclass

import anyio.to_thread

from appserver.methods.call import Call
from appserver.protocol.base import Empty
from appserver.protocol.errors import RpcError
from appserver.protocol.search import (
    FileMatch,
    SearchParams,
    SearchResponse,
    SearchSessionParams,
    SearchStartParams,
    SearchUpdateParams,
)
from appserver.support.fuzzy import fuzzy_match
from appserver.support.unignored import unignored

MAX_MATCHES = 50
MAX_QUERY = 1000

Listing = dict[str, list[tuple[str, bool]]]  # For each root: relative paths, and whether each is a folder.


@dataclass
class SearchSession:
    roots: list[str]
    query: str = ""
    listing: Listing | None = None  # The folders are walked once, as the user types.


async def search(call: Call, params: SearchParams) -> SearchResponse:
    return {"files": await _matches(SearchSession(params.roots), params.query)}


async def start_session(call: Call, params: SearchStartParams) -> Empty:
    if not params.session_id:
        raise RpcError("sessionId must not be empty")
    call.owned.searches[params.session_id] = SearchSession(params.roots)
    return {}


async def update_session(call: Call, params: SearchUpdateParams) -> Empty:
    if not (session := call.owned.searches.get(params.session_id)):
        raise RpcError(f"fuzzy file search session not found: {params.session_id}")
    session.query = params.query
    await call.queue(f"search {id(session)}")
    files = await _matches(session, params.query) if session.query == params.query else []
    if session.query == params.query and call.owned.searches.get(params.session_id) is session:
        ids = {"sessionId": params.session_id}
        notify = call.connection.notify
        call.then(lambda: notify("fuzzyFileSearch/sessionUpdated", ids | {"query": params.query, "files": files}))
        call.then(lambda: notify("fuzzyFileSearch/sessionCompleted", ids))
    return {}


async def stop_session(call: Call, params: SearchSessionParams) -> Empty:
    call.owned.searches.pop(params.session_id, None)
    return {}


async def _matches(session: SearchSession, query: str) -> list[FileMatch]:
    def find() -> list[FileMatch]:
        if session.listing is None:
            session.listing = {root: list(unignored(root)) for root in session.roots}
        found: list[FileMatch] = [
            {
                "root": root,
                "path": path,
                "file_name": os.path.basename(path),
                "match_type": "directory" if is_folder else "file",
                "score": match[0],
                "indices": match[1],
            }
            for root, paths in session.listing.items()
            for path, is_folder in paths
            if (match := fuzzy_match(words, path))
        ]
        return heapq.nsmallest(MAX_MATCHES, found, key=lambda file: (-file["score"], file["path"]))

    if len(query) > MAX_QUERY:
        raise RpcError(f"query must not be over {MAX_QUERY} characters")
    words = query.lower().split()
    return await anyio.to_thread.run_sync(find) if words else []
