"""The model's context, as a fold over a rollout's records."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from appserver.protocol.responses import (
    COMPACTIONS,
    OUTPUT_OF,
    REQUIRED,
    ContextItem,
    estimate,
    fault_in,
    message,
    output_for,
)
from appserver.rollout.records import Place
from appserver.support.jsons import Json

Reader = Callable[[Place], Json]

# Items that only the provider that made them can read.
PRIVATE = (
    *(*COMPACTIONS, "reasoning", "web_search_call", "image_generation_call"),
    *("local_shell_call", "tool_search_call", "tool_search_output"),
)


@dataclass(slots=True, eq=False)
class Window:
    """The context between two compactions. It holds places, so that a window which is out of use costs little."""

    earlier: "Window | None" = None
    compacted: tuple[Place, str] | None = None
    entries: list[tuple[Place, str]] = field(default_factory=list)  # Each with the provider in use at the time.


class Mark(NamedTuple):
    """A point that the context can be rewound to."""

    window: Window
    length: int
    used: int
    briefing: dict[str, str]


class Context:
    def __init__(self) -> None:
        self.used = 0  # The last count of tokens that the provider gave, plus an estimate for what came since.
        self.prefix = 0  # The input tokens of this window's first response.
        self.briefing: dict[str, str] = {}  # A fingerprint of each standing instruction that the model has had.
        self._window = Window()
        self._items: list[ContextItem] | None = None
        self._provider = ""
        self._unanswered: set[str] = set()

    def add(self, place: Place, item: Json, provider: str) -> None:
        if not _usable(item):
            return
        self._window.entries.append((place, provider))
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
        self._items.append(_encode(item))

    def compact(self, place: Place, compacted: Json, provider: str) -> None:
        self.used = sum(ContextItem.of(item).tokens for item in _replacement(compacted) or ())
        self._window = Window(self._window, (place, provider))
        self.prefix, self.briefing, self._items = 0, {}, None

    def mark(self, back: int = 0) -> Mark:
        return Mark(self._window, max(0, len(self._window.entries) - back), self.used, self.briefing)

    def rewind(self, mark: Mark) -> None:
        self._window, length, self.used, self.briefing = mark
        del self._window.entries[length:]
        self._items = None

    def items(self, read: Reader, provider: str) -> list[ContextItem]:
        """What to send to this provider. It is read and encoded once, and then kept up by `add`."""
        if self._items is None or self._unanswered or provider != self._provider:
            self._items, self._provider = _paired(_contents(self._window, read, provider)), provider
            self._unanswered.clear()
        return self._items

    def everything(self, read: Reader, since: Mark | None = None) -> Iterator[Json]:
        """Every item that was ever added and not reverted, compacted or not."""
        windows = self.windows()
        if since:
            del windows[: windows.index(since.window)]
        entries = itertools.islice(
            (e for window in windows for e in window.entries), since.length if since else 0, None
        )
        return filter(_usable, (read(place) for place, _ in entries))

    def windows(self) -> list[Window]:
        """Oldest first."""
        windows = [self._window]
        while earlier := windows[-1].earlier:
            windows.append(earlier)
        return windows[::-1]

    def state(self) -> list[Any]:
        return [[[w.compacted, w.entries] for w in self.windows()], self.used, self.prefix, self.briefing]

    def restore(self, state: list[Any]) -> None:
        windows, self.used, self.prefix, self.briefing = state
        for number, (compacted, entries) in enumerate(windows):
            self._window = Window(self._window if number else None, compacted, entries)


def _contents(window: Window | None, read: Reader, provider: str) -> Iterator[Json]:
    """Goes back to the newest compaction that this provider can read, and forwards from there."""
    chain: list[tuple[Window, Json | None]] = []
    opening: list[Json] = []
    while window:
        compacted = read(window.compacted[0]) if window.compacted else {}
        replacement = _replacement(compacted)
        chain.append((window, compacted if compacted and replacement is None else None))
        sealed = any(item["type"] in COMPACTIONS for item in replacement or ())
        if window.compacted and replacement is not None and (window.compacted[1] == provider or not sealed):
            opening = replacement
            break
        window = window.earlier
    summarised = [n for n, (_, summary) in enumerate(chain) if summary]
    yield from opening
    for n, (window, summary) in reversed(list(enumerate(chain))):
        # An old compaction has a summary alone, and leaves of what came before it only the user's messages.
        prompts_only = bool(summarised) and n > summarised[0]
        if summary and not prompts_only:
            yield message("user", str(summary.get("message")))
        for place, origin in window.entries:
            item = read(place)
            wanted = item.get("role") == "user" or not prompts_only
            if wanted and _usable(item) and (origin == provider or item["type"] not in PRIVATE):
                yield item


def _paired(items: Iterator[Json]) -> list[ContextItem]:
    """No model takes a call without its output, or an output without its call."""
    encoded: list[ContextItem] = []
    unanswered: dict[str, tuple[int, Json]] = {}
    missing: list[tuple[int, Json]] = []
    for item in items:
        call_id = item.get("call_id")
        if item["type"] in OUTPUT_OF:
            missing += [unanswered[item["call_id"]]] if call_id in unanswered else []
            unanswered[item["call_id"]] = len(encoded) + 1, item
        elif call_id and not unanswered.pop(call_id, None):
            continue
        encoded.append(_encode(item))
    for position, call in sorted([*missing, *unanswered.values()], key=lambda entry: -entry[0]):
        encoded.insert(position, ContextItem.of(output_for(call, "aborted")))
    return encoded


def _replacement(compacted: Json) -> list[Json] | None:
    items = compacted.get("replacement_history")
    return list(filter(_usable, items)) if isinstance(items, list) else None


def _usable(item: Json) -> bool:
    return fault_in(item) is None and item["type"] in REQUIRED


def _encode(item: Json) -> ContextItem:
    # The reference keeps notes of its own inside items, and writes nulls that providers refuse.
    return ContextItem.of({k: v for k, v in item.items() if v is not None and not k.startswith("internal_")})
