"""What the user and the assistant said in a thread, and finding a term in it. Every store searches by these rules."""

import bisect
import itertools
import re
from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from appserver.protocol.items import prompt_text
from appserver.rollout.fold.turns import StoredTurn
from appserver.rollout.rollout import Rollout
from appserver.rollout.wire_turns import shown_items
from appserver.support.text import normalized

BEFORE, AFTER = 48, 96  # The characters of a snippet on each side of its match.
_SPOKEN = ("userMessage", "agentMessage", "plan")


class Utterance(NamedTuple):
    """One message."""

    turn_id: str
    item_id: str
    text: str


class Snippet(NamedTuple):
    """A match and the words around it, on one line. `start` and `end` are those of the match within `text`."""

    text: str
    start: int
    end: int
    position: int  # Of the match, to give to `Searchable.snippets` in order to go on from there.


class Searchable:
    """A text in the form in which it is searched. Making that takes as long as the text, so a pager keeps it."""

    def __init__(self, text: str, source: object = None) -> None:
        self.source = source  # For its keeper to know it by.
        self._text = normalized("NFC", text)
        self._folded = _folded(self._text)

    def snippets(self, term: str, position: int = 0) -> Iterator[Snippet]:
        """One for each match of the term, which must not be empty."""
        text, wanted = self._text, caseless(term)
        while (position := self._folded.find(wanted, position)) >= 0:
            start, end = position, position + len(wanted)
            if len(self._folded) != len(text):
                start, end = bisect.bisect(self._ends, start), bisect.bisect_left(self._ends, end) + 1
            before = ("... " if start > BEFORE else "") + _on_one_line(text[max(0, start - BEFORE) : start]).lstrip()
            after = _on_one_line(text[end : end + AFTER]).rstrip() + (" ..." if end + AFTER < len(text) else "")
            match = _on_one_line(text[start:end])
            yield Snippet(before + match + after, len(before), len(before) + len(match), position)
            position += len(wanted)

    @cached_property
    def _ends(self) -> "array[int]":
        """Where each character ends once folded. Some fold to several, as ß does to ss."""
        return array("I", itertools.accumulate(len(character.casefold()) for character in self._text))


def utterances(rollout: Rollout, since: int = 0) -> Iterator[Utterance]:
    """Oldest first, without reverted turns. With `since`, only those stored at or after that offset."""
    turns = rollout.fold.history.turns
    # A message is stored before the next turn begins, so no turn that was over by that offset need be read.
    first = max(0, bisect.bisect_left(range(len(turns)), since, key=lambda position: turns[position].offset) - 1)
    for turn in turns.snapshot(first):
        for item_id in message_ids(turn):
            if isinstance(place := turn.items[item_id].places[0], dict) or place[0] >= since:
                yield from utterance_at(rollout, turn, item_id)


def message_ids(turn: StoredTurn) -> list[str]:
    return [item_id for item_id, item in list(turn.items.items()) if item.type in _SPOKEN]


def utterance_at(rollout: Rollout, turn: StoredTurn, item_id: str) -> Iterator[Utterance]:
    """That message, or nothing if its record is damaged."""
    for item in shown_items(rollout, turn, [item_id]):
        if item["type"] == "userMessage":
            yield Utterance(turn.id, item_id, prompt_text(item["content"]))
        elif item["type"] == "agentMessage" or item["type"] == "plan":
            yield Utterance(turn.id, item_id, item["text"])


def caseless(text: str) -> str:
    """The form in which terms and texts are compared. It holds no NUL, which databases do not take in text."""
    return _folded(normalized("NFC", text))


def first_snippet(texts: Iterable[str], term: str) -> str | None:
    return next((snippet.text for text in texts for snippet in Searchable(text).snippets(term)), None)


def _folded(text: str) -> str:
    return text.casefold().replace("\0", " ")


def _on_one_line(text: str) -> str:
    return re.sub(r"\s+", " ", text)
