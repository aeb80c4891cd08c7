"""Listing and searching threads."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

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
from appserver.rollout.fold.turns import StoredTurn
from appserver.rollout.message_search import Searchable, Snippet, message_ids, utterance_at
from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import Summary
from appserver.store.query import Query, SortKey
from appserver.support.clock import is_thread_id
from appserver.support.tasks import in_worker
from appserver.support.text import fingerprint

INTERACTIVE = ("cli", "vscode")  # The sources that a list shows unless it is asked for others.
MAX_TERM = 1000


class _Match(NamedTuple):
    """Where a term occurs. A cursor holds one, so that a page reads nothing that comes before it."""

    turn_id: str
    item_id: str
    position: int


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
        cwds={call.absolute(cwd) for cwd in ([params.cwd] if isinstance(params.cwd, str) else params.cwd or ())},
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
    start = _Match(*read_cursor(params.cursor, scope, str, str, int)) if params.cursor else None
    rollout = await call.manager.view(params.thread_id)
    call.release()
    history, size = rollout.fold.history, page_size(params.limit)
    if start:
        turn = history.find(start.turn_id)
        if not (turn and start.item_id in message_ids(turn) and 0 <= start.position < 1 << 32):
            raise bad_cursor(params.cursor or "")
    turns = history.turns.snapshot((start and history.position(start.turn_id)) or 0)
    matches = _matches(rollout, turns, term, start, call.owned.searched)
    found = await in_worker(lambda: list(itertools.islice(matches, size + 1)))
    following, _, call.owned.searched = found[size] if found[size:] else (None, None, None)
    return {"data": [shown for _, shown, _ in found[:size]], "nextCursor": following and make_cursor(scope, *following)}


def _query(params: ThreadListParams | ThreadSearchParams) -> Query:
    """It asks for one more than a page, to know where the next begins."""
    key: SortKey = "created_at" if params.sort_key == "section_position" else params.sort_key
    start = None
    if params.cursor:
        time, thread_id = read_cursor(params.cursor, key, int, str)
        start = min(time, 1 << 62), thread_id
    kinds = params.source_kinds or INTERACTIVE
    count, descending = page_size(params.limit) + 1, params.sort_direction == "desc"
    return Query(count, params.archived, key, descending, start, source_kinds=kinds, labels=params.labels or {})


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


def _matches(
    rollout: Rollout, turns: Iterator[StoredTurn], term: str, start: _Match | None, kept: Searchable | None
) -> Iterator[tuple[_Match, Occurrence, Searchable]]:
    """From `start` on, which is in the first of the turns. Each comes with its message."""
    for turn in turns:
        ids, turn_cursor = message_ids(turn), make_cursor(rollout.header.id, turn.id)
        for item_id in ids[ids.index(start.item_id) if start else 0 :]:
            source = rollout.header.id, turn.id, item_id, turn.items[item_id].places
            if not kept or kept.source != source:
                kept = Searchable("".join(said.text for said in utterance_at(rollout, turn, item_id)), source)
            for snippet in kept.snippets(term, start.position if start else 0):
                place = _Match(turn.id, item_id, snippet.position)
                yield place, _occurrence(place, snippet, turn_cursor), kept
            start = None


def _occurrence(match: _Match, snippet: Snippet, turn_cursor: str) -> Occurrence:
    # Clients count as JavaScript does, in UTF-16 code units.
    start, end = (len(snippet.text[:at].encode("utf-16-le")) // 2 for at in (snippet.start, snippet.end))
    return {
        "turnId": match.turn_id,
        "itemId": match.item_id,
        "snippet": snippet.text,
        "snippetMatchRange": {"start": start, "end": end},
        "turnCursor": turn_cursor,
    }
