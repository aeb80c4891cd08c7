"""The loaded threads, and the way to the stored ones."""

import asyncio
import contextlib
import gc
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import NamedTuple
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup, TaskStatus

from appserver.config.caller import Caller
from appserver.config.layers import ConfigSource
from appserver.environment.editor_buffers import EditorFiles
from appserver.protocol.errors import RpcError, ThreadRefusal
from appserver.protocol.threads import WireThread
from appserver.rollout.format.header import Header
from appserver.rollout.format.records import Record
from appserver.rollout.log import MemoryLog, TakenOver
from appserver.rollout.rollout import Rollout, StorageError
from appserver.rollout.summary import summarize
from appserver.rpc.connection import Connection
from appserver.store.choice import ChosenStore
from appserver.store.store import NotStored, Store
from appserver.support.clock import is_thread_id
from appserver.support.tasks import gather, in_worker
from appserver.threads.audience.audience import Clients
from appserver.threads.setup import Setup
from appserver.threads.state.state import ThreadState, Unreachable
from appserver.threads.thread import Family, LoadedThread
from appserver.tools.shell.rules import rule_warnings

WORTH_COLLECTING = 8 << 20  # Bytes of the rollouts of unloaded threads.
COLLECT_AFTER = 0.5  # Seconds, by which the request that closed a thread has let go of it.


def check_id(thread_id: str, noun: str = "thread") -> str:
    if not is_thread_id(thread_id):
        raise ThreadRefusal("threadNotFound", f"invalid {noun} id: expected a UUID, found `{thread_id[:80]}`")
    return thread_id


class ThreadWriter(NamedTuple):
    """The right to change one thread, whether or not it is loaded."""

    rollout: Rollout
    commit: Callable[..., Awaitable[None]]  # Takes records.
    loaded: LoadedThread | None


class Manager:
    """Loads threads, orders the requests for each, and unloads those that nobody wants."""

    def __init__(self, source: ConfigSource, store: ChosenStore, tasks: TaskGroup) -> None:
        self.source = source  # The server's own, for work that no client asked for.
        self.chosen_store = store
        self.tasks = tasks
        self.clients = Clients()
        self.loaded: dict[str, LoadedThread] = {}
        # For each caller that is an editor with files of its own to offer: those of a session.
        self.editor_files: dict[Caller, Callable[[str], EditorFiles | None]] = {}
        self.leaving: set[Connection] = set()  # Callers of a daemon that are draining by themselves.
        self.draining = False  # Running turns may end, but no other starts.
        # For each lock of `order`, how many of the requests that hold it or wait for it let an interrupt go ahead.
        self.passable = Counter[anyio.Lock]()
        self._children: defaultdict[str, set[str]] = defaultdict(set)  # The loaded ones, by parent.
        self._countdowns: dict[str, asyncio.TimerHandle] = {}
        self._durable_loaded = anyio.Event()
        self._uncollected = 0
        self._collecting: asyncio.TimerHandle | None = None
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    @property
    def store(self) -> Store:
        """Raises ConfigError while the config, which names it, cannot be read."""
        return self.chosen_store.get()

    def order(self, key: str) -> anyio.Lock:
        """A request that changes a thread, loaded or not, holds its id's lock. It is granted in the order asked."""
        if (lock := self._locks.get(key)) is None:
            lock = self._locks[key] = anyio.Lock(fast_acquire=True)
        return lock

    def may_interrupt_at_once(self, thread_id: str) -> bool:
        """Whether a turn is running, and no earlier request could still steer it or start another."""
        thread = self.loaded.get(thread_id)
        if not (thread and thread.turn and thread.turn.accepting):
            return False
        lock = thread.lock
        return self.passable[lock] == lock.locked() + lock.statistics().tasks_waiting

    def get(self, thread_id: str) -> LoadedThread:
        if not (thread := self.loaded.get(thread_id)):
            raise ThreadRefusal("threadNotFound", f"thread not found: {check_id(thread_id)}")
        return thread

    def below(self, thread_id: str) -> Iterator[LoadedThread]:
        """Its loaded sub-agents and theirs, each after its parent."""
        found = [thread_id]
        for parent_id in found:
            found += [child for child in sorted(self._children.get(parent_id, ())) if child not in found]
        return (self.loaded[child] for child in found[1:])

    async def until_durable_is_loaded(self) -> None:
        while not any(thread.rollout.header.durable for thread in self.loaded.values()):
            self._durable_loaded = anyio.Event()
            await self._durable_loaded.wait()

    def at_work(self, thread: LoadedThread) -> list[LoadedThread]:
        """Those that are running a turn, of this thread and the sub-agents that will report to it."""
        return [member for member in (thread, *self.below(thread.id)) if member.turn]

    def is_abandoned(self, thread: LoadedThread) -> bool:
        return not thread.state.audience.listeners and not self.at_work(thread)

    async def view(self, thread_id: str, missing: RpcError | None = None) -> Rollout:
        """A thread's rollout to read, whether or not it is loaded, archived or another server's."""
        if thread := self.loaded.get(thread_id):
            return thread.rollout
        try:
            return await self.store.view(check_id(thread_id))
        except NotStored:
            raise missing or ThreadRefusal("threadNotFound", f"thread not loaded: {thread_id}") from None

    @contextlib.asynccontextmanager
    async def writing(self, thread_id: str) -> AsyncIterator[ThreadWriter]:
        """It does not load a thread that is not loaded."""
        if thread := self.loaded.get(thread_id):
            await thread.rollout.settled()
            yield ThreadWriter(thread.rollout, thread.commit, thread)
            return
        rollout = await self.open(check_id(thread_id))
        try:
            yield ThreadWriter(rollout, rollout.commit, None)
        finally:
            await self.release(rollout)

    async def open(self, thread_id: str) -> Rollout:
        """Become the writer of a thread that is not loaded."""
        rollout = await self.store.open(thread_id)
        try:
            rollout.header.check_format()
        except RpcError:
            await self.release(rollout)
            raise
        return rollout

    async def release(self, rollout: Rollout) -> None:
        """Stop being the writer of a thread that is not loaded."""
        with anyio.CancelScope(shield=True):
            await rollout.log.close()
        self.tasks.start_soon(self.store.tidy)

    async def refresh_name(self, rollout: Rollout) -> None:
        """Another server may have renamed a thread that is loaded here."""
        if rollout.header.id in self.loaded and rollout.stored:
            rollout.name = await self.store.name(rollout.header.id)

    def describe(self, rollout: Rollout) -> WireThread:
        return self.as_loaded(summarize(rollout).thread)

    def as_loaded(self, shown: WireThread) -> WireThread:
        """Add what is known of a thread only while it is loaded."""
        if thread := self.loaded.get(shown["id"]):
            settings = thread.state.settings
            shown["status"] = thread.state.status
            shown["cwd"] = settings.cwd
            shown["modelProvider"] = settings.provider
            shown["model"] = settings.model
            shown["reasoningEffort"] = settings.effort
        return shown

    async def load(
        self, rollout: Rollout, setup: Setup, family: Family, start_source: str, records: list[Record] | None
    ) -> LoadedThread:
        """Take over a rollout that is open for writing. Unless `records` is None, commit them with the settings."""
        rollout.close_cut_off_calls()
        files_of = self.editor_files.get(setup.config.caller)
        state = ThreadState(
            rollout, setup, self.clients, start_source, files_of(rollout.header.session_id) if files_of else None
        )
        thread = LoadedThread(state, family, self.order(state.id))
        with anyio.CancelScope(shield=True):
            await self.tasks.start(self._keep, thread)
        try:
            try:
                await state.reach(state.settings)
            except Unreachable as error:
                if start_source not in ("resume", "fork"):  # Those can be read meanwhile. Each turn tries again.
                    raise
                state.config_warnings.append(error.message)
            if not rollout.header.parent_id:
                state.config_warnings += await rule_warnings(*state.config.rule_folders)
                await thread.servers.require()
            if records is not None:
                await thread.commit(*records)
            else:
                with contextlib.suppress(StorageError):  # A thread can be read on a full disk.
                    rollout.flush()  # What a crash left provisional.
        except BaseException:
            await thread.close(farewell=False)
            raise
        self.reconsider(thread)
        return thread

    def subscribe(self, connection: Connection, thread: LoadedThread, replay: bool) -> None:
        if connection in self.clients.connections:
            thread.state.audience.join(connection, replay)
        self.reconsider(thread)

    def unsubscribe(self, connection: Connection, thread: LoadedThread) -> bool:
        if subscribed := connection in thread.state.audience.subscribers:
            thread.state.audience.subscribers.remove(connection)
            self.reconsider(thread)
        return subscribed

    def reconsider(self, thread: LoadedThread) -> None:
        """Start or stop the countdown to unloading, for a thread and its sub-agents."""
        for member in (thread, *self.below(thread.id)):
            if countdown := self._countdowns.pop(member.id, None):
                countdown.cancel()
            if self.is_abandoned(member) and not member.state.closing:
                delay = member.state.config.values.thread_unload_delay_secs
                loop = asyncio.get_running_loop()
                self._countdowns[member.id] = loop.call_later(delay, self.tasks.start_soon, self._unload, member)

    async def drop_if_taken(self, thread_id: str) -> None:
        """In a shared store, another server may have taken an idle thread since this one last wrote to it."""
        if thread := self.loaded.get(thread_id):
            try:
                await thread.rollout.log.confirm()
            except TakenOver as error:
                await self.give_up(thread, error)
            except OSError as error:
                raise StorageError(error) from None

    async def give_up(self, thread: LoadedThread, cause: OSError) -> None:
        """Unload a thread that another server has taken."""
        if thread.turn:
            thread.turn.interrupt(StorageError(cause))
        first = not thread.state.closing
        await thread.close(farewell=False)
        if first:
            thread.state.broadcast("thread/closed")

    async def close_with_sub_agents(self, thread: LoadedThread) -> list[LoadedThread]:
        """Returns those that it closed. The caller holds the thread's lock."""
        while working := self.at_work(thread):
            await working[0].stop_turn()
        sub_agents = await self.close_sub_agents(thread)
        await thread.close()
        return [thread, *sub_agents]

    async def close_sub_agents(
        self, thread: LoadedThread, only: Callable[[LoadedThread], bool] | None = None
    ) -> list[LoadedThread]:
        """The deepest go first, as the end of their turns and commands reaches clients through those above them."""
        closed = []
        while below := list(filter(only, self.below(thread.id))):  # One may spawn another until it is closed.
            closed.append(deepest := below[-1])
            async with deepest.lock:
                await deepest.close()
        return closed

    def interrupt_all(self) -> None:
        """The server is stopping."""
        for thread in self.loaded.values():
            thread.state.closing = True
            if thread.turn:
                thread.turn.interrupt(cause="shutdown")

    async def close(self) -> None:
        self.interrupt_all()
        await gather(LoadedThread.close, list(self.loaded.values()))
        if self.chosen_store.opened:
            await self.store.tidy()

    async def _keep(self, thread: LoadedThread, task_status: TaskStatus[None]) -> None:
        parent_id = thread.rollout.header.parent_id
        self.loaded[thread.id] = thread
        if thread.rollout.header.durable:
            self._durable_loaded.set()
        self.clients.audiences[thread.id] = thread.state.audience
        if parent_id:
            self._children[parent_id].add(thread.id)
        try:
            await thread.live(task_status)
        finally:
            self.reconsider(thread)  # It stops the countdown, as the thread is closing.
            del self.loaded[thread.id], self.clients.audiences[thread.id]
            if parent_id:
                self._children[parent_id].discard(thread.id)
                if not self._children[parent_id]:
                    del self._children[parent_id]
            thread.state.broadcast("thread/status/changed", status={"type": "notLoaded"})
            for child in list(self.below(thread.id)):
                self.reconsider(child)
            self.tasks.start_soon(self._free, thread.rollout.log.size)

    async def _free(self, size: int) -> None:
        """A thread's parts refer to each other, and the collector counts objects, not bytes, so it comes too late."""
        await self.store.tidy()  # Until then the store holds on to the rollout.
        self._uncollected += size
        if self._uncollected >= WORTH_COLLECTING and not self._collecting:
            self._collecting = asyncio.get_running_loop().call_later(COLLECT_AFTER, self._collect)

    def _collect(self) -> None:
        self._uncollected, self._collecting = 0, None
        gc.collect()

    async def _unload(self, thread: LoadedThread) -> None:
        async with thread.lock:
            if thread.state.closing or not self.is_abandoned(thread):
                return
            await thread.close()
            thread.state.broadcast("thread/closed")


async def new_rollout(store: Store, header: Header, ephemeral: bool, lines: Iterable[bytes] | None = None) -> Rollout:
    """A copy of `lines`, or else empty. An ephemeral thread is in no store."""
    if not ephemeral:
        return await store.create(header, lines)
    rollout = await in_worker(lambda: Rollout(header, MemoryLog(b"".join(lines or ()))))
    rollout.recover()
    return rollout


@contextlib.asynccontextmanager
async def closed_on_failure(manager: Manager, rollout: Rollout) -> AsyncIterator[None]:
    """For the steps before a thread is loaded. From then on the thread closes it."""
    try:
        yield
    except BaseException:
        await manager.release(rollout)
        raise
