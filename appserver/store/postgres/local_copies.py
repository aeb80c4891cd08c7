"""This server's copies of the threads that it has had, so that it fetches and folds only what is new."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

import anyio

from appserver.rollout.fold.fold import Fold
from appserver.rollout.format.header import Header
from appserver.rollout.format.records import MALFORMED, decode
from appserver.rollout.log import lines
from appserver.rollout.rollout import Folded, Rollout
from appserver.store.postgres.connections import Database, key
from appserver.store.postgres.spool import Spool, SpooledLog
from appserver.store.store import NotStored
from appserver.support.jsons import loads, packed
from appserver.support.tasks import in_worker

MOST_THREADS = 64
MOST_BYTES = 256 << 20  # The newest copy is kept whatever its size, as a client may be paging through it.
FETCH_BYTES = 2 << 20
WORTH_A_CHECKPOINT = 256 << 10

# A piece is never changed, and is removed only with all that follow it. So if a copy's last piece is still there, the
# whole copy is good.
FETCH = """
select threads.size, archived, case when leased_until > clock_timestamp() then running end,
    (select text from appserver.titles where thread_id = threads.id and kind = 'name'),
    (select array[start + length(data), epoch, serial] from appserver.pieces
     where thread_id = threads.id and start < %(size)s order by start desc limit 1),
    new.data, new.last
from appserver.threads join appserver.summaries using (id), lateral (
    select string_agg(data, '' order by start) as data, max(array[start + length(data), epoch, serial]) as last
    from appserver.pieces where thread_id = threads.id and start >= %(size)s and start < %(until)s
) as new
where id = %(id)s
"""


class Mark(NamedTuple):
    """Where a piece ends, and which write stored it."""

    size: int = 0
    epoch: int = 0
    serial: int = 0


class ThreadFacts(NamedTuple):
    """What the store knows of a thread beyond its records."""

    name: str | None
    archived: bool
    running: str | None


@dataclass
class Copy:
    """One thread's bytes. Those up to `mark` were in the store, and any after it may never have got there."""

    spool: Spool = field(default_factory=Spool)
    mark: Mark = field(default_factory=Mark)
    checkpoint: tuple[int, bytes] = (0, b"")  # The fold of the first so many bytes.

    def header(self, thread_id: str) -> Header:
        records = decode(lines(SpooledLog(self.spool), chunk=16 << 10))
        with contextlib.suppress(StopIteration, *MALFORMED):
            return Header.parse(next(line for _, line in records if line)["payload"], thread_id)
        raise OSError(f"the first line of thread {thread_id} is damaged in the store")

    def folded(self, header: Header) -> Folded:
        """Work for a worker thread. Each caller gets a fold of their own."""
        covered, data = self.checkpoint
        known = None
        if data:
            number, state = loads(data)
            known = Folded(Fold.restored(header, state), covered, number)
        folded = Rollout(header, SpooledLog(self.spool), known).folded
        assert folded
        if folded.size - covered >= WORTH_A_CHECKPOINT:
            self.checkpoint = folded.size, packed([folded.number, folded.fold.state()])
        return folded


class Copies:
    """The copies that no writer is using, the most recently used last."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._kept: dict[str, Copy] = {}
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def current(self, thread_id: str) -> AsyncIterator[tuple[Copy, ThreadFacts]]:
        """A copy that is up to date, and stays as it is during the block. Raises NotStored."""
        async with self._locks.setdefault(thread_id, anyio.Lock(fast_acquire=True)):
            copy = self._kept.get(thread_id) or Copy()
            if copy.spool.size != copy.mark.size:  # Someone may still be reading the rest, so it is not overwritten.
                copy = Copy(await in_worker(copy.spool.beginning, copy.mark.size), copy.mark, copy.checkpoint)
            copy, facts = await self._catch_up(thread_id, copy)
            self.keep(thread_id, copy)
            try:
                yield copy, facts
            except BaseException:
                self.forget(thread_id)  # A worker may still be folding it.
                raise

    def keep(self, thread_id: str, copy: Copy) -> None:
        self.forget(thread_id)
        self._kept[thread_id] = copy
        while len(self._kept) > 1 and self._too_much():
            del self._kept[next(iter(self._kept))]

    def forget(self, thread_id: str) -> None:
        self._kept.pop(thread_id, None)

    def _too_much(self) -> bool:
        return len(self._kept) > MOST_THREADS or sum(copy.spool.size for copy in self._kept.values()) > MOST_BYTES

    async def _catch_up(self, thread_id: str, copy: Copy) -> tuple[Copy, ThreadFacts]:
        while True:
            held = copy.mark.size
            wanted = {"id": key(thread_id), "size": held, "until": held + FETCH_BYTES}
            if not (found := await self._database.read(FETCH, wanted)):
                self.forget(thread_id)
                raise NotStored(thread_id)
            [(size, archived, running, name, last_held, data, last_fetched)] = found
            if Mark(*last_held or ()) != copy.mark:
                copy = Copy()
                continue
            if data:
                copy.spool.append(data)
                copy.mark = Mark(*last_fetched)
            if copy.mark.size == size:
                return copy, ThreadFacts(name and name.decode(), archived, running and running.decode())
            if not data:
                raise OSError(f"the store lacks the bytes of thread {thread_id} from {held} on")
