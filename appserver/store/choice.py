"""Opening the store that the configuration chooses. It is chosen once, and holds for the life of the process."""

import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from anyio.abc import TaskGroup

from appserver.config.layers import SESSION, ConfigError, ConfigSource, Layer, read_table, validate
from appserver.protocol.errors import RpcError
from appserver.store.files.store import FileStore
from appserver.store.store import Store
from appserver.support.jsons import Json
from appserver.support.tasks import task_group

VARIABLE = "APPSERVER_STORE"
NO_DRIVER = 'a PostgreSQL store needs the extra `postgres`: run `pip install ".[postgres]"` in its clone'

_from_environment: Json = {}


class Shared(NamedTuple):
    """The settings of a PostgreSQL store."""

    url: str
    lease_seconds: float


class ChosenStore:
    """The store that the config names. While the config cannot be read, there is none, and asking for it is refused."""

    def __init__(self, source: ConfigSource, tasks: TaskGroup) -> None:
        self.opened: Store | None = None
        self._source = source
        self._tasks = tasks

    def get(self) -> Store:
        """Raises ConfigError with the file's fault. Once that is mended, it opens the store that the file names."""
        if not self.opened:
            self.opened = self._open(choose(self._source))
        return self.opened

    def _open(self, shared: Shared | None) -> Store:
        if not shared:
            return FileStore(self._source.home)
        need_driver()
        from appserver.store.postgres.store import PostgresStore

        return PostgresStore(shared.url, self._tasks, shared.lease_seconds)


@contextlib.asynccontextmanager
async def choosing_store(source: ConfigSource) -> AsyncIterator[ChosenStore]:
    """A server starts even on a broken config, so that its client can be told what is wrong."""
    async with task_group() as tasks:
        chosen = ChosenStore(source, tasks)
        with contextlib.suppress(ConfigError):
            chosen.get()
        yield chosen
        tasks.cancel_scope.cancel()


def hide_variable() -> None:
    """Take the URL out of the environment, where every child process would find its password."""
    if url := os.environ.pop(VARIABLE, "").strip():
        _from_environment["store"] = url


def choose(source: ConfigSource) -> Shared | None:
    """None for files. Raises ConfigError if a file that has a say in it cannot be read.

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


def _setting(key: str, strongest_first: list[Path | Json]) -> Layer | None:
    """A layer of that key alone."""
    for place in strongest_first:
        if not isinstance(place, Path):
            if key in place:
                return Layer("sessionFlags", SESSION, {key: place[key]})
        elif key in (table := read_table(place)):
            return Layer("user", place, {key: table[key]})
    return None
