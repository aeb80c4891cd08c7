"""Storing a thread's changes, in one epoch."""

import contextlib
import pickle
from collections.abc import Iterable, Iterator

from psycopg import AsyncConnection

from appserver.store.postgres.changes import RolloutChange, Shown
from appserver.store.postgres.connections import Database, rows, transaction
from appserver.store.postgres.local_copies import Copy, Mark
from appserver.store.postgres.spool import Spool
from appserver.support.jsons import Json
from appserver.support.tasks import in_worker

QUICK_TO_INDEX = 32 << 10
SLOWEST_BYTES_A_SECOND = 100_000  # Of the link and the database together.

WRITE = """
select case when appserver.write(
    %(id)s, %(epoch)s, %(serial)s, %(start)s, %(data)s, %(running)s, %(lease_seconds)s, %(deadline)s,
    row(
        %(summary_id)s, %(archived)s, %(listed)s, %(parent_id)s, %(source_kind)s, %(cwd_digest)s, %(provider_digest)s,
        %(created_at)s, %(updated_at)s, %(recency_at)s, %(summary)s, %(labels)b, false, false, null
    )::appserver.summaries,
    %(preview)s, %(preview_grams)s, %(reverted)b, %(turn_ids)b, %(texts)b, %(caseless)b, %(grams)b
) then %(waiting)s::boolean is null or appserver.note_work(%(id)s, %(serial)s, %(waiting)s, %(runnable)s) else false end
"""
LAST_STORED = """
select start + length(data), epoch, serial from appserver.pieces
where thread_id = %s and start >= %s and epoch = %s and serial > %s order by start desc limit 1
"""


class _Parked:
    """The pieces of a long change, in a temporary file. With their rows for search they are several times its size."""

    def __init__(self, pieces: Iterable[tuple[range, Json]]) -> None:
        self.spool = Spool()
        self._places = [(self.spool.append(data), len(data)) for data in map(pickle.dumps, pieces)]

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[tuple[range, Json]]:
        return (pickle.loads(self.spool.read(*place)) for place in self._places)


class Writer:
    """What one server has stored of one thread since it took it. It sends one change at a time."""

    def __init__(self, database: Database, thread_id: str, epoch: int, copy: Copy, lease_seconds: float) -> None:
        self.thread_id = thread_id
        self.epoch = epoch
        self.copy = copy
        self.running: str | None = None  # The turn that it has taken the lease for.
        self.in_doubt = False  # The last change got no answer, so the store may hold more than `size` says.
        self.unanswered = False  # Besides, it had been given a connection to go by.
        self.taken = False  # Another server has the thread.
        self._database = database
        self._lease_seconds = lease_seconds
        self._serial = 0
        self._disowned = 0  # The last serial before the spool was cut.
        self._shown = Shown()

    @property
    def size(self) -> int:
        """How many bytes are known to be stored."""
        return self.copy.mark.size

    async def write(self, change: RolloutChange, retry: bool = True) -> None:
        """In one transaction. It replaces whatever is in doubt. It may find that the thread is taken."""
        size = to_send = change.end - change.start
        pieces: list[tuple[range, Json]] | _Parked
        if size + len(change.shown.beyond(self._shown).preview or "") < QUICK_TO_INDEX:
            pieces = list(change.pieces(self._shown))
        else:
            pieces = await in_worker(_Parked, change.pieces(self._shown), urgent=True)
            to_send += pieces.spool.size
        first_serial = self._serial + 1
        self._serial += len(pieces)
        self.in_doubt, self.unanswered, self._shown = True, False, Shown()

        async def send(connection: AsyncConnection, deadline: float) -> bool:
            self.unanswered = True
            async with transaction(connection) if len(pieces) > 1 else contextlib.nullcontext():
                for serial, (span, values) in enumerate(pieces, first_serial):
                    [(stored,)] = await rows(connection, WRITE, self._values(serial, span, deadline, values))
                    if not stored:
                        break
            return bool(stored)

        if not await self._database.run(send, "writes", to_send / SLOWEST_BYTES_A_SECOND, retry):
            self.taken = True
            return
        self.in_doubt, self.running, self._shown = False, change.running, change.shown
        if size:
            self.copy.mark = Mark(change.end, self.epoch, self._serial)

    def disown(self) -> None:
        """The spool has been cut, so whatever is in doubt may no longer be what the spool holds."""
        self._disowned = self._serial

    async def settle(self) -> None:
        """Once the thread has been taken: find out how much was stored before that, with its reply lost."""
        if self.in_doubt:
            values = [self.thread_id, self.size, self.epoch, self._disowned]
            for found in await self._database.read(LAST_STORED, values, "writes"):
                self.copy.mark = Mark(*found)
            self.in_doubt = False

    async def check(self) -> None:
        """Find out whether the thread has been taken."""
        query = "select true from appserver.threads where id = %s and epoch = %s"
        self.taken |= not await self._database.read(query, [self.thread_id, self.epoch], "writes")

    def _values(self, serial: int, span: range, deadline: float, values: Json) -> Json:
        return values | {
            "id": self.thread_id,
            "summary_id": self.thread_id if values["summary"] else None,
            "epoch": self.epoch,
            "serial": serial,
            "start": span.start,
            "data": self.copy.spool.read(span.start, len(span)),
            "lease_seconds": self._lease_seconds,
            "deadline": deadline,
        }
