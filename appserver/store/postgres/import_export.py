"""Copying threads between a home and the store. A copy is only ever made or lengthened, never overwritten."""

import contextlib
import enum
from collections.abc import Iterator
from pathlib import Path

import anyio.from_thread

from appserver.rollout.format.records import decode
from appserver.rollout.log import Log, lines
from appserver.rollout.rollout import Rollout
from appserver.store.files.file_rollout import FileRollout
from appserver.store.files.layout import RolloutFile, current_files, find_files
from appserver.store.files.locks import WriterLock, writing_since
from appserver.store.files.store import FileStore
from appserver.store.postgres.spool import Spool, SpooledLog
from appserver.store.postgres.store import PostgresStore
from appserver.store.store import Busy, NotStored
from appserver.support.clock import iso
from appserver.support.jsons import Json, dumps
from appserver.support.tasks import in_worker


class Outcome(enum.Enum):
    """What became of one thread."""

    ADDED = "added"
    EXTENDED = "extended"
    UNCHANGED = "already there"
    DIVERGED = "diverged"


class Transfer:
    """A home and a store. A thread that cannot be copied raises OSError or RpcError, and is left as it is."""

    def __init__(self, home: Path, store: PostgresStore) -> None:
        self.files = current_files(find_files(home))
        self._home = home
        self._local = FileStore(home)
        self._store = store

    async def stored_ids(self) -> list[str]:
        return [found for (found,) in await self._store.database.read("select id from appserver.threads order by id")]

    async def to_store(self, thread_id: str) -> Outcome:
        local, whole = await in_worker(self._read, self.files[thread_id])
        stored = None
        with contextlib.suppress(NotStored):
            stored = await self._store.view(thread_id)
        if not whole.size:
            return Outcome.UNCHANGED  # A crash left the file empty.
        if not stored:
            await (await self._store.add(local.header, lines(whole), local.archived)).log.close()
            outcome = Outcome.ADDED
        elif (outcome := await in_worker(_compare, whole, stored.log)) is Outcome.EXTENDED:
            await self._store.extend(thread_id, stored.log.size, lines(whole, stored.log.size))
        name = await self._local.name(thread_id) or local.fold.name
        if name and outcome is not Outcome.DIVERGED and not (stored and stored.name):
            await self._store.rename(thread_id, name)
        return outcome

    async def to_home(self, thread_id: str) -> Outcome:
        stored = await self._store.view(thread_id)
        if file := self.files.get(thread_id):
            outcome = await in_worker(self._extend_file, file, stored)
        else:
            await (await self._local.create(stored.header, lines(stored.log))).log.close()
            if stored.archived:
                await self._local.set_archived(thread_id, True)
            await self._local.tidy()
            outcome = Outcome.ADDED
        if stored.name and outcome is not Outcome.DIVERGED and not await self._local.name(thread_id):
            await self._local.rename(thread_id, stored.name)
        return outcome

    def _read(self, file: RolloutFile) -> tuple[FileRollout, Log]:
        """The rollout, and its lines as the store would hold them."""
        rollout = FileRollout(self._home, file, cached=False)
        if rollout.missing_base:
            raise OSError(rollout.warning)
        spool = Spool()
        for line in _standing_alone(rollout) if _is_rewritten(rollout) else lines(rollout.log):
            if line.endswith(b"\n"):
                spool.append(line)
            elif writing_since(self._home, file.thread_id) is None:  # A crash tore it, and the next append will end it.
                spool.append(line + b"\n")
        return rollout, SpooledLog(spool)

    def _extend_file(self, file: RolloutFile, stored: Rollout) -> Outcome:
        local, whole = self._read(file)
        if (outcome := _compare(stored.log, whole)) is not Outcome.EXTENDED:
            return outcome
        new = lines(stored.log, whole.size)
        if _is_rewritten(local):
            new = _numbered((line for _, line in decode(new) if line), _last_number(local.log) + 1)
        with WriterLock(self._home, file.thread_id):
            target = FileRollout(self._home, _still_there(file), writable=True, cached=False).log
            if target.size != local.log.size:
                raise Busy(file.thread_id)
            target.append(b"".join(new))
            anyio.from_thread.run(target.commit)
        return outcome


def _compare(source: Log, target: Log) -> Outcome:
    """What copying would do."""
    shared = min(source.size, target.size)
    if any(ours != theirs for ours, theirs in zip(lines(source, 0, shared), lines(target, 0, shared), strict=False)):
        return Outcome.DIVERGED
    return Outcome.EXTENDED if source.size > target.size else Outcome.UNCHANGED


def _still_there(file: RolloutFile) -> RolloutFile:
    """Opening a file to write would make it anew, if it has been archived or deleted since it was found."""
    if not Path(file.path).exists():
        raise NotStored(file.thread_id)
    return file


def _is_rewritten(rollout: FileRollout) -> bool:
    """Whether its bytes make no rollout by themselves: it is built on other files, or its first line is damaged."""
    return bool(rollout.log.size and (rollout.base_ids or rollout.header_damaged))


def _standing_alone(rollout: FileRollout) -> Iterator[bytes]:
    """One header and then every other record, as in a fork of ours. The same records always give the same bytes."""
    header = rollout.header
    first: Json = {"timestamp": iso(header.created_ms), "ordinal": 0, "type": "session_meta"}
    first["payload"] = header.to_record().payload
    if not header.ours:
        del first["payload"]["appserver"]
    if header.mode == "legacy":
        del first["ordinal"]

    def records() -> Iterator[Json]:
        yield first
        for _, line in decode(lines(rollout.log)):
            if line and line["type"] != "session_meta":
                if "thread_id" in line["payload"]:
                    line["payload"]["thread_id"] = header.id
                yield line

    return _numbered(records(), 0)


def _numbered(records: Iterator[Json], first: int) -> Iterator[bytes]:
    for number, line in enumerate(records, first):
        yield dumps(line | {name: number for name in ("ordinal", "line") if name in line}) + b"\n"


def _last_number(log: Log) -> int:
    numbers = (line.get("ordinal", line.get("line")) for _, line in decode(lines(log)) if line)
    return max((number for number in numbers if isinstance(number, int)), default=0)
