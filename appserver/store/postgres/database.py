"""Connections to the database, and trying again while it is away. No connection is left with any state of its own."""

import contextlib
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import anyio
import psycopg
from psycopg import AsyncConnection
from psycopg.errors import ReadOnlySqlTransaction

from appserver.store.postgres import schema
from appserver.store.postgres.address import Address

T = TypeVar("T")
Row = tuple[Any, ...]
Values = Sequence[object] | Mapping[str, object]
Lane = Literal["writes", "reads", "leases"]
# It gets the time at which its caller gives up, by the database's clock. It may be run more than once.
Work = Callable[[AsyncConnection, float], Awaitable[T]]

# Ten in all. Slow searches cannot hold up a turn, and nothing can hold up the renewal of leases.
CONNECTIONS: dict[Lane, int] = {"writes": 5, "reads": 4, "leases": 1}
RETRY_SECONDS = 5.0
COMMIT_SECONDS = 0.5  # Between the last moment at which a change may be made, and giving up on its reply.
BEGIN = "begin isolation level read committed; set local idle_in_transaction_session_timeout = 5000"
FROZEN_SECONDS = 0.5  # A server that gives up this late was frozen, and has yet to give the database a fair try.
LONGEST_PAUSE = 0.25
PASSING = (psycopg.OperationalError, ReadOnlySqlTransaction)  # The second is a primary that has become a standby.

# The driver would remark on stderr on each query that is given up, and some clients take that for a failure.
logging.getLogger("psycopg").addHandler(logging.NullHandler())


class StoreFailed(OSError):
    """The database cannot be reached, or has refused."""

    def __init__(self, address: Address, cause: object) -> None:
        first_line = str(cause).partition("\n")[0]  # The others may quote a row.
        super().__init__(f"the store at {address.name} failed: {first_line}")


class Database:
    """A few connections, made when first needed. Every failure is an OSError."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._lanes = {lane: anyio.Semaphore(count, fast_acquire=True) for lane, count in CONNECTIONS.items()}
        self._idle: list[AsyncConnection] = []
        self._clock_ahead = 0.0  # Of ours. It errs low, which makes a deadline early.
        self._last_try = math.inf

    async def run(self, work: Work[T], lane: Lane, extra_seconds: float = 0, retry: bool = True) -> T:
        """`extra_seconds` are for work that is slow even when all is well."""
        while True:
            last_try = anyio.current_time() + RETRY_SECONDS
            deadline = last_try + extra_seconds + COMMIT_SECONDS
            try:
                return await self._run(work, lane, last_try if retry else -math.inf, deadline)
            except StoreFailed:
                if anyio.current_time() < deadline + FROZEN_SECONDS:
                    raise

    async def read(self, statement: str, values: Values = (), lane: Lane = "reads") -> list[Row]:
        return await self.run(lambda connection, _: rows(connection, statement, values), lane)

    def hurry(self, deadline: float) -> None:
        """The server is stopping, so try nothing again after this time. A first try still gets as long as ever."""
        self._last_try = min(self._last_try, deadline)

    async def close(self) -> None:
        """Close the idle connections. It does not wait."""
        while self._idle:
            await self._idle.pop().close()

    async def _run(self, work: Work[T], lane: Lane, last_try: float, deadline: float) -> T:
        cause: object = "it did not answer in time"
        pause = 0.0
        with anyio.CancelScope(deadline=deadline):
            while True:
                try:
                    async with self._lanes[lane], self._connection() as connection:
                        return await work(connection, deadline - COMMIT_SECONDS + self._clock_ahead)
                except psycopg.Error as error:
                    cause = error
                    if not isinstance(error, PASSING):
                        break
                await self.close()  # Whatever broke that connection has probably broken the idle ones.
                if anyio.current_time() + pause > min(last_try, self._last_try):
                    break
                await anyio.sleep(pause)
                pause = min(LONGEST_PAUSE, pause * 2 + 0.01)
        raise StoreFailed(self.address, cause)

    @contextlib.asynccontextmanager
    async def _connection(self) -> AsyncIterator[AsyncConnection]:
        new = not self._idle
        connection = await connect(self.address) if new else self._idle.pop()
        try:
            if new:
                await self._prepare(connection)
            yield connection
        except BaseException:
            await connection.close()
            raise
        self._idle.append(connection)

    async def _prepare(self, connection: AsyncConnection) -> None:
        if await schema.version_of(connection) < schema.VERSION:
            async with transaction(connection):
                await schema.migrate(connection)
        [(now,)] = await rows(connection, "select extract(epoch from clock_timestamp())::float8")
        self._clock_ahead = now - anyio.current_time()


async def connect(address: Address) -> AsyncConnection:
    """It prepares no statement by name, as a pooler may give the next transaction another backend."""
    return await AsyncConnection.connect(address.conninfo, autocommit=True, prepare_threshold=None)


async def rows(connection: AsyncConnection, statement: str, values: Values = ()) -> list[Row]:
    return await (await connection.execute(statement, values, binary=True)).fetchall()


@contextlib.asynccontextmanager
async def transaction(connection: AsyncConnection) -> AsyncIterator[None]:
    """The database ends it if this server freezes. After a failure the connection must be closed, which rolls back."""
    await connection.execute(BEGIN)
    yield
    await connection.execute("commit")


def raw(text: str) -> bytes:
    """For a `bytea` column."""
    return text.encode(errors="replace")


def key(thread_id: str) -> str:
    """For a column of ids. An id stays as it is, and other text becomes ASCII that matches none."""
    return thread_id.encode("unicode_escape").decode()
