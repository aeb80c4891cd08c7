"""`fuzzyFileSearch`: finding files by a few of their letters."""

import heapq
import os

import anyio.from_thread
import anyio.to_thread

from appserver.methods.call import Call, SearchSession
from appserver.protocol.base import Empty
from appserver.protocol.errors import RpcError
from appserver.protocol.fs import (
    FileMatch,
    SearchParams,
    SearchResponse,
    SearchSessionParams,
    SearchStartParams,
    SearchUpdateParams,
)
from appserver.support.fuzzy import best_matches
from appserver.support.ignore_rules import MAX_PATHS, WALK_SECONDS, FolderTree, walk

MAX_MATCHES = 50
MAX_QUERY = 1000


async def search(call: Call, params: SearchParams) -> SearchResponse:
    """A search ends, having found nothing, when a later one has the same `cancellationToken`."""
    tokens, token = call.owned.search_tokens, params.cancellation_token
    with anyio.CancelScope() as scope:
        if token is not None:
            if token in tokens:
                tokens[token].cancel()
            tokens[token] = scope
        try:
            return {"files": await _matches(call, SearchSession(params.roots), params.query)}
        finally:
            if token is not None and tokens.get(token) is scope:
                del tokens[token]
    return {"files": []}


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
    files = await _matches(call, session, params.query) if session.query == params.query else []
    if session.query == params.query and call.owned.searches.get(params.session_id) is session:
        ids = {"sessionId": params.session_id}
        notify = call.connection.notify
        call.then(lambda: notify("fuzzyFileSearch/sessionUpdated", ids | {"query": params.query, "files": files}))
        call.then(lambda: notify("fuzzyFileSearch/sessionCompleted", ids))
    return {}


async def stop_session(call: Call, params: SearchSessionParams) -> Empty:
    call.owned.searches.pop(params.session_id, None)
    return {}


async def _matches(call: Call, session: SearchSession, query: str) -> list[FileMatch]:
    if len(query) > MAX_QUERY:
        raise RpcError(f"query must not be over {MAX_QUERY} characters")
    if not query.split():
        return []
    if session.trees is None:
        session.trees = await anyio.to_thread.run_sync(_walk_all, session.roots, abandon_on_cancel=True)
        for root in (root for root, tree in session.trees.items() if not tree.whole):
            limit = f"it stops after {MAX_PATHS:,} paths or {WALK_SECONDS} s"
            message = f"File search left out the deepest folders of {root}: {limit}."
            call.connection.notify("warning", {"threadId": None, "message": message})
    return await anyio.to_thread.run_sync(_find, session.trees, query, abandon_on_cancel=True)


def _walk_all(roots: list[str]) -> dict[str, FolderTree]:
    return {root: walk(root, anyio.from_thread.check_cancelled) for root in dict.fromkeys(roots)}


def _find(trees: dict[str, FolderTree], query: str) -> list[FileMatch]:
    found: list[FileMatch] = [
        {
            "root": root,
            "path": path,
            "file_name": os.path.basename(path),
            "match_type": "directory" if path in tree.folders else "file",
            "score": score,
            "indices": indices,
        }
        for root, tree in trees.items()
        for path, score, indices in best_matches(query, tree.names, anyio.from_thread.check_cancelled)
    ]
    return heapq.nsmallest(MAX_MATCHES, found, key=lambda file: (-file["score"], file["path"]))
