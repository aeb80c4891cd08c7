"""Listing and searching threads."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from appserver.config.settings import absolute_cwd
from appserver.methods.call import Call
from appserver.methods.paging import bad_cursor, make_cursor, page_size, read_cursor
from appserver.protocol.base import PageParams
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.protocol.history import (
    Occurrence,
    OccurrencesParams,
    OccurrencesResponse,
    ThreadListParams,
    ThreadListResponse,
    ThreadSearchParams,
    ThreadSearchResponse,
)
from appserver.protocol.threads import LoadedListResponse
from appserver.rollout.message_search import snippets, utterances
from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import Summary
from appserver.store.query import Query, SortKey
from appserver.support.clock import is_thread_id
from appserver.support.tasks import in_worker
from appserver.support.text import fingerprint

INTERACTIVE = ("cli", "vscode")  # The sources that a list shows unless it is asked for others.
MAX_TERM = 1000


async def loaded(call: Call, params: PageParams) -> LoadedListResponse:
    if params.cursor and not is_thread_id(params.cursor):
        raise bad_cursor(params.cursor)
    ids = sorted(thread_id for thread_id in call.manager.loaded if thread_id > (params.cursor or ""))
    page = ids if params.limit is None else ids[: max(1, params.limit)]
    return {"data": page, "nextCursor": page[-1] if len(page) < len(ids) else None}


async def stored(call: Call, params: ThreadListParams) -> ThreadListResponse:
    if params.originators:
        raise RpcError("originator filtering is not supported by the local app-server", INVALID_PARAMS)
    filed = params.section_id or params.project_id or params.attached_to_thread_id  # No thread of ours is.
    if filed or params.included_thread_ids == []:
        return {"data": [], "nextCursor": None, "backwardsCursor": None, "readStates": {}}
    of_a_parent = params.parent_thread_id or params.ancestor_thread_id
    query = replace(
        _query(params),
        cwds={absolute_cwd(cwd) for cwd in ([params.cwd] if isinstance(params.cwd, str) else params.cwd or ())},
        providers=params.model_providers or (),
        source_kinds=params.source_kinds or (() if of_a_parent else INTERACTIVE),
        included_ids=set(params.included_thread_ids or ()),
        excluded_ids=set(params.excluded_thread_ids or ()),
        title_part=params.search_term,
        parent_id=params.parent_thread_id,
        ancestor_id=params.ancestor_thread_id,
    )
    page, following, first = await _page(call, query)
    return {
        "data": [call.manager.as_loaded(summary.thread) for summary in page],
        "nextCursor": following,
        "backwardsCursor": first,
        "readStates": {summary.thread["id"]: summary.read_state for summary in page},
    }


async def search(call: Call, params: ThreadSearchParams) -> ThreadSearchResponse:
    page, following, first = await _page(call, replace(_query(params), said=_term(params.search_term, "thread/search")))
    return {
        "data": [{"thread": call.manager.as_loaded(found.thread), "snippet": found.snippet or ""} for found in page],
        "nextCursor": following,
        "backwardsCursor": first,
    }


async def search_occurrences(call: Call, params: OccurrencesParams) -> OccurrencesResponse:
    term = _term(params.search_term, "thread/searchOccurrences")
    scope = f"{params.thread_id} {fingerprint(term)}"
    [skipped] = read_cursor(params.cursor, scope, int) if params.cursor else [0]
    if not 0 <= skipped < 1 << 32:
        raise bad_cursor(params.cursor or "")
    rollout = await call.manager.view(params.thread_id)
    call.release()
    end = skipped + page_size(params.limit)
    found = await in_worker(lambda: list(itertools.islice(_occurrences(rollout, term), skipped, end + 1)))
    return {"data": found[: end - skipped], "nextCursor": make_cursor(scope, end) if found[end - skipped :] else None}


def _query(params: ThreadListParams | ThreadSearchParams) -> Query:
    """It asks for one more than a page, to know where the next begins."""
    key: SortKey = "created_at" if params.sort_key == "section_position" else params.sort_key
    start = None
    if params.cursor:
        time, thread_id = read_cursor(params.cursor, key, int, str)
        start = min(time, 1 << 62), thread_id
    kinds = params.source_kinds or INTERACTIVE
    return Query(
        page_size(params.limit) + 1, params.archived, key, params.sort_direction == "desc", start, source_kinds=kinds
    )


async def _page(call: Call, query: Query) -> tuple[list[Summary], str | None, str | None]:
    """With the cursors of the next page and of this one."""
    found = await call.manager.store.select(query)
    size = query.count - 1

    def cursor_at(position: int) -> str | None:
        return make_cursor(query.key, *query.position(found[position])) if position < len(found) else None

    return found[:size], cursor_at(size), cursor_at(0)


def _term(given: str, method: str) -> str:
    if not (term := given.strip()):
        raise RpcError(f"{method} requires a non-empty searchTerm")
    if len(term) > MAX_TERM:
        raise RpcError(f"searchTerm must not be over {MAX_TERM} characters")
    return term


def _occurrences(rollout: Rollout, term: str) -> Iterator[Occurrence]:
    for said in utterances(rollout):
        for snippet in snippets(said.text, term):
            # Clients count as JavaScript does, in UTF-16 code units.
            start, end = (len(snippet.text[:at].encode("utf-16-le")) // 2 for at in (snippet.start, snippet.end))
            yield {
                "turnId": said.turn_id,
                "itemId": said.item_id,
                "snippet": snippet.text,
                "snippetMatchRange": {"start": start, "end": end},
                "turnCursor": make_cursor(rollout.header.id, said.turn_id),
            }
