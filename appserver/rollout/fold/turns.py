"""What the fold keeps of each turn. A thread may have thousands, so all but those being written are kept packed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from appserver.protocol.turns import Cause, TurnError, TurnStatus
from appserver.rollout.fold.context import ContextMark
from appserver.rollout.format.records import Place
from appserver.support import jsons


class StoredItem(NamedTuple):
    """Where an item is. Only legacy reasoning takes more than one record."""

    type: str
    places: Sequence[Place]


@dataclass
class StoredTurn:
    """What is known of a turn without reading its items."""

    id: str
    offset: int  # Where its first record is.
    mark: ContextMark  # The context before it.
    numbered: int  # How many legacy items had been numbered before it.
    root_id: str | None = None
    parent_id: str | None = None
    status: TurnStatus = "inProgress"  # Until a closing record comes, which after a crash is never.
    error: TurnError | None = None
    started_at: int | None = None
    completed_at: int | None = None
    duration_ms: int | None = None
    usage_at: Place | None = None  # Its last record that says what it spent.
    items: dict[str, StoredItem] = field(default_factory=dict)
    cause: Cause | None = None

    def ids_of(self, kind: str) -> list[str]:
        return [item_id for item_id, item in self.items.items() if item.type == kind]

    def pack(self) -> bytes:
        return jsons.packed(list(vars(self).values()))

    @classmethod
    def unpack(cls, packed: bytes) -> "StoredTurn":
        turn = cls(*jsons.loads(packed))
        turn.mark = ContextMark(*turn.mark)
        turn.items = {key: StoredItem(*item) for key, item in turn.items.items()}
        return turn


class Turns:
    """Oldest first. What it hands out is for reading, unless it comes from `editable`."""

    def __init__(self) -> None:
        self._packed: list[bytes] = []
        self._open: dict[int, StoredTurn] = {}  # These are newer than what is packed at their positions.
        self._positions: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._packed)

    def __getitem__(self, position: int) -> StoredTurn:
        position = range(len(self))[position]
        return self._open.get(position) or StoredTurn.unpack(self._packed[position])

    def __iter__(self) -> Iterator[StoredTurn]:
        return self.walk()

    def walk(self, start: int | None = None, step: int = 1) -> Iterator[StoredTurn]:
        """From a position, or else from the end that `step` leads away from. It sees turns that come meanwhile."""
        position = start if start is not None else 0 if step > 0 else len(self) - 1
        while 0 <= position < len(self):
            yield self[position]
            position += step

    def snapshot(self, start: int = 0) -> Iterator[StoredTurn]:
        """The turns that there are now, whatever is added or reverted later. An open one stays up to date."""
        copied = Turns()
        copied._packed, copied._open = list(self._packed), dict(self._open)
        return copied.walk(start)

    def position(self, turn_id: str) -> int | None:
        return self._positions.get(turn_id)

    def editable(self, position: int) -> StoredTurn:
        return self._open.get(position) or self._open.setdefault(position, self[position])

    def append(self, turn: StoredTurn) -> None:
        self._pack()
        self._positions[turn.id] = len(self)
        self._open[len(self)] = turn
        self._packed.append(b"")

    def drop_from(self, position: int) -> list[StoredTurn]:
        dropped = list(self.walk(position))
        self._pack()
        del self._packed[position:]
        for turn in dropped:
            del self._positions[turn.id]
        return dropped

    def state(self) -> list[Any]:
        self._pack()
        return [list(self._positions), [packed.decode() for packed in self._packed]]

    def restore(self, state: list[Any]) -> None:
        self._positions = {turn_id: position for position, turn_id in enumerate(state[0])}
        self._packed = [packed.encode() for packed in state[1]]

    def _pack(self) -> None:
        for position, turn in self._open.items():
            self._packed[position] = turn.pack()
        self._open.clear()
