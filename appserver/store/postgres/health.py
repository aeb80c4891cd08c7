"""What `appserver doctor` asks of the database. It changes nothing, so it does not make the schema."""

from typing import Literal, NamedTuple

import anyio
import psycopg

from appserver.store.postgres import schema
from appserver.store.postgres.connections import RETRY_SECONDS, Address, StoreFailed, connect, rows

SETTINGS = """
select current_setting('server_version'), current_setting('synchronous_commit'), current_setting('fsync'),
    current_setting('transaction_read_only')
"""
UNREACHED = "Check the URL, and that the database is up. No thread can be stored until then."


class Diagnosis(NamedTuple):
    """One thing that was found, and what to do about it."""

    level: Literal["ok", "warning", "fault"]
    message: str
    remedy: str | None = None


async def examine(address: Address) -> list[Diagnosis]:
    cause: object = "it did not answer in time"
    try:
        with anyio.move_on_after(RETRY_SECONDS):
            async with await connect(address) as connection:
                [(release, synchronous_commit, fsync, read_only)] = await rows(connection, SETTINGS)
                reached = Diagnosis("ok", f"PostgreSQL {release.split()[0]} answers at {address.name}")
                if read_only == "on":
                    reached = Diagnosis("fault", f"the store at {address.name} is read-only", "Name its primary.")
                return [reached, await _schema(connection), _durability(synchronous_commit, fsync)]
    except psycopg.Error as error:
        cause = error
    return [Diagnosis("fault", str(StoreFailed(address, cause)), UNREACHED)]


async def _schema(connection: psycopg.AsyncConnection) -> Diagnosis:
    try:
        found = await schema.version_of(connection)
    except schema.NewerSchema as error:
        return Diagnosis("fault", str(error), "No thread can be read or stored here until then.")
    if found == schema.VERSION:
        return Diagnosis("ok", f"the store has schema {found}, which is current")
    state = f"has schema {found}" if found else "is empty"
    return Diagnosis("ok", f"the store {state}, and will get schema {schema.VERSION} when it is first used")


def _durability(synchronous_commit: str, fsync: str) -> Diagnosis:
    for name, value in (("synchronous_commit", synchronous_commit), ("fsync", fsync)):
        if value == "off":
            problem = f"{name} is off, so a crash of the database can lose what was acknowledged"
            return Diagnosis("fault", problem, f"Set {name} = on in the database's settings.")
    return Diagnosis("ok", f"synchronous_commit is {synchronous_commit}")
