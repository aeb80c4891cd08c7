"""A rollout: its storage, and the fold of what is in it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.protocol.items import ThreadItem
from appserver.protocol.responses import ContextItem
from appserver.protocol.turns import ItemsView, Turn
from appserver.rollout import legacy_items
from appserver.rollout.fold import Fold
from appserver.rollout.header import Header
from appserver.rollout.policy import Level, level_of
from appserver.rollout.records import MALFORMED, Place, Record, decode, encode
from appserver.rollout.shapes import as_number
from appserver.rollout.storage import Storage, lines
from appserver.rollout.stored_items import load_item
from appserver.rollout.turns import StoredTurn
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
        self._owed = [] if storage.size else [header.to_record()]
        if not (known and self._fold_from(known)):
            self._fold_from(Folded(Fold(header)))

    def _fold_from(self, known: Folded) -> bool:
        """False if a line may be the double of one that is folded already."""
        self.fold, self._start, self._number = known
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
    def _level(self) -> Level:
        return Level.EXTENDED if self.fold.extended else Level.LIMITED

    def append(self, *records: Record) -> None:
        """Write and fold all of the records that this thread's level keeps, or raise StorageError and do neither."""
        kept = [*self._owed, *(record for record in records if level_of(record) <= self._level)]
        if not kept:
            return
        timestamp, paginated = iso(now_ms()), self.header.mode == "paginated"
        encoded = [encode(record, timestamp, self._number + n, paginated) for n, record in enumerate(kept)]
        try:
            offset = self.storage.append(b"".join(encoded))
        except OSError as error:
            raise StorageError(error) from None
        self._owed = []
        self._number += len(kept)
        for record, line in zip(kept, encoded, strict=True):
            self.fold.apply(record, (offset, len(line)), timestamp)
            offset += len(line)

    def append_later(self, *records: Record) -> None:
        """Have the records go ahead of the next append: there is no file yet, or no room just now."""
        self._owed += [record for record in records if level_of(record) <= self._level]

    def append_or_owe(self, *records: Record) -> None:
        """`append`, for what has happened whether or not there is room to say so."""
        try:
            self.append(*records)
        except StorageError:
            self.append_later(*records)
            raise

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
            item["startedAtMs"] = as_number(first.get("started_at_ms"))
            item["completedAtMs"] = as_number(first.get("completed_at_ms")) or None
            yield item

    def turn(self, turn: StoredTurn, view: ItemsView, running: str | None = None) -> Turn:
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
