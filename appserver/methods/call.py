"""What a handler is given besides its params."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import anyio

from appserver.config.layers import Config, ConfigSource
from appserver.config.thread_settings import absolute_cwd
from appserver.rollout.message_search import Searchable
from appserver.rpc.connection import Connection
from appserver.rpc.messages import RequestId
from appserver.support.ignore_rules import FolderTree
from appserver.support.process import Process
from appserver.threads.manager import Manager

if TYPE_CHECKING:
    from appserver.protocol.command_exec import ExecParams, SpawnParams


@dataclass
class SearchSession:
    """Searches of the same folders as the user types. The folders are walked once."""

    roots: list[str]
    query: str = ""
    trees: dict[str, FolderTree] | None = None


@dataclass
class Command:
    """A command that a client can address by its id or handle, from the moment that its request is read."""

    params: "ExecParams | SpawnParams"
    process: Process | None = None
    settled: anyio.Event = field(default_factory=anyio.Event)  # It has started, or it never will.
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)  # Ends one that no request is waiting on.


@dataclass
class Owned:
    """What a connection has set up and started, and what ends with it."""

    source: ConfigSource
    commands: dict[str, Command] = field(default_factory=dict)
    processes: dict[str, Command] = field(default_factory=dict)  # Of `process/spawn`, which outlive their requests.
    searches: dict[str, SearchSession] = field(default_factory=dict)
    search_tokens: dict[str, anyio.CancelScope] = field(default_factory=dict)
    watches: dict[str, anyio.CancelScope] = field(default_factory=dict)
    samples: dict[RequestId, anyio.CancelScope] = field(default_factory=dict)
    logins: dict[str, anyio.CancelScope] = field(default_factory=dict)
    long_answers: dict[str, anyio.Semaphore] = field(default_factory=dict)  # Those in the making, by method.
    unknown_params: set[str] = field(default_factory=set)  # Each is warned of once.
    searched: Searchable | None = None  # The message that the next page of occurrences begins in.


class Call:
    """One request as it is being handled: its connection, its place in the order, and what follows its response."""

    def __init__(self, manager: Manager, connection: Connection, owned: Owned, request_id: RequestId) -> None:
        self.request_id = request_id
        self.manager = manager
        self.connection = connection
        self.owned = owned
        self.source = owned.source
        self.afterwards: list[Callable[[], object]] = []
        self._held: anyio.Lock | None = None
        self._passable_at: anyio.Lock | None = None

    def config(self, cwd: str | None = None) -> Config:
        return self.source.load(cwd and self.absolute(cwd))

    def absolute(self, cwd: str) -> str:
        return absolute_cwd(cwd, self.source.caller)

    async def queue(self, key: str, passable: bool = False) -> None:
        """Wait for earlier requests about the same thing. With `passable`, an interrupt need not wait for this one."""
        lock = self.manager.order(key)
        self._mark_passable(lock if passable else None)
        await lock.acquire()
        self._held = lock

    async def requeue(self, key: str) -> None:
        """The request has turned out to be about something else, such as the thread that it is making."""
        self.release()
        await self.queue(key)

    def let_interrupts_pass(self) -> None:
        """Nothing that this request has yet to do can set a turn going, so an interrupt need not wait for it."""
        self._mark_passable(self._held)

    def release(self) -> None:
        """Let later requests go ahead. Anything slow that changes nothing comes after this."""
        self._mark_passable(None)
        if self._held:
            self._held.release()
            self._held = None

    def then(self, action: Callable[[], object]) -> None:
        """Do this straight after a successful response, before anything else can happen."""
        self.afterwards.append(action)

    def then_first(self, action: Callable[[], object]) -> None:
        """Like `then`, but ahead of whatever else is to be done."""
        self.afterwards.insert(0, action)

    def then_broadcast(self, method: str, **params: object) -> None:
        self.then(partial(self.manager.clients.broadcast, method, params))

    def _mark_passable(self, lock: anyio.Lock | None) -> None:
        passable = self.manager.passable
        if before := self._passable_at:
            passable[before] -= 1
            if not passable[before]:
                del passable[before]
        if lock:
            passable[lock] += 1
        self._passable_at = lock
