"""Requests for a thread's writer, in a table that it polls. `LISTEN` would not work behind a pooler."""

from collections.abc import Collection, Mapping

from appserver.store.postgres.connections import Database, key
from appserver.store.postgres.log import PostgresLog
from appserver.store.store import LETTER_SECONDS

POST = """
with stale as (delete from appserver.letters where posted < clock_timestamp() - interval '1 minute')
insert into appserver.letters (id, thread_id, request) values (%s, %s, %s) on conflict do nothing returning true
"""
TAKE = """
with due as (
    select id, request, posted from appserver.letters
    where thread_id = any(%s) and request is not null and posted > clock_timestamp() - %s * interval '1 second'
    for update skip locked
),
taken as (update appserver.letters set request = null where id in (select id from due))
select id, request from due order by posted
"""


class PostgresMailbox:
    """A `Mailbox`."""

    def __init__(self, database: Database, logs: Mapping[str, PostgresLog]) -> None:
        self._database = database
        self._logs = logs

    async def post(self, thread_id: str, letter_id: str, request: bytes) -> None:
        await self._database.read(POST, [letter_id, key(thread_id), request], "writes")

    async def take(self, thread_ids: Collection[str]) -> list[tuple[str, bytes]]:
        # Whoever wants a thread that has no lease takes the thread itself, so an idle server asks nothing.
        leased = [one for one in thread_ids if one in self._logs and self._logs[one].holds_lease]
        found = await self._database.read(TAKE, [leased, LETTER_SECONDS], "writes") if leased else []
        return [(letter_id, request) for letter_id, request in found]

    async def reply(self, letter_id: str, reply: bytes) -> None:
        statement = "update appserver.letters set reply = %s where id = %s returning true"
        await self._database.read(statement, [reply, letter_id], "writes")

    async def collect(self, letter_id: str) -> bytes | None:
        statement = "delete from appserver.letters where id = %s and reply is not null returning reply"
        return next((reply for (reply,) in await self._database.read(statement, [letter_id], "writes")), None)

    async def withdraw(self, letter_id: str) -> bool:
        statement = "delete from appserver.letters where id = %s and request is not null returning true"
        return bool(await self._database.read(statement, [letter_id], "writes"))
