"""The schema's version, and bringing it up to date. Migration N is `migrations/00N.sql`, and is never edited."""

from pathlib import Path

from psycopg import AsyncConnection

VERSION = 2
MIGRATIONS = Path(__file__).with_name("migrations")
LOCK = int.from_bytes(b"appservr")


class NewerSchema(OSError):
    """A later release has migrated the database."""

    def __init__(self, found: int) -> None:
        problem = f"the store has schema {found}, and this release knows none after {VERSION}"
        super().__init__(f"{problem}: upgrade appserver on this machine")


async def version_of(connection: AsyncConnection) -> int:
    """0 for an empty database. Raises NewerSchema."""
    made = "select from pg_catalog.pg_tables where schemaname = 'appserver' and tablename = 'migrations'"
    if not (await connection.execute(made)).rowcount:
        return 0
    [(found,)] = await (await connection.execute("select max(version) from appserver.migrations")).fetchall()
    if found > VERSION:
        raise NewerSchema(found)
    return int(found)


async def migrate(connection: AsyncConnection) -> None:
    """In a transaction. Of servers that start together, one does the work and the others wait for it."""
    await connection.execute("select pg_advisory_xact_lock(%s)", [LOCK])
    if not (found := await version_of(connection)):
        # An administrator may have made the schema for a role that is not allowed to.
        if not (await connection.execute("select from pg_catalog.pg_namespace where nspname = 'appserver'")).rowcount:
            await connection.execute("create schema appserver")
        await connection.execute("create table appserver.migrations (version integer primary key, applied timestamptz)")
    for version in range(found + 1, VERSION + 1):
        await connection.execute((MIGRATIONS / f"{version:03}.sql").read_bytes())
        await connection.execute("insert into appserver.migrations values (%s, now())", [version])
