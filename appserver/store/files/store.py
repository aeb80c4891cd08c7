"""The store of one home. Each method hands its work to a worker thread."""

import contextlib
import os
import sys
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import anyio.lowlevel
import anyio.to_thread

from appserver.protocol.errors import RpcError, ThreadRefusal
from appserver.rollout.format.header import Header
from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import Summary, summarize
from appserver.store.files.checkpoints import Checkpoint
from appserver.store.files.file_rollout import FileRollout
from appserver.store.files.layout import ARCHIVED, RolloutFile, current_files, displaced, find_files, new_path
from appserver.store.files.locks import WriterLock, writing_since
from appserver.store.files.log import FileLog, open_to_append
from appserver.store.files.mailbox import FileMailbox
from appserver.store.files.names import Names
from appserver.store.query import Query
from appserver.store.store import Archived, NotStored
from appserver.support.clock import now_ms
from appserver.support.log import log
from appserver.support.private_files import make_folder, replacing, sync_folder
from appserver.support.tasks import in_worker

if TYPE_CHECKING:
    from appserver.store.files.caches import Caches

T = TypeVar("T")
SUMMARIES_AT_ONCE = 32
WORKERS_PER_INDEX = 2
QUICKER_TO_REREAD = 64 << 10  # A list reads so few bytes in less time than it takes to load the index.


class FileStore:
    """Threads as rollout files, laid out, locked and named as the reference does, so that a home can be shared."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self.mailbox = FileMailbox(home)
        self._unclaimed: list[str] | None = None
        self._names = Names(home)
        self._writing: dict[str, Rollout] = {}
        self._summaries: dict[str, tuple[object, Summary]] = {}  # Of those, each with the state that it describes.
        self._closed: list[Rollout] = []  # Until `tidy` has taken what is known of them.
        self._tidying = anyio.Lock()
        # An index serves one at a time. Those who wait for it must not take up the workers that turns need.
        self._listing = anyio.CapacityLimiter(WORKERS_PER_INDEX)
        self._searching = anyio.CapacityLimiter(WORKERS_PER_INDEX)

    async def create(self, header: Header, lines: Iterable[bytes] | None = None) -> Rollout:
        return self._adopt(*await in_worker(self._create, header, lines))

    async def open(self, thread_id: str) -> Rollout:
        return self._adopt(*await in_worker(self._open, thread_id))

    async def view(self, thread_id: str) -> Rollout:
        with contextlib.suppress(FileNotFoundError):  # Another process has just archived it, or the reverse.
            return await in_worker(self._view, thread_id)
        return await in_worker(self._view, thread_id)

    async def name(self, thread_id: str) -> str | None:
        return (await in_worker(self._names.all)).get(thread_id)

    async def id_at(self, path: str) -> str:
        if not (file := RolloutFile.at(path)) or not os.path.exists(path):
            raise ThreadRefusal("threadNotFound", f"no rollout found at {path}")
        current = await in_worker(self._find, file.thread_id)
        if not os.path.samefile(current.path, file.path):
            raise RpcError(f"{file.path} is a stale path of thread {file.thread_id}, which is now in {current.path}")
        return file.thread_id

    async def select(self, query: Query) -> list[Summary]:
        if not self._home.is_dir():  # Making an index would make the home.
            return []
        live = []
        for count, rollout in enumerate([rollout for rollout in self._writing.values() if rollout.stored], 1):
            live.append(self._summary_of(rollout))
            if count % SUMMARIES_AT_ONCE == 0:
                await anyio.lowlevel.checkpoint()
        workers = self._searching if query.said else self._listing
        return await _among(workers, lambda: self._caches.select(query, live, self._names.all()))

    async def claim(self, count: int, but: Collection[str]) -> list[str]:
        """Of those that had work when it was first asked. One is offered until it has been opened here."""
        if self._unclaimed is None:
            query = Query(sys.maxsize, descending=False, unlisted_too=True, runnable=True)
            self._unclaimed = [summary.thread["id"] for summary in await self.select(query)]
        self._unclaimed = [one for one in self._unclaimed if one not in self._writing]
        return [one for one in self._unclaimed if one not in but][:count]

    async def descendants(self, thread_id: str) -> list[str]:
        return await _among(self._listing, lambda: self._caches.index.descendants(thread_id))

    async def rename(self, thread_id: str, name: str) -> None:
        if not ((rollout := self._writing.get(thread_id)) and rollout.stored):
            await in_worker(self._find, thread_id)
        await in_worker(self._names.set, thread_id, name)

    async def set_archived(self, thread_id: str, archived: bool) -> None:
        await in_worker(self._set_archived, thread_id, archived)

    async def check_archivable(self, thread_id: str) -> None:
        files = await in_worker(self._files, thread_id)
        await in_worker(_check_writable, self._home / ARCHIVED, *(Path(file.path).parent for file in files))

    async def check_deletable(self, thread_id: str) -> None:
        def is_needed() -> bool:
            files = self._files(thread_id)
            _check_writable(*(Path(file.path).parent for file in files))
            return self._caches.index.needed_by_others(thread_id, {file.rollout_id for file in files})

        if await _among(self._listing, is_needed):
            raise RpcError(f"cannot delete thread {thread_id}: forked history still references it")

    async def delete(self, thread_id: str) -> None:
        await _among(self._searching, lambda: self._delete(thread_id))  # It ends by clearing both indexes.

    async def check(self) -> None:
        _check_writable(self._home)

    def hurry(self, deadline: float) -> None:
        """Nothing is retried."""

    async def tidy(self) -> None:
        async with self._tidying:  # What closes meanwhile is then taken in one batch.
            closed, self._closed = self._closed, []
            try:
                if closed and ("_caches" in vars(self) or sum(one.log.size for one in closed) > QUICKER_TO_REREAD):
                    await _among(self._listing, lambda: self._caches.learn(closed))
            except Exception:  # No cache is worth a failure.
                log("error", "the caches could not be brought up to date", exc_info=True)

    @cached_property
    def _caches(self) -> "Caches":
        from appserver.store.files.caches import Caches

        return Caches(self._home)

    def _summary_of(self, rollout: Rollout) -> Summary:
        """A copy, as callers change it. Making one anew reads the thread's first prompt."""
        state = rollout.log.size, rollout.fold.updated_ms, rollout.name
        known, summary = self._summaries.get(rollout.header.id, (None, None))
        if not summary or known != state or not rollout.folded or rollout.fold.updated_ms > now_ms():
            summary = summarize(rollout)
            if rollout.folded and rollout.header.id in self._writing:
                self._summaries[rollout.header.id] = state, summary
        return summary._replace(thread=summary.thread.copy())

    def _adopt(self, rollout: Rollout, lock: WriterLock) -> Rollout:
        def release() -> None:
            lock.release()
            del self._writing[rollout.header.id]
            self._summaries.pop(rollout.header.id, None)
            if rollout.stored:
                self._closed.append(rollout)

        assert isinstance(rollout.log, FileLog)
        rollout.log.on_close = release
        self._writing[rollout.header.id] = rollout
        return rollout

    def _create(self, header: Header, lines: Iterable[bytes] | None) -> tuple[Rollout, WriterLock]:
        path = new_path(self._home, header.id, header.created_ms)
        with contextlib.ExitStack() as on_failure:
            lock = on_failure.enter_context(WriterLock(self._home, header.id))
            if lines:
                with replacing(path) as file:
                    file.writelines(lines)
            rollout = Rollout(header, FileLog(path, open_to_append(path) if lines else None))
            rollout.recover()
            lock.note_start(rollout.log.size)
            on_failure.pop_all()
        return rollout, lock

    def _open(self, thread_id: str) -> tuple[Rollout, WriterLock]:
        self._find_active(thread_id)
        with contextlib.ExitStack() as on_failure:
            lock = on_failure.enter_context(WriterLock(self._home, thread_id))
            rollout = FileRollout(self._home, self._find_active(thread_id), writable=True)
            rollout.name = self._names.all().get(thread_id)
            lock.note_start(rollout.log.size)
            on_failure.pop_all()
        return rollout, lock

    def _view(self, thread_id: str) -> Rollout:
        file = self._find(thread_id)
        stat = os.stat(file.path)
        view = _recent_view(self._home, file, (stat.st_ino, stat.st_size, stat.st_mtime_ns))
        if view.missing_base:  # That may come back while this file stays as it is.
            _recent_view.cache_clear()
        view.name = self._names.all().get(thread_id)
        turns = view.fold.history.turns
        unended = turns[-1] if turns and turns[-1].status == "inProgress" else None
        since = writing_since(self._home, thread_id) if unended else None
        opened = view.fold.unfinished.turn or unended  # The first knows where a later writer continued it.
        view.seen_as_running(opened.id if opened and since is not None and opened.offset >= since else None)
        return view

    def _set_archived(self, thread_id: str, archived: bool) -> None:
        if self._find(thread_id).archived == archived:
            raise NotStored(thread_id)
        with WriterLock(self._home, thread_id):
            files = [file for file in self._files(thread_id) if file.archived != archived]
            _move_all({Path(file.path): file.moved(self._home, archived) for file in files})

    def _delete(self, thread_id: str) -> None:
        self._find(thread_id)
        with WriterLock(self._home, thread_id):
            paths = [Path(file.path) for file in self._files(thread_id)]
            _move_all(doomed := {path: path.with_name(f".{path.name}.tmp") for path in paths})
            for path in doomed.values():
                path.unlink()
        _recent_view.cache_clear()
        Checkpoint(self._home, thread_id).remove()
        for forget in (self._names.remove, self._caches.forget):
            with contextlib.suppress(OSError):  # The thread is gone, so it is too late to refuse.
                forget(thread_id)

    def _find(self, thread_id: str) -> RolloutFile:
        if not (file := current_files(find_files(self._home, thread_id)).get(thread_id)):
            raise NotStored(thread_id)
        return file

    def _find_active(self, thread_id: str) -> RolloutFile:
        if (file := self._find(thread_id)).archived:
            raise Archived(thread_id)
        return file

    def _files(self, thread_id: str) -> list[RolloutFile]:
        return [file for file in find_files(self._home, thread_id) if file.thread_id == thread_id]


async def _among(workers: anyio.CapacityLimiter, work: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=workers)


def _check_writable(*folders: Path) -> None:
    """A folder that is not there yet will do, if it can be made."""
    for folder in folders:
        nearest = next(found for found in (folder, *folder.parents) if os.path.lexists(found))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise OSError(f"{nearest} is not a folder that can be written")


def _move_all(targets: dict[Path, Path]) -> None:
    """Durably, or not at all."""
    with contextlib.ExitStack() as on_failure:
        for source, target in targets.items():
            make_folder(target.parent)
            if target.exists():
                os.rename(target, displaced(target))
            os.rename(source, target)
            on_failure.callback(os.rename, target, source)
            for folder in {target.parent, source.parent}:
                sync_folder(folder)
        on_failure.pop_all()


@lru_cache(4)
def _recent_view(home: Path, file: RolloutFile, signature: object) -> FileRollout:
    """The last few are kept, as a client pages through one thread."""
    return FileRollout(home, file)
