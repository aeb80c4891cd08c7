"""The model's context, as a fold over a rollout's records."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from appserver.protocol.responses_api import (
    COMPACTIONS,
    OUTPUT_OF,
    REQUIRED,
    UNANSWERED,
    ContextItem,
    estimate,
    fault_in,
    message,
    output_for,
)
from appserver.rollout.format.records import Place
from appserver.rollout.format.shapes import text_or_none
from appserver.support.jsons import Json

Reader = Callable[[Place], Json]

# Items that only the provider that made them can read.
PRIVATE = (
    *COMPACTIONS, "reasoning", "web_search_call", "image_generation_call",
    "local_shell_call", "tool_search_call", "tool_search_output",
)  # fmt: skip
# The reference labels each part of its developer messages. These are its own prompts, which tell of tools that we lack.
FOREIGN_KINDS = (
    "model.base_instructions", "model.instructions", "model_switch.", "multi_agent.", "tools.", "collaboration_mode.",
)  # fmt: skip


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


class ContextMark(NamedTuple):
    """A point that the context can be rewound to."""

    length: int
    used: int
    briefings: int


class Context:
    """Where each item of the context is, how full it is, and what the model has been told."""

    def __init__(self) -> None:
        self.version = 0  # Rises with every change to the items.
        self.used = 0  # The last count of tokens that the provider gave, plus an estimate for what came since.
        self.prefix = 0  # The input tokens of the first response since the last compaction.
        self._briefings: list[dict[str, str]] = [{}]
        self._entries = Entries()
        self._items: list[ContextItem] | None = None
        self._provider = ""
        self._unanswered: set[str] = set()

    @property
    def briefing(self) -> dict[str, str]:
        """A fingerprint of each standing instruction that the model has had."""
        return self._briefings[-1]

    @property
    def empty(self) -> bool:
        return not self._entries

    @property
    def newest_offset(self) -> int | None:
        """Where its last record is in the log."""
        place = self._entries[len(self._entries) - 1].place if self._entries else None
        return None if place is None or isinstance(place, dict) else place[0]

    @property
    def compactions(self) -> int:
        """Each one begins the briefings afresh, with an empty one."""
        return self._briefings[1:].count({})

    def brief(self, told: dict[str, str]) -> None:
        if told:
            self._briefings.append(self.briefing | told)

    def add(self, place: Place, item: Json, provider: str) -> None:
        if not _usable(item) or not (item := without_foreign_prompts(item)):
            return
        self.version += 1
        self._entries.append(place, provider)
        self.used += ContextItem.of(item).tokens if isinstance(place, dict) else estimate(item, place[1])
        if self._items is None:
            return
        if item["type"] in OUTPUT_OF:
            self._unanswered.add(item["call_id"])
        elif call_id := item.get("call_id"):
            if call_id not in self._unanswered:
                self._items = None
                return
            self._unanswered.remove(call_id)
        elif self._unanswered and item.get("role") == "user":  # The outputs will have to be put before it.
            self._items = None
            return
        self._items.append(_encode(item))

    def compact(self, place: Place, compacted: Json, provider: str) -> None:
        if (replacement := _replacement(compacted)) is None and not text_or_none(compacted.get("message")):
            raise ValueError("a compaction that leaves nothing")
        self.used = sum(ContextItem.of(item).tokens for item in replacement or ())
        self.version += 1
        self._entries.append(place, provider, compacts=True)
        self._briefings.append({})
        self.prefix, self._items = 0, None

    def mark(self, back: int = 0) -> ContextMark:
        return ContextMark(max(0, len(self._entries) - back), self.used, len(self._briefings))

    def rewind(self, mark: ContextMark) -> None:
        self.version += 1
        self._entries.truncate(mark.length)
        del self._briefings[mark.briefings :]
        self.used, self._items = mark.used, None

    def kept_for(self, provider: str) -> list[ContextItem] | None:
        """What to send to this provider, or None if it has to be read first."""
        return self._items if provider == self._provider and not self._unanswered else None

    def read(self, read: Reader, provider: str) -> list[ContextItem]:
        """It changes nothing, so a worker may call it. The result holds if `version` is still the same."""
        return _paired(filter(None, map(without_foreign_prompts, _contents(self._entries.copy(), read, provider))))

    def keep(self, items: list[ContextItem], provider: str) -> None:
        """From now on `add` keeps them up."""
        self._items, self._provider = items, provider
        self._unanswered.clear()

    def everything(self, read: Reader, start: int = 0, end: int | None = None) -> Iterator[Json]:
        """Every item that was ever added and not reverted, compacted or not."""
        entries = (self._entries[position] for position in range(len(self._entries))[start:end])
        return filter(_usable, (read(entry.place) for entry in entries if not entry.compacts))

    def state(self) -> list[Any]:
        return [self._entries.state(), self.used, self.prefix, self._briefings]

    def restore(self, state: list[Any]) -> None:
        entries, self.used, self.prefix, self._briefings = state
        self._entries = Entries(*entries)


def _contents(entries: Entries, read: Reader, provider: str) -> list[Json]:
    """What the newest compaction that this provider can read left, and all that has come since."""
    start, found = _newest_replacement(entries, read, provider)
    summary: Json | None = None
    for position in range(start, len(entries)):
        place, origin, compacts = entries[position]
        item = read(place)
        if not compacts:
            if _usable(item) and (origin == provider or item["type"] not in PRIVATE):
                found.append(item)
        elif item and _replacement(item) is None:  # An old compaction has a summary alone, and keeps the prompts.
            prompts = [kept for kept in found if kept.get("role") == "user" and kept is not summary]
            found = [*prompts, summary := message("user", str(item.get("message")))]
    return found


def _newest_replacement(entries: Entries, read: Reader, provider: str) -> tuple[int, list[Json]]:
    """The position after it, and its items."""
    for position in reversed(range(len(entries))):
        place, origin, compacts = entries[position]
        if compacts and (items := _replacement(read(place))) is not None:
            sealed = any(item["type"] in COMPACTIONS for item in items)
            if origin == provider or not sealed:
                return position + 1, items
    return 0, []


def without_foreign_prompts(item: Json) -> Json:
    """Empty if the item has nothing else."""
    match item:
        case {
            "internal_chat_message_metadata_passthrough": {"content_item_kinds": list(kinds)},
            "role": "developer",
            "content": list(parts),
        } if len(kinds) == len(parts):
            kept = [part for part, kind in zip(parts, kinds, strict=True) if not str(kind).startswith(FOREIGN_KINDS)]
            return item | {"content": kept} if kept else {}
    return item


def _paired(items: Iterable[Json]) -> list[ContextItem]:
    """No model takes a call without its output, an output without its call, or a user's message between the two."""
    encoded: list[ContextItem] = []
    unanswered: dict[str, tuple[int, Json]] = {}
    missing: list[tuple[int, Json]] = []
    late: list[tuple[int, ContextItem]] = []
    last_prompt = -1
    for item in items:
        try:
            call_id = item.get("call_id")
            data = _encode(item)
        except TypeError:  # It is nested deeper than can be written.
            continue
        if item["type"] in OUTPUT_OF:
            missing += [unanswered[item["call_id"]]] if call_id in unanswered else []
            unanswered[item["call_id"]] = len(encoded) + 1, item
        elif call_id:
            if not (call := unanswered.pop(call_id, None)):
                continue
            if call[0] <= last_prompt:
                late.append((call[0], data))
                continue
        elif item.get("role") == "user":
            last_prompt = len(encoded)
        encoded.append(data)
    late += [(at, ContextItem.of(output_for(item, UNANSWERED))) for at, item in [*missing, *unanswered.values()]]
    for position, output in sorted(late, key=lambda entry: -entry[0]):
        encoded.insert(position, output)
    return encoded


def _replacement(compacted: Json) -> list[Json] | None:
    items = compacted.get("replacement_history")
    return list(filter(_usable, items)) if isinstance(items, list) else None


def _usable(item: Json) -> bool:
    return fault_in(item) is None and item["type"] in REQUIRED


def _encode(item: Json) -> ContextItem:
    # The reference keeps notes of its own inside items, and writes nulls that providers refuse.
    return ContextItem.of({k: v for k, v in item.items() if v is not None and not k.startswith("internal_")})
