"""Where each record of a context is."""

from array import array
from collections.abc import Iterable
from typing import Any, NamedTuple

from appserver.rollout.format.records import Place
from appserver.support.jsons import Json


class Entry(NamedTuple):
    """One record of a context."""

    place: Place
    provider: str  # The one in use at the time.
    compacts: bool = False  # It is a `compacted` record, and not an item.


class Entries:
    """A list of them in three numbers each, so that context which is out of use costs little."""

    def __init__(self, numbers: Iterable[int] = (), providers: Iterable[str] = (), inline: Iterable[Json] = ()) -> None:
        self._numbers = array("q", numbers)
        self._providers = list(providers)
        self._inline = list(inline)  # Places that are not in the log.

    def __len__(self) -> int:
        return len(self._numbers) // 3

    def __getitem__(self, position: int) -> Entry:
        offset, size, tag = self._numbers[position * 3 : position * 3 + 3]
        return Entry((offset, size) if size else self._inline[offset], self._providers[tag >> 1], bool(tag & 1))

    def append(self, place: Place, provider: str, compacts: bool = False) -> None:
        if isinstance(place, dict):
            self._inline.append(place)
            place = len(self._inline) - 1, 0
        if provider not in self._providers:
            self._providers.append(provider)
        self._numbers.extend((*place, self._providers.index(provider) << 1 | compacts))

    def copy(self) -> "Entries":
        return Entries(self._numbers, self._providers, self._inline)

    def truncate(self, length: int) -> None:
        del self._numbers[length * 3 :]

    def state(self) -> list[Any]:
        return [self._numbers.tolist(), self._providers, self._inline]
