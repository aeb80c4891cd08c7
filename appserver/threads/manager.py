"""The loaded threads, and the way to the stored ones."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from appserver.config.layers import ConfigSource
from appserver.protocol import threads as wire
from appserver.protocol.errors import RpcError
from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import Summary, summarize
from appserver.rpc.connection import Connection
from appserver.store.files.layout import is_thread_id
from appserver.store.files.names import give_name
from appserver.store.files.store import Store
from appserver.support.log import log
from appserver.support.tasks import gather
from appserver.threads.audience.clients import Clients

if TYPE_CHECKING:
    from appserver.threads.thread import Thread


def check_id(thread_id: str, noun: str = "thread") -> str:
    if not is_thread_id(thread_id):
        raise RpcError(f"invalid {noun} id: expected a UUID, found `{thread_id[:80]}`")
    return thread_id


class Manager:
    def __init__(self, source: ConfigSource, tasks: TaskGroup, origin: str) -> None:
        self.origin = origin  # The `source` of new threads.
        self.source = source
        self.tasks = tasks
        self.store = Store(source.home)
        self.clients = Clients()
        self.loaded: dict[str, Thread] = {}
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    def order(self, key: str) -> anyio.Lock:
        """Whatever changes a thread, loaded or not, holds the lock of its id. It is granted in the order asked."""
        if (lock := self._locks.get(key)) is None:
            lock = self._locks[key] = anyio.Lock(fast_acquire=True)
        return lock

    def get(self, thread_id: str) -> "Thread":
        if not (thread := self.loaded.get(thread_id)):
            raise RpcError(f"thread not found: {check_id(thread_id)}")
        return thread

    async def view(self, thread_id: str, missing: RpcError | None = None) -> Rollout:
        """A thread's rollout to read, whether or not it is loaded, archived or another process's."""
        if thread := self.loaded.get(thread_id):
            return thread.rollout

        def read() -> Rollout:
            if not (file := self.store.find(check_id(thread_id))):
                raise missing or RpcError(f"thread not loaded: {thread_id}")
            return self.store.read(file)

        with contextlib.suppress(FileNotFoundError):  # Another process has just archived it, or the reverse.
            return await anyio.to_thread.run_sync(read)
        return await anyio.to_thread.run_sync(read)

    @contextlib.asynccontextmanager
    async def borrow(self, thread_id: str) -> AsyncIterator[Rollout]:
        """A thread's rollout to append to, without loading the thread."""
        if thread := self.loaded.get(thread_id):
            yield thread.rollout
        else:
            rollout, lock = await anyio.to_thread.run_sync(self.store.open, thread_id)
            with lock:
                yield rollout

    def running(self, thread_id: str) -> str | None:
        thread = self.loaded.get(thread_id)
        return thread.turn.id if thread and thread.turn else None

    def summarize(self, rollout: Rollout) -> Summary:
        summary = summarize(rollout)
        shown = summary.thread
        give_name(shown, self.store.names.all())
        if thread := self.loaded.get(shown["id"]):
            settings = thread.settings
            shown["status"] = thread.status
            shown["cwd"] = settings.cwd
            shown["modelProvider"] = settings.provider
            shown["model"] = settings.model
            shown["reasoningEffort"] = settings.effort
        return summary

    def describe(self, rollout: Rollout) -> wire.WireThread:
        return self.summarize(rollout).thread

    def admit(self, thread: "Thread") -> None:
        self.loaded[thread.id] = thread
        self.clients.audiences[thread.id] = thread.audience

    def dismiss(self, thread: "Thread") -> None:
        del self.loaded[thread.id], self.clients.audiences[thread.id]
        thread.broadcast("thread/status/changed", status={"type": "notLoaded"})
        self._reconsider_children(thread)

    def subscribe(self, connection: Connection, thread: "Thread", replay: bool) -> None:
        thread.audience.join(connection, replay)
        thread.reconsider()
        self._reconsider_children(thread)

    def unsubscribe(self, connection: Connection, thread: "Thread") -> bool:
        if subscribed := connection in thread.audience.subscribers:
            thread.audience.subscribers.remove(connection)
            thread.reconsider()
            self._reconsider_children(thread)
        return subscribed

    async def offer_to_unload(self, thread: "Thread") -> None:
        """Called from inside the thread, which cannot wait for its own end."""

        async def unload() -> None:
            async with self.order(thread.id):
                if thread.abandoned and not thread.closing:
                    await thread.close()
                    thread.broadcast("thread/closed")
            decided.set()
            if thread.closing:  # Outside the lock, as no turn may wait for the index.
                await self._cache([thread])

        decided = anyio.Event()
        self.tasks.start_soon(unload)
        await decided.wait()

    async def close_with_sub_agents(self, thread: "Thread") -> None:
        """Their turns end first, as their events reach clients through this thread."""
        while working := thread.at_work:
            await working[0].interrupt()
        await thread.close()

    def interrupt_all(self) -> None:
        for thread in self.loaded.values():
            thread.goals.held = True
            if thread.turn:
                thread.turn.interrupt()

    async def close(self) -> None:
        self.interrupt_all()
        await gather(lambda thread: thread.close(), threads := list(self.loaded.values()))
        await self._cache(threads)

    async def _cache(self, unloaded: list["Thread"]) -> None:
        try:
            await anyio.to_thread.run_sync(self.store.cache, [thread.rollout for thread in unloaded])
        except Exception:  # No cache is worth the other threads.
            log("error", "the caches could not be brought up to date", exc_info=True)

    def _reconsider_children(self, parent: "Thread") -> None:
        for thread in self.loaded.values():
            if thread.rollout.header.parent_id and thread.rollout.header.session_id == parent.rollout.header.session_id:
                thread.reconsider()
