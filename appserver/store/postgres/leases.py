"""Keeping the threads that are running a turn here."""

from collections.abc import Mapping

import anyio

from appserver.store.postgres.database import Database
from appserver.store.postgres.log import PostgresLog
from appserver.support.log import log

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
