"""A rollout: its storage, and the fold of what is in it."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.protocol.items import ThreadItem
from appserver.protocol.responses import ContextItem
from appserver.protocol.turns import ItemsView, WireTurn
from appserver.rollout.fold.fold import Fold
from appserver.rollout.fold.turns import StoredTurn
from appserver.rollout.format import legacy_items
from appserver.rollout.format.header import Header
from appserver.rollout.format.policy import Level, level_of
from appserver.rollout.format.records import MALFORMED, Place, Record, Span, decode, encode
from appserver.rollout.format.shapes import number_or_none
from appserver.rollout.format.stored_items import load_item
from appserver.store.files.storage import Storage, lines
from appserver.support.clock import iso, now_ms
from appserver.support.jsons import Json, loads


class StorageError(RpcError):
    def __init__(self, cause: OSError) -> None:
        super().__init__(f"failed to store the thread: {cause}", INTERNAL_ERROR)


class Folded(NamedTuple):
    """The fold of a rollout's first so many bytes."""

    fold: Fold
    size: int = 0
    number: int = 0  # For the next line.


class Rollout:
    def __init__(self, header: Header, storage: Storage, known: Folded | None = None) -> None:
        """Folds whatever the storage holds beyond what is known, which may be work for a worker thread."""
        self.header = header
        self.storage = storage
        self._owed = [] if storage.size else [header.to_record()]  # The file is made by the first append.
        self._disturbed = False  # Another program has written to the file while we held it.
        if not (known and self._fold_from(known)):
            self._fold_from(Folded(Fold(header)))

    def _fold_from(self, known: Folded) -> bool:
        """False if a line may be the double of one that is folded already."""
        self.fold, self.checkpointed, self._number = known
        for span, line in decode(lines(self.storage, known.size), known.size):
            if line is None:
                self.fold.damaged.append(span[0])
                continue
            record = Record(line["type"], line["payload"], line.get("settles"))
            if not self.fold.apply(record, span, line.get("timestamp")):
                self.fold.damaged.append(span[0])
            if type(number := line.get("ordinal", line.get("line"))) is int and 0 <= number < 1 << 62:
                if number < known.number:
                    return False
                self._number = max(self._number, number + 1)
        return True

    @property
    def materialized(self) -> bool:
        """A thread's file appears with its first record."""
        return self.storage.size > 0

    @property
    def on_disk(self) -> bool:
        return self.storage.path is not None and self.materialized

    @property
    def folded(self) -> Folded | None:
        """None unless the fold is that of just what the storage holds."""
        return None if self._owed or self._disturbed else Folded(self.fold, self.storage.size, self._number)

    def append(self, *records: Record) -> None:
        """Write and fold all of the records that this thread's level keeps, or raise StorageError and do neither."""
        kept = self._kept(records)
        timestamp = iso(now_ms())
        for record, span in zip(kept, self._write(kept, timestamp), strict=True):
            self.fold.apply(record, span, timestamp)

    def append_or_owe(self, *records: Record) -> None:
        """For what has happened whether or not there is room to say so. It raises StorageError all the same."""
        try:
            self.append(*records)
        except StorageError:
            self._owe(self._kept(records))
            raise

    def recover(self) -> None:
        """Make ordinary what a crash left provisional."""
        self._owe(self.fold.unsettled())

    def flush(self) -> None:
        """Write what is owed, or raise StorageError. It gives no file to a thread that has none."""
        if self.materialized:
            self._write([], iso(now_ms()))

    def _owe(self, records: list[Record]) -> None:
        """They are folded now, and written ahead of the next records."""
        for record in records:
            self.fold.apply(record, record.payload)
        self._owed += records

    def _kept(self, records: Iterable[Record]) -> list[Record]:
        level = Level.EXTENDED if self.fold.extended else Level.LIMITED
        return [record for record in records if level_of(record) <= level]

    def _write(self, records: list[Record], timestamp: str) -> list[Span]:
        """One write, of what is owed and then these. Returns where these are."""
        numbered = enumerate([*self._owed, *records], self._number)
        paginated = self.header.mode == "paginated"
        if not (encoded := [encode(record, timestamp, number, paginated) for number, record in numbered]):
            return []
        end = self.storage.size
        try:
            start = self.storage.append(b"".join(encoded))
        except OSError as error:
            raise StorageError(error) from None
        self._disturbed |= start not in (end, end + 1)  # One more if a torn line had to be ended.
        sizes = list(map(len, encoded))
        spans = list(zip(itertools.accumulate(sizes, initial=start), sizes, strict=False))[len(self._owed) :]
        self._owed = []
        self._number += len(encoded)
        return spans

    async def sync(self) -> None:
        try:
            await self.storage.sync()
        except OSError as error:
            raise StorageError(error) from None

    async def commit(self, *records: Record) -> None:
        self.append(*records)
        await self.sync()

    def payload_at(self, place: Place) -> Json:
        if isinstance(place, dict):
            return place
        try:
            return dict(loads(self.storage.read(*place))["payload"])
        except MALFORMED:  # Another program has rewritten the file under us.
            return {}

    def context(self, provider: str) -> list[ContextItem]:
        return self.fold.context.items(self.payload_at, provider)

    def items(self, turn: StoredTurn, ids: Iterable[str]) -> Iterator[ThreadItem]:
        for item_id in ids:
            payloads = [self.payload_at(place) for place in turn.items[item_id].places]
            first = payloads[0]
            try:
                legacy = first["type"] != "item_completed"
                item = load_item(legacy_items.from_events(payloads, item_id) if legacy else first["item"])
            except MALFORMED:
                continue
            item["startedAtMs"] = number_or_none(first.get("started_at_ms"))
            item["completedAtMs"] = number_or_none(first.get("completed_at_ms")) or None
            yield item

    def turn(self, turn: StoredTurn, view: ItemsView, running: str | None = None) -> WireTurn:
        """`running` is the id of the turn that is under way. Any other without an end was cut off."""
        ids = [] if view == "notLoaded" else list(turn.items)
        if view == "summary":
            ids = turn.ids_of("userMessage")[:1] + turn.ids_of("agentMessage")[-1:]
        ended = "interrupted" if turn.status == "inProgress" else turn.status
        return {
            "id": turn.id,
            "rootTurnId": turn.root_id,
            "items": list(self.items(turn, ids)),
            "itemsView": view,
            "status": "inProgress" if turn.id == running else ended,
            "error": turn.error,
            "startedAt": turn.started_at,
            "completedAt": turn.completed_at,
            "durationMs": turn.duration_ms,
        }
