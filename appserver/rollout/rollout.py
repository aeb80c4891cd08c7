"""A rollout: its log, and the fold of what is in it."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

import anyio

from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.protocol.responses_api import ContextItem
from appserver.rollout.fold.fold import Fold
from appserver.rollout.format.header import Header
from appserver.rollout.format.records import MALFORMED, Place, Record, Span, decode, encode
from appserver.rollout.format.what_is_stored import Level, kind_of, level_of
from appserver.rollout.log import InDoubt, Log, MemoryLog, lines
from appserver.support.clock import iso, now_ms
from appserver.support.jsons import Json, loads
from appserver.support.tasks import in_worker

QUICK_TO_READ = 256 << 10  # The context of a longer rollout is read by a worker.
CUT_SECONDS = 0.5  # For making a cut durable, on a store that has just failed.


class StorageError(RpcError):
    """Records could not be stored."""

    def __init__(self, cause: OSError) -> None:
        super().__init__(f"failed to store the thread: {cause}", INTERNAL_ERROR)
        self.cause = cause


class CommitError(StorageError):
    """Records were written but not made durable, which puts in doubt all that came since the last commit."""

    def __init__(self, cause: OSError) -> None:
        super().__init__(cause)
        if isinstance(cause, InDoubt):
            self.message += ". The change may have been stored all the same: read the thread before you send it again"
            self.data = {**(self.data if isinstance(self.data, dict) else {}), "inDoubt": True}


class Folded(NamedTuple):
    """The fold of a rollout's first so many bytes."""

    fold: Fold
    size: int = 0
    number: int = 0  # For the next line.


class Rollout:
    """One thread's records and what they add up to. Only the thread's writer may append."""

    # What a store knows of a thread beyond its records.
    name: str | None = None  # It is newer than any name in the records.
    archived = False
    own_offset = 0  # In a fork that the reference made, where the inherited bytes end.
    running: str | None = None  # The turn that is under way, here or in another server.

    def __init__(self, header: Header, log: Log, known: Folded | None = None) -> None:
        """Folds whatever the log holds beyond what is known, which may be work for a worker thread."""
        self.header = header
        self.log = log
        self.opened_ms = now_ms()
        folded = (known and _fold(log, known, log.size)) or _fold(log, Folded(Fold(header)), log.size)
        assert folded
        self.fold, _, self._number = folded
        self._unwritten = [] if log.size else [header.to_record()]  # Nothing is stored until there is more to store.
        self._disturbed = False  # Another program has written to the log while we held it.
        self._committing = anyio.Lock(fast_acquire=True)
        self._released: anyio.Event | None = None  # For those who wait in `settled`.
        self._meanwhile: list[Record] | None = None  # What has been appended since the commit under way began.

    @property
    def ephemeral(self) -> bool:
        return isinstance(self.log, MemoryLog)

    @property
    def stored(self) -> bool:
        """A thread is in its store from its first record on."""
        return self.log.size > 0 and not self.ephemeral

    @property
    def warning(self) -> str | None:
        """What to tell whoever is shown this thread, if it may not be whole."""
        return f"Damaged records of thread {self.header.id} were skipped." if self.fold.damaged else None

    @property
    def folded(self) -> Folded | None:
        """None unless the fold is that of just what the log holds."""
        return None if self._unwritten or self._disturbed else Folded(self.fold, self.log.size, self._number)

    def append(self, *records: Record) -> None:
        """Write and fold all of the records that this thread's level keeps, or raise StorageError and do neither."""
        kept = self._kept(records)
        timestamp = iso(now_ms())
        for record, span in zip(kept, self._write(kept, timestamp), strict=True):
            self.fold.apply(record, span, timestamp)
        if self._meanwhile is not None:
            self._meanwhile += kept

    def append_or_keep(self, *records: Record) -> None:
        """For what has happened whether or not there is room to say so. It raises StorageError all the same."""
        try:
            self.append(*records)
        except StorageError:
            self._keep(self._kept(records))
            raise

    def recover(self) -> None:
        """Make ordinary what a crash left provisional."""
        self._keep(self.fold.unsettled())

    def close_cut_off_calls(self) -> None:
        """For a new writer: whatever the last writer had begun will never end."""
        unfinished = self.fold.unfinished
        self._keep(
            [*unfinished.failed_items(but_for_waiting=self.header.durable), *unfinished.outputs(begun_only=True)]
        )

    def seen_as_running(self, turn_id: str | None) -> None:
        """For a view, once its store has found out which turn has a live writer."""
        self.running = turn_id
        if not turn_id and self.fold.unfinished.turn:
            self._keep(self.fold.unfinished.failed_items(but_for_waiting=self.header.durable))

    def keeps(self, record: Record) -> bool:
        return bool(self._kept([record]))

    def flush(self) -> None:
        """Write what is unwritten, or raise StorageError. A thread that is not stored yet stays so."""
        if self.log.size:
            self._write([], iso(now_ms()))

    async def settled(self) -> None:
        """Return when no commit is under way or waiting, so that the fold holds nothing that may yet be refused.

        Records that are built from the fold, and committed with no wait in between, then overwrite nothing newer.
        """
        while self._committing.locked():
            self._released = self._released or anyio.Event()
            await self._released.wait()

    async def confirm(self) -> None:
        """Return once all that was appended would outlive this server, or raise StorageError."""
        async with self._alone():
            try:
                await self.log.confirm()
            except OSError as error:
                raise StorageError(error) from None

    async def commit(self, *records: Record) -> None:
        """Append the records and make them durable, or raise StorageError and leave no trace of them.

        It cannot be cancelled, as its caller would not know which of the two had happened.
        """
        with anyio.CancelScope(shield=True):
            async with self._alone():
                start, unwritten = self.log.size, list(self._unwritten)
                self.append(*records)
                self._meanwhile = []
                try:
                    await self.log.commit()
                except OSError as error:
                    await self._take_back(start, unwritten, {kind_of(record) for record in records})
                    raise CommitError(error) from None
                finally:
                    self._meanwhile = None

    def payload_at(self, place: Place) -> Json:
        if isinstance(place, dict):
            return place
        try:
            return dict(loads(self.log.read(*place))["payload"])
        except MALFORMED:  # Another program has rewritten the file under us.
            return {}

    async def context(self, provider: str) -> list[ContextItem]:
        """What to send to this provider. It is read once, and then kept up as records are appended."""
        while (items := (context := self.fold.context).kept_for(provider)) is None:
            version = context.version
            if self.log.size < QUICK_TO_READ:
                items = context.read(self.payload_at, provider)
            else:
                items = await in_worker(context.read, self.payload_at, provider)
            if context.version == version:
                context.keep(items, provider)
        return items

    @contextlib.asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        try:
            async with self._committing:
                yield
        finally:
            if released := self._released:
                self._released = None
                released.set()

    async def _take_back(self, start: int, unwritten: list[Record], refused: set[str]) -> None:
        """Cut the log back, and store again what a running turn has added since, but for changes to a refused goal."""
        folded = await in_worker(_fold, self.log, Folded(Fold(self.header)), start, urgent=True)
        assert folded and self._meanwhile is not None
        built_on_refused = refused & {"appserver_goal"}
        others = [record for record in self._meanwhile if kind_of(record) not in built_on_refused]
        self._meanwhile = None
        self.log.cut(start)
        self.fold, _, self._number = folded
        self._unwritten = []
        self._keep([*unwritten, *others])
        with contextlib.suppress(StorageError, OSError), anyio.move_on_after(CUT_SECONDS):
            self.flush()
            await self.log.commit()

    def _keep(self, records: list[Record]) -> None:
        """They are folded now, and written ahead of the next records."""
        for record in records:
            self.fold.apply_stored(record, record.payload)
        self._unwritten += records
        if self._meanwhile is not None:
            self._meanwhile += records

    def _kept(self, records: Iterable[Record]) -> list[Record]:
        level = Level.EXTENDED if self.fold.extended else Level.LIMITED
        return [record for record in records if level_of(record) <= level]

    def _write(self, records: list[Record], timestamp: str) -> list[Span]:
        """One write, of what is unwritten and then these. Returns where these are."""
        numbered = enumerate([*self._unwritten, *records], self._number)
        paginated = self.header.mode == "paginated"
        if not (encoded := [encode(record, timestamp, number, paginated) for number, record in numbered]):
            return []
        end = self.log.size
        try:
            start = self.log.append(b"".join(encoded))
        except OSError as error:
            raise StorageError(error) from None
        self._disturbed |= start not in (end, end + 1)  # One more if a torn line had to be ended.
        sizes = list(map(len, encoded))
        spans = list(zip(itertools.accumulate(sizes, initial=start), sizes, strict=False))[len(self._unwritten) :]
        self._unwritten = []
        self._number += len(encoded)
        return spans


def _fold(log: Log, known: Folded, end: int) -> Folded | None:
    """Go on from what is known. None if a line may be the double of one that is folded already."""
    fold, _, next_number = known
    for span, line in decode(lines(log, known.size, end), known.size):
        if line is None:
            fold.damaged.append(span[0])
            continue
        record = Record(line["type"], line["payload"], line.get("settles"))
        if not fold.apply_stored(record, span, line.get("timestamp")):
            fold.damaged.append(span[0])
        if type(number := line.get("ordinal", line.get("line"))) is int and 0 <= number < 1 << 62:
            if number < known.number:
                return None
            next_number = max(next_number, number + 1)
    return Folded(fold, end, next_number)
