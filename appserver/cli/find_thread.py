"""Finding stored threads by what a person types, in whichever store is configured."""

import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import TypeVar

import anyio

from appserver.cli.terminal.formatting import progress
from appserver.config.layers import ConfigSource
from appserver.protocol.errors import RpcError
from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import Summary
from appserver.store.choice import choosing_store
from appserver.store.query import Query
from appserver.store.store import Store
from appserver.support.clock import is_thread_id
from appserver.support.text import printable

T = TypeVar("T")

EVERYTHING = Query(count=1 << 30, key="updated_at", unlisted_too=True)
SHORT_ID = 8  # Characters, unless more are needed.
SHOWN = 10


def with_store(source: ConfigSource, work: Callable[[Store], Awaitable[T]]) -> T:
    async def run() -> T:
        async with choosing_store(source) as chosen:
            return await work(chosen.get())

    return anyio.run(run)


def thread_id_of(source: ConfigSource, given: str) -> str:
    """For a command that will change the thread, and so takes no part of an id that a slip could match."""
    if is_thread_id(given):
        return given
    return with_store(source, lambda store: find_id(store, given, shortest=SHORT_ID))


async def every_thread(store: Store, query: Query = EVERYTHING) -> list[Summary]:
    """Archived or not, the most recently used first."""
    with progress("Reading the threads"):
        found = await store.select(query) + await store.select(replace(query, archived=True))
    return sorted(found, key=query.position, reverse=True)


async def matching_id(store: Store, given: str, shortest: int = 1) -> str | None:
    """By its id, its name, the end of its id, or any part of its id that has at least `shortest` characters."""
    part = given.lower()
    if not given:
        return None
    if is_thread_id(part):
        return part
    found = _ids(await every_thread(store, replace(EVERYTHING, name=given)))
    if not found and len(part) >= shortest:
        holding = _ids(await every_thread(store, replace(EVERYTHING, id_part=part)))
        ending = [thread_id for thread_id in holding if len(part) >= SHORT_ID and thread_id.endswith(part)]
        found = ending or holding
    if len(found) > 1:
        newest = "".join(f"\n  {thread_id}" for thread_id in found[:SHOWN])
        more = "\n  …" if len(found) > SHOWN else ""
        raise RpcError(f"{len(found)} threads match `{given}`:{newest}{more}")
    return found[0] if found else None


async def find_id(store: Store, given: str, shortest: int = 1) -> str:
    if not (thread_id := await matching_id(store, given, shortest)):
        raise RpcError(f"no thread matches `{given}`; `appserver threads` lists them")
    return thread_id


async def find_thread(store: Store, given: str) -> Rollout:
    """To read. Any damage is reported on stderr."""
    thread_id = await find_id(store, given)
    with progress("Reading the thread"):
        rollout = await store.view(thread_id)
    if rollout.warning:
        print(f"appserver: {printable(rollout.warning)}", file=sys.stderr)
    return rollout


def short_ids(ids: Iterable[str]) -> dict[str, str]:
    """For each id, an ending that no other has. Ids begin with the time, so their beginnings are all alike."""
    shortened: dict[str, str] = {}
    left, length = set(ids), SHORT_ID
    while left:
        endings = Counter(thread_id[-length:] for thread_id in left)
        shortened |= {thread_id: thread_id[-length:] for thread_id in left if endings[thread_id[-length:]] == 1}
        left, length = left - shortened.keys(), length + 1
    return shortened


def families(summaries: list[Summary]) -> dict[str, list[Summary]]:
    """Each thread that has no stored parent, by its id, followed by its sub-agents and theirs."""
    by_id = {summary.thread["id"]: summary for summary in summaries}
    children: dict[str | None, list[Summary]] = {}
    for summary in summaries:
        parent = summary.thread["parentThreadId"]
        children.setdefault(parent if parent in by_id else None, []).append(summary)
    grouped = {}
    for root in children.get(None, ()):
        members = [root]
        for member in members:  # It grows as it is walked.
            members += children.get(member.thread["id"], ())
        grouped[root.thread["id"]] = members
    return grouped


def title(summary: Summary) -> str:
    thread = summary.thread
    mark = "(sub-agent) " if thread["parentThreadId"] else "(fork) " if thread["forkedFromId"] else ""
    return mark + (thread["name"] or thread["preview"])[:200]


def _ids(summaries: list[Summary]) -> list[str]:
    return [summary.thread["id"] for summary in summaries]
