"""Opening the store that the configuration chooses. It is chosen once, and holds for the life of the process."""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple, cast

import anyio
from anyio.abc import TaskStatus

from appserver.config.layers import SESSION, ConfigError, ConfigSource, Layer, read_table, validate
from appserver.protocol.errors import RpcError
from appserver.store.files.store import FileStore
from appserver.store.store import Store
from appserver.support.jsons import Json
from appserver.support.tasks import task_group

VARIABLE = "APPSERVER_STORE"
NO_DRIVER = 'a PostgreSQL store needs the extra `postgres`: run `pip install "appserver[postgres]"`'

_from_environment: Json = {}


class Shared(NamedTuple):
    """The settings of a PostgreSQL store."""

    url: str
    lease_seconds: float


@contextlib.asynccontextmanager
async def open_store(source: ConfigSource) -> AsyncIterator[Store]:
    try:
        opening = _opened(source, choose(source))
    except ConfigError:
        opening = Undecided(source).serving()
    async with opening as store:
        yield store


def hide_variable() -> None:
    """Take the URL out of the environment, where every child process would find its password."""
    if url := os.environ.pop(VARIABLE, "").strip():
        _from_environment["store"] = url


def choose(source: ConfigSource) -> Shared | None:
    """None for files. Raises ConfigError if that depends on a file that cannot be used.

    The config as a whole is not loaded: that takes time, and a fault elsewhere in it says nothing about the store.
    """
    hide_variable()
    files = [] if source.ignore_user_config else [source.own_file, source.user_file]
    if source.profile is not None:
        files.insert(0, source.home / f"{source.profile}.config.toml")
    managed, system = source.system / "managed_config.toml", source.system / "config.toml"
    strongest_first: list[Path | Json] = [managed, source.flags, _from_environment, *files, system]
    if not (store := _setting("store", strongest_first)) or store.table["store"] == "":
        return None
    if store.table == _from_environment and not store.table["store"].startswith(("postgresql://", "postgres://")):
        raise RpcError(f"{VARIABLE} must be a postgresql:// URL")
    lease = _setting("store_lease_secs", strongest_first)
    values = validate([store, lease] if lease else [store])
    assert values.store
    return Shared(values.store, values.store_lease_secs)


def need_driver() -> None:
    try:
        import psycopg  # noqa: F401
    except ImportError:
        raise RpcError(NO_DRIVER) from None


@contextlib.asynccontextmanager
async def _opened(source: ConfigSource, shared: Shared | None) -> AsyncIterator[Store]:
    if not shared:
        yield FileStore(source.home)
        return
    need_driver()
    from appserver.store.postgres.store import open_postgres

    async with open_postgres(*shared) as store:
        yield store


def _setting(key: str, strongest_first: list[Path | Json]) -> Layer | None:
    """A layer of that key alone."""
    for place in strongest_first:
        if not isinstance(place, Path):
            if key in place:
                return Layer("sessionFlags", SESSION, {key: place[key]})
        elif _may_set(place, key) and key in (table := read_table(place)):
            return Layer("user", place, {key: table[key]})
    return None


def _may_set(path: Path, key: str) -> bool:
    """Whether a line of the file, which may be broken, looks as if it were meant to set the key."""
    try:
        data = path.read_bytes().replace(b"\0", b"")  # It may have been saved as UTF-16.
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return True
    name = key.encode()
    return name in data and bool(re.search(rb"(?m)^[^#\w\n]*%s\b|^[^#\n]*\b%s\W*=" % (name, name), data))


class Undecided:
    """Stands in for the store while a config file that may name one is broken.

    Each request is refused with the file's fault, until it is mended. Then the store that it names is opened.
    """

    def __init__(self, source: ConfigSource) -> None:
        self._source = source
        self._store: Store | None = None
        self._opening = anyio.Lock()
        self._tasks = anyio.create_task_group()

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[Store]:
        async with task_group(self._tasks):
            yield cast(Store, self)
            self._tasks.cancel_scope.cancel()

    async def tidy(self) -> None:
        if self._store:
            await self._store.tidy()

    async def check(self) -> None:
        try:
            store = await self._decided()
        except RpcError as error:
            raise OSError(error.message) from None
        await store.check()

    def hurry(self, deadline: float) -> None:
        if self._store:
            self._store.hurry(deadline)

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        async def forward(*arguments: object, **named: object) -> Any:
            return await getattr(await self._decided(), name)(*arguments, **named)

        return forward

    async def _decided(self) -> Store:
        async with self._opening:
            self._store = self._store or cast(Store, await self._tasks.start(self._hold, choose(self._source)))
            return self._store

    async def _hold(self, shared: Shared | None, task_status: TaskStatus[Store]) -> None:
        async with _opened(self._source, shared) as store:
            task_status.started(store)
            await anyio.sleep_forever()
