"""Lists of threads."""

import heapq
import itertools
from collections.abc import Callable, Iterator

import anyio.to_thread

from appserver.config.settings import absolute_cwd
from appserver.methods.call import Call
from appserver.methods.paging import bad_cursor, make_cursor, page_size, read_cursor
from appserver.protocol.base import PageParams
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.protocol.history import ThreadListParams, ThreadListResponse
from appserver.protocol.threads import LoadedListResponse, WireThread
from appserver.rollout.summary import Summary
from appserver.store.files.layout import is_thread_id
from appserver.store.files.names import give_name
from appserver.store.files.store import Store
from appserver.store.files.tables import Scan, SortKey
from appserver.support.jsons import Json


async def loaded(call: Call, params: PageParams) -> LoadedListResponse:
    if params.cursor and not is_thread_id(params.cursor):
        raise bad_cursor(params.cursor)
    ids = sorted(thread_id for thread_id in call.manager.loaded if thread_id > (params.cursor or ""))
    page = ids if params.limit is None else ids[: max(1, params.limit)]
    return {"data": page, "nextCursor": page[-1] if len(page) < len(ids) else None}


async def stored(call: Call, params: ThreadListParams) -> ThreadListResponse:
    if params.originators:
        raise RpcError("originator filtering is not supported by the local app-server", INVALID_PARAMS)
    if params.section_id or params.project_id or params.attached_to_thread_id:  # No thread of ours is in any of them.
        return {"data": [], "nextCursor": None, "backwardsCursor": None, "readStates": {}}
    key: SortKey = "created_at" if params.sort_key == "section_position" else params.sort_key
    manager = call.manager
    size = page_size(params.limit)
    start = None
    if params.cursor:
        time, thread_id = read_cursor(params.cursor, key, int, str)
        start = min(time, 1 << 62), thread_id
    scan = Scan(params.archived, key, params.sort_direction == "desc", start)
    live = [manager.summarize(t.rollout) for t in manager.loaded.values() if t.rollout.on_disk]
    found = await anyio.to_thread.run_sync(_find, manager.store, scan, live, params, size + 1)
    return {
        "data": [summary.thread for summary in found[:size]],
        "nextCursor": make_cursor(key, *_place(scan, found[size])) if len(found) > size else None,
        "backwardsCursor": make_cursor(key, *_place(scan, found[0])) if found else None,
        "readStates": {summary.thread["id"]: summary.read_state for summary in found[:size]},
    }


def _find(store: Store, scan: Scan, live: list[Summary], params: ThreadListParams, count: int) -> list[Summary]:
    """Loaded threads are as their owner has them, and the rest as the index does."""
    names = store.names.all()
    loaded_ids = {summary.thread["id"] for summary in live}
    wanted = _filter(params, set(store.index.descendants(ancestor) if (ancestor := params.ancestor_thread_id) else ()))
    ahead = [s for s in live if not scan.archived and (not scan.start or _reached(scan, s))]
    ahead.sort(key=lambda summary: _place(scan, summary), reverse=scan.descending)

    def take(indexed: Iterator[Summary]) -> list[Summary]:
        merged = heapq.merge(ahead, indexed, key=lambda summary: _place(scan, summary), reverse=scan.descending)
        return list(itertools.islice(filter(keep, merged), count))

    def keep(summary: Summary) -> bool:
        thread = summary.thread
        give_name(thread, names)
        return summary.listed and wanted(thread)

    return store.index.scan(scan, loaded_ids, take)


def _place(scan: Scan, summary: Summary) -> tuple[int, str]:
    return getattr(summary, scan.key), summary.thread["id"]


def _reached(scan: Scan, summary: Summary) -> bool:
    assert scan.start
    return _place(scan, summary) <= scan.start if scan.descending else _place(scan, summary) >= scan.start


def _filter(params: ThreadListParams, descendants: set[str]) -> Callable[[WireThread], bool]:
    cwds = {absolute_cwd(cwd) for cwd in ([params.cwd] if isinstance(params.cwd, str) else params.cwd or ())}
    parent = params.parent_thread_id
    ancestor = params.ancestor_thread_id
    term = params.search_term
    kinds = set(params.source_kinds or (() if parent or ancestor else ("cli", "vscode")))
    excluded = set(params.excluded_thread_ids or ())
    return lambda thread: (
        thread["id"] not in excluded
        and (not cwds or thread["cwd"] in cwds)
        and (not term or term in thread["preview"] or term in (thread["name"] or ""))
        and (not params.model_providers or thread["modelProvider"] in params.model_providers)
        and (not kinds or not kinds.isdisjoint(_source_kinds(thread["source"])))
        and (not parent or thread["parentThreadId"] == parent)
        and (not ancestor or thread["id"] in descendants)
    )


def _source_kinds(source: str | Json) -> tuple[str, ...]:
    match source:
        case str():
            return (source,)
        case {"subAgent": "review" | "compact" as kind}:
            return "subAgent", f"subAgent{kind.capitalize()}"
        case {"subAgent": {"thread_spawn": _}}:
            return "subAgent", "subAgentThreadSpawn"
        case {"subAgent": _}:
            return "subAgent", "subAgentOther"
    return ("unknown",)
