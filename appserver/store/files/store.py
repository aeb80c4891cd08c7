"""The threads stored in one home. Every method blocks, and is meant for a worker thread."""

import contextlib
import os
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from appserver.protocol.errors import RpcError
from appserver.rollout.format.header import Header
from appserver.rollout.rollout import Rollout
from appserver.store.files.checkpoints import AT_UNLOAD, Checkpoint
from appserver.store.files.layout import RolloutFile, current_files, displaced, find_files, new_path
from appserver.store.files.locks import WriterLock
from appserver.store.files.names import Names
from appserver.store.files.storage import FileStorage, MemoryStorage, open_to_append
from appserver.store.files.stored_rollout import StoredRollout
from appserver.support.files import make_folder, replacing, sync_folder

if TYPE_CHECKING:
    from appserver.store.files.index import Index


def no_rollout(thread_id: str) -> RpcError:
    return RpcError(f"no rollout found for thread id {thread_id}")


class Store:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.names = Names(home)

    @cached_property
    def index(self) -> "Index":
        from appserver.store.files.index import Index

        return Index(self.home)

    def find(self, thread_id: str) -> RolloutFile | None:
        return current_files(find_files(self.home, thread_id)).get(thread_id)

    def find_active(self, thread_id: str) -> RolloutFile:
        if not (file := self.find(thread_id)):
            raise no_rollout(thread_id)
        if file.archived:
            raise RpcError(f"session {thread_id} is archived. Call `thread/unarchive` to unarchive it first.")
        return file

    def read(self, file: RolloutFile) -> StoredRollout:
        """A view to read and not change. The last few are kept, as a client pages through one thread."""
        stat = os.stat(file.path)
        view = _view(self.home, file, (stat.st_ino, stat.st_size, stat.st_mtime_ns))
        if view.missing_base:  # That may come back while this file stays as it is.
            _view.cache_clear()
        return view

    def open(self, thread_id: str) -> tuple[StoredRollout, WriterLock]:
        self.find_active(thread_id)
        lock = WriterLock(self.home, thread_id)
        try:
            return StoredRollout(self.home, self.find_active(thread_id), writable=True), lock
        except BaseException:
            lock.release()
            raise

    def create(
        self, header: Header, ephemeral: bool, lines: Iterable[bytes] | None
    ) -> tuple[Rollout, WriterLock | None]:
        """A new thread: a copy of `lines`, or empty and as yet without a file."""
        if ephemeral:
            rollout = Rollout(header, MemoryStorage(b"".join(lines or ())))
            lock = None
        else:
            path = new_path(self.home, header.id, header.created_ms)
            lock = WriterLock(self.home, header.id)
            try:
                if lines:
                    with replacing(path) as file:
                        file.writelines(lines)
                rollout = Rollout(header, FileStorage(path, open_to_append(path) if lines else None))
            except BaseException:
                lock.release()
                raise
        rollout.recover()
        return rollout, lock

    def cache(self, unloaded: list[Rollout]) -> None:
        """Keep what is known of these, so that the next list or resume need not read them again."""
        current = list(filter(_is_its_file, unloaded))
        for rollout in current:
            (checkpoint := Checkpoint(self.home, rollout.header.id)).save(rollout, AT_UNLOAD)
            if not _is_its_file(rollout):  # It may have been deleted just now.
                checkpoint.remove()
        if current:
            self.index.learn(current)

    def set_archived(self, thread_id: str, archived: bool) -> None:
        with WriterLock(self.home, thread_id):
            for file in self._files(thread_id):
                target = file.moved(self.home, archived)
                if file.archived != archived:
                    make_folder(target.parent)
                    if target.exists():
                        os.rename(target, displaced(target))
                    os.rename(file.path, target)
                    sync_folder(target.parent)
                    sync_folder(Path(file.path).parent)

    def check_deletable(self, thread_id: str) -> None:
        from appserver.store.files.tables import Scan

        own = {file.rollout_id for file in self._files(thread_id)}
        for archived in (False, True):
            if self.index.scan(Scan(archived), [thread_id], lambda rest: any(own & set(s.base_ids) for s in rest)):
                raise RpcError(f"cannot delete thread {thread_id}: forked history still references it")

    def delete(self, thread_id: str) -> None:
        with WriterLock(self.home, thread_id):
            for file in self._files(thread_id):
                os.unlink(file.path)
                sync_folder(Path(file.path).parent)
        Checkpoint(self.home, thread_id).remove()
        self.names.remove(thread_id)
        _view.cache_clear()
        self.index.refresh()  # The index holds its first prompt, which must go too.

    def _files(self, thread_id: str) -> list[RolloutFile]:
        return [file for file in find_files(self.home, thread_id) if file.thread_id == thread_id]


def _is_its_file(rollout: Rollout) -> bool:
    """Whether the file holds all that was folded, and nothing else."""
    with contextlib.suppress(OSError):
        if rollout.storage.path and rollout.folded and not rollout.header.history_base:
            return rollout.storage.path.stat().st_size == rollout.storage.size
    return False


@lru_cache(4)
def _view(home: Path, file: RolloutFile, signature: object) -> StoredRollout:
    return StoredRollout(home, file)
