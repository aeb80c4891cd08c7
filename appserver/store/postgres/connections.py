"""Connections to the database, and trying again while it is away. No connection is left with any state of its own."""

import contextlib
import logging
import math
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import anyio
import psycopg
from psycopg import AsyncConnection, ProgrammingError
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.errors import ReadOnlySqlTransaction

from appserver.protocol.errors import RpcError
from appserver.store.postgres import schema

# The URL may say otherwise. With these, a link that has gone silent breaks in time for a retry.
DEFAULTS = {
    "fallback_application_name": "appserver",
    "connect_timeout": "3",
    "tcp_user_timeout": "3000",
    "keepalives_idle": "30",
}
# An `@` anywhere else is the end of a password that libpq would take, in part, for the host or the database.
WELL_FORMED = re.compile(r"postgres(ql)?://([^@/]*@)?[^@?]*(\?.*)?", re.DOTALL)
INVALID = "the store's URL is not a valid postgresql:// URL. Percent-encode any `@`, `/`, `%` or space in its password"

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
BEGIN = "begin isolation level read committed; set local idle_in_transaction_session_timeout = '{}s'"
STOPPING_SECONDS = 1.0  # How long a server that is stopping waits for a database that says nothing.
NOTING_SECONDS = 0.1  # Traffic moves the deadlines of a lane at most so often.
FROZEN_SECONDS = 0.5  # A server that gives up this late was frozen, and has yet to give the database a fair try.
LONGEST_PAUSE = 0.25
PASSING = (psycopg.OperationalError, ReadOnlySqlTransaction)  # The second is a primary that has become a standby.

# The driver would remark on stderr on each query that is given up, and some clients take that for a failure.
logging.getLogger("psycopg").addHandler(logging.NullHandler())


class Address:
    """Where the database is: `conninfo` to connect with, and `name` to show."""

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url) if WELL_FORMED.fullmatch(url) else None
        except (ProgrammingError, UnicodeError):
            given = None
        if given is None or not re.fullmatch(r"[0-9,]*", str(given.get("port", ""))):
            raise RpcError(INVALID)
        self.conninfo = make_conninfo("", **{**DEFAULTS, **given, "client_encoding": "UTF8"})
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"{given.get('host', '')}{port}/{given.get('dbname', '')}"


class StoreFailed(OSError):
    """The database cannot be reached, or has refused."""

    def __init__(self, address: Address, cause: object) -> None:
        first_line = str(cause).partition("\n")[0]  # The others may quote a row.
        super().__init__(f"the store at {address.name} failed: {first_line}")


class _Watched(AsyncConnection):
    """A connection that tells of its traffic, which is all that sets a slow link apart from a silent one."""

    on_traffic: Callable[[], None] | None = None

    async def wait(self, gen: PQGen[T], *arguments: Any, **named: Any) -> T:
        return await super().wait(self._watched(gen), *arguments, **named)

    def _watched(self, gen: PQGen[T]) -> PQGen[T]:
        try:
            awaited = next(gen)
            while True:
                if (ready := (yield awaited)) and self.on_traffic:
                    self.on_traffic()
                awaited = gen.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result


@dataclass(eq=False)
class _Operation:
    """One call of `Database.run`, and when it will be given up."""

    lane: Lane
    deadline: float
    heard: float  # When it began, or its connection last carried anything. While it waits for one, any in its lane.
    queued: bool = True
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class Database:
    """A few connections, made when first needed. Every failure is an OSError."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._lanes = {lane: anyio.Semaphore(count, fast_acquire=True) for lane, count in CONNECTIONS.items()}
        self._idle: list[_Watched] = []
        self._clock_ahead = 0.0  # Of ours. It errs low, which makes a deadline early.
        self._last_try = math.inf
        self._operations: set[_Operation] = set()
        self._abandoned = False  # The server is stopping, and has waited for the database in vain.

    async def run(self, work: Work[T], lane: Lane, extra_seconds: float = 0, retry: bool = True) -> T:
        """`extra_seconds` are for work that is slow even when all is well. A read goes on while its answer flows."""
        while True:
            now = anyio.current_time()
            last_try = now + RETRY_SECONDS
            self._operations.add(operation := _Operation(lane, last_try + extra_seconds + COMMIT_SECONDS, now))
            try:
                self._schedule(operation)
                return await self._run(work, operation, last_try if retry else -math.inf)
            except StoreFailed:
                if anyio.current_time() < operation.deadline + FROZEN_SECONDS:
                    raise
            finally:
                self._operations.remove(operation)

    async def read(self, statement: str, values: Values = (), lane: Lane = "reads") -> list[Row]:
        return await self.run(lambda connection, _: rows(connection, statement, values), lane)

    def hurry(self, deadline: float) -> None:
        """The server is stopping, so try nothing again after this time. A try goes on while the database answers."""
        self._last_try = min(self._last_try, deadline)
        for operation in self._operations:
            self._schedule(operation)

    async def close(self) -> None:
        """Close the idle connections. It does not wait."""
        while self._idle:
            await self._idle.pop().close()

    def _schedule(self, operation: _Operation) -> None:
        silent_too_long = -math.inf if self._abandoned else operation.heard + STOPPING_SECONDS
        operation.scope.deadline = min(operation.deadline, max(self._last_try, silent_too_long))

    def _note_traffic(self, operation: _Operation) -> None:
        now = anyio.current_time()
        if now - operation.heard < NOTING_SECONDS and self._last_try == math.inf:
            return
        for one in self._operations:
            if one is operation or (one.queued and one.lane == operation.lane):
                one.heard = now
                if one.lane == "reads":  # A write's deadline is the one that the database was told.
                    one.deadline = max(one.deadline, now + RETRY_SECONDS)
                self._schedule(one)

    async def _run(self, work: Work[T], operation: _Operation, last_try: float) -> T:
        cause: object = "it did not answer in time"
        pause = 0.0
        with operation.scope:
            while True:
                try:
                    async with self._lanes[operation.lane], self._connection(operation) as connection:
                        return await work(connection, operation.deadline - COMMIT_SECONDS + self._clock_ahead)
                except psycopg.Error as error:
                    cause = error
                    if not isinstance(error, PASSING):
                        break
                await self.close()  # Whatever broke that connection has probably broken the idle ones.
                if anyio.current_time() + pause > min(last_try, self._last_try):
                    break
                await anyio.sleep(pause)
                pause = min(LONGEST_PAUSE, pause * 2 + 0.01)
        self._abandoned |= operation.scope.cancelled_caught and anyio.current_time() >= self._last_try
        raise StoreFailed(self.address, cause)

    @contextlib.asynccontextmanager
    async def _connection(self, operation: _Operation) -> AsyncIterator[AsyncConnection]:
        operation.queued = False
        new = not self._idle
        connection = await connect(self.address) if new else self._idle.pop()
        connection.on_traffic = lambda: self._note_traffic(operation)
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


async def connect(address: Address) -> _Watched:
    """It prepares no statement by name, as a pooler may give the next transaction another backend."""
    return await _Watched.connect(address.conninfo, autocommit=True, prepare_threshold=None)


async def rows(connection: AsyncConnection, statement: str, values: Values = ()) -> list[Row]:
    return await (await connection.execute(statement, values, binary=True)).fetchall()


@contextlib.asynccontextmanager
async def transaction(connection: AsyncConnection, idle_seconds: int = 5) -> AsyncIterator[None]:
    """The database ends it if this server freezes. After a failure the connection must be closed, which rolls back."""
    await connection.execute(BEGIN.format(idle_seconds))
    yield
    await connection.execute("commit")


def raw(text: str) -> bytes:
    """For a `bytea` column."""
    return text.encode(errors="replace")


def key(thread_id: str) -> str:
    """For a column of ids. An id stays as it is, and other text becomes ASCII that matches none."""
    return thread_id.encode("unicode_escape").decode()
