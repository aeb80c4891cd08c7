"""The store that a fleet of servers shares."""

import contextlib
import time
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from typing import Literal

import anyio
from anyio.abc import TaskGroup
from psycopg import AsyncConnection

from appserver.protocol.errors import ThreadRefusal
from appserver.rollout.format.header import Header
from appserver.rollout.rollout import Folded, Rollout
from appserver.rollout.summary import Summary
from appserver.store.postgres import lists, schema, search_grams
from appserver.store.postgres.changes import RolloutChange
from appserver.store.postgres.connections import Address, Database, Row, key, raw, rows
from appserver.store.postgres.local_copies import Copies, Copy
from appserver.store.postgres.log import PostgresLog, PostgresRollout
from appserver.store.postgres.mailbox import PostgresMailbox
from appserver.store.postgres.spool import SpooledLog
from appserver.store.postgres.writer import Writer
from appserver.store.query import Query
from appserver.store.store import Archived, Busy, NotStored
from appserver.support.log import log
from appserver.support.tasks import in_worker, task_group

Purpose = Literal["write", "import", "archive", "unarchive", "delete"]

TAKE = "select * from appserver.take(%s, %s, %s)"
# It changes nothing, and is refused by a standby, by a database that is read-only, and to a role that may not write.
TRIAL_WRITE = "update appserver.threads set serial = serial where false"
LEASE_LEFT = """
select extract(epoch from leased_until - clock_timestamp())::float8 from appserver.threads
where id = %s and leased_until > clock_timestamp()
"""
# A thread that a turn has just left is passed over for a second, as its own server may be about to start the next.
CLAIM = """
update appserver.summaries set claimed_until = clock_timestamp() + interval '2 seconds'
where id = any(array(
    select id from appserver.summaries as summary
    where runnable and not archived and id != all(%s::text[])
        and coalesce(claimed_until < clock_timestamp(), true)
        and abs(updated_at - extract(epoch from clock_timestamp()) * 1000) > 1000
        and (select coalesce(leased_until < clock_timestamp(), true) from appserver.threads where id = summary.id)
    order by updated_at limit %s for no key update skip locked
))
returning id
"""
RENAME = """
insert into appserver.titles
select id, 'name', %s, %s from appserver.threads, appserver.check_deadline(%s) where id = %s for key share of threads
on conflict (thread_id, kind) do update set text = excluded.text, grams = excluded.grams
returning true
"""

RENEWALS_A_LEASE = 4

# It returns the threads that have been taken. A locked one is being written, which renews it too, or being taken.
RENEW = """
with held (id, epoch) as (select * from unnest(%s::text[], %s::bigint[])),
renewed as (
    update appserver.threads set leased_until = clock_timestamp() + %s * interval '1 second'
    where id in (
        select id from appserver.threads join held using (id, epoch) where running is not null
        for no key update of threads skip locked
    )
)
select id from held where not exists (select from appserver.threads where id = held.id and epoch = held.epoch)
"""


@contextlib.asynccontextmanager
async def open_postgres(url: str, lease_seconds: float) -> AsyncIterator["PostgresStore"]:
    async with task_group() as tasks:
        yield PostgresStore(url, tasks, lease_seconds)
        tasks.cancel_scope.cancel()


class PostgresStore:
    """A `Store`. Opening a thread raises its epoch, after which the database refuses whoever had it before."""

    def __init__(self, url: str, tasks: TaskGroup, lease_seconds: float) -> None:
        """It lasts until `tasks` is cancelled, and connects when first used, so a server can start in an outage."""
        self.database = Database(Address(url))
        self._tasks = tasks
        self._lease_seconds = lease_seconds
        self._copies = Copies(self.database)
        self._logs: dict[str, PostgresLog] = {}  # Those that are open, or closed with something left to send.
        self.mailbox = PostgresMailbox(self.database, self._logs)
        tasks.start_soon(self._live)

    async def create(self, header: Header, lines: Iterable[bytes] | None = None) -> Rollout:
        if lines is not None:
            return await self.add(header, lines)
        return self._adopt(header, self._new_writer(header.id))

    async def add(self, header: Header, lines: Iterable[bytes], archived: bool = False) -> Rollout:
        """Like `create`. Raises Busy if the store has a thread of that id."""
        writer = self._new_writer(header.id)
        try:
            folded = await self._extend(header, writer, lines, archived)
        except BaseException:
            if writer.in_doubt:  # An empty log takes back whatever may have been stored.
                writer.copy.spool.size = 0
                self._tasks.start_soon(self._adopt(header, writer).log.close)
            raise
        return self._adopt(header, writer, folded)

    async def extend(self, thread_id: str, size: int, lines: Iterable[bytes]) -> None:
        """Add lines that were written elsewhere. Raises Busy unless the thread is idle, and still of this size."""
        epoch = await self._take(thread_id, "import")
        async with self._copies.current(thread_id) as (copy, _):
            if copy.mark.size != size:
                raise Busy(thread_id)
            writer = Writer(self.database, thread_id, epoch, copy, self._lease_seconds)
            await self._extend(await in_worker(copy.header, thread_id), writer, lines)
            self._copies.keep(thread_id, copy)

    async def open(self, thread_id: str) -> Rollout:
        epoch = await self._take(thread_id, "write")
        async with self._copies.current(thread_id) as (copy, facts):
            header, folded = await in_worker(_read, copy, thread_id)
            self._copies.forget(thread_id)  # Its writer alone adds to it from now on.
        rollout = self._adopt(header, Writer(self.database, thread_id, epoch, copy, self._lease_seconds), folded)
        rollout.name = facts.name
        return rollout

    async def view(self, thread_id: str) -> Rollout:
        await self._finish_closing(thread_id)
        async with self._copies.current(thread_id) as (copy, facts):
            header, folded = await in_worker(_read, copy, thread_id)
            view = Rollout(header, SpooledLog(copy.spool), folded)
        view.name, view.archived = facts.name, facts.archived
        view.recover()
        view.seen_as_running(facts.running)
        return view

    async def name(self, thread_id: str) -> str | None:
        query = "select text from appserver.titles where thread_id = %s and kind = 'name'"
        return next((name.decode() for (name,) in await self.database.read(query, [key(thread_id)])), None)

    async def id_at(self, path: str) -> str:
        raise ThreadRefusal(
            "threadNotFound", f"no rollout found at {path}: threads in the store have no path, so give the thread's id"
        )

    async def select(self, query: Query) -> list[Summary]:
        return await lists.select(self.database, query)

    async def claim(self, count: int, but: Collection[str]) -> list[str]:
        return [found for (found,) in await self.database.read(CLAIM, [list(but), count], "writes")]

    async def descendants(self, thread_id: str) -> list[str]:
        return [found for (found,) in await self.database.read(lists.DESCENDANTS, {"ancestor_id": key(thread_id)})]

    async def rename(self, thread_id: str, name: str) -> None:
        async def work(connection: AsyncConnection, deadline: float) -> bool:
            return bool(
                await rows(connection, RENAME, [raw(name), search_grams.of_text(name), deadline, key(thread_id)])
            )

        if (log := self._logs.get(thread_id)) and not log.writer.size:
            await log.catch_up()
        if not await self.database.run(work, "writes"):
            raise NotStored(thread_id)

    async def set_archived(self, thread_id: str, archived: bool) -> None:
        await self._finish_closing(thread_id)
        if await self._is_archived(thread_id) == archived:
            raise NotStored(thread_id)
        await self._take(thread_id, "archive" if archived else "unarchive")

    async def check_archivable(self, thread_id: str) -> None:
        """Archiving only sets a column."""

    async def check_deletable(self, thread_id: str) -> None:
        """No thread here is built on another."""

    async def delete(self, thread_id: str) -> None:
        await self._finish_closing(thread_id)
        await self._is_archived(thread_id)
        with contextlib.suppress(NotStored):  # It was there just now, so this is the retry of a delete that worked.
            await self._take(thread_id, "delete")
        self._copies.forget(thread_id)

    async def check(self) -> None:
        async def work(connection: AsyncConnection, _: float) -> None:
            await schema.version_of(connection)
            await connection.execute(TRIAL_WRITE)

        await self.database.run(work, "writes")

    async def tidy(self) -> None:
        """Every index is written with the lines that it follows from."""

    def hurry(self, deadline: float) -> None:
        self.database.hurry(deadline)

    async def _live(self) -> None:
        try:
            await renew_leases(self.database, self._logs, self._lease_seconds)
        finally:
            await self.database.close()

    def _new_writer(self, thread_id: str) -> Writer:
        return Writer(self.database, thread_id, time.time_ns() // 1000, Copy(), self._lease_seconds)

    def _adopt(self, header: Header, writer: Writer, folded: Folded | None = None) -> Rollout:
        rollout = PostgresRollout(header, PostgresLog(writer, self._tasks, self._release), folded)
        rollout.recover()
        self._logs[header.id] = rollout.log
        return rollout

    def _release(self, log: PostgresLog) -> None:
        writer = log.writer
        if self._logs.get(writer.thread_id) is log:
            del self._logs[writer.thread_id]
            if writer.size:
                self._copies.keep(writer.thread_id, writer.copy)

    async def _extend(self, header: Header, writer: Writer, lines: Iterable[bytes], archived: bool = False) -> Folded:
        copy = writer.copy

        def spool() -> tuple[RolloutChange, Folded]:
            for line in lines:
                copy.spool.append(line)
            folded = copy.folded(header)
            # What a crash left provisional is indexed too, but recovering it must not change the writer's fold.
            rollout = Rollout(header, SpooledLog(copy.spool), None if folded.fold.unsettled() else folded)
            rollout.recover()
            rollout.archived = archived
            return RolloutChange.of(rollout, writer.size, None), folded

        change, folded = await in_worker(spool)
        await writer.write(change)
        if writer.taken:
            await writer.settle()
        if writer.size < change.end:
            raise Busy(header.id)
        return folded

    async def _finish_closing(self, thread_id: str) -> None:
        """A log that was closed during an outage may have a refused commit to take back before anyone reads it."""
        if (log := self._logs.get(thread_id)) and log.closed:
            await log.catch_up()

    async def _is_archived(self, thread_id: str) -> bool:
        query = "select archived from appserver.summaries where id = %s"
        if not (found := await self.database.read(query, [key(thread_id)])):
            raise NotStored(thread_id)
        return bool(found[0][0])

    async def _take(self, thread_id: str, purpose: Purpose) -> int:
        """Returns the new epoch."""

        async def work(connection: AsyncConnection, deadline: float) -> list[Row]:
            return await rows(connection, TAKE, [key(thread_id), purpose, deadline])

        await self._finish_closing(thread_id)
        if (log := self._logs.get(thread_id)) and not log.writer.taken:
            raise Busy(thread_id)  # This very server is its writer.
        [(outcome, epoch)] = await self.database.run(work, "writes")
        if outcome == "busy":
            raise Busy(thread_id, sum(seconds for (seconds,) in await self.database.read(LEASE_LEFT, [key(thread_id)])))
        if outcome != "taken":
            raise {"missing": NotStored, "archived": Archived}[outcome](thread_id)
        return int(epoch)


def _read(copy: Copy, thread_id: str) -> tuple[Header, Folded]:
    header = copy.header(thread_id)
    return header, copy.folded(header)


async def renew_leases(database: Database, logs: Mapping[str, PostgresLog], lease_seconds: float) -> None:
    """All of them in one statement, for ever. A server that runs no turn sends nothing."""
    while True:
        await anyio.sleep(lease_seconds / RENEWALS_A_LEASE)
        held = {thread_id: one for thread_id, one in logs.items() if one.holds_lease}
        if not held:
            continue
        epochs = [one.writer.epoch for one in held.values()]
        try:
            taken = await database.read(RENEW, [list(held), epochs, lease_seconds], "leases")
        except OSError as error:
            log("info", "the leases could not be renewed", cause=str(error))
            continue
        for (thread_id,) in taken:
            held[thread_id].lose()
