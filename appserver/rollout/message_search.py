"""What the user and the assistant said in a thread, and finding a term in it. Every store searches by these rules."""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from appserver.protocol.items import prompt_text
from appserver.rollout.rollout import Rollout
from appserver.rollout.wire_turns import shown_items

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


def utterances(rollout: Rollout, since: int = 0) -> Iterator[Utterance]:
    """Oldest first, without reverted turns. With `since`, only those stored at or after that offset."""
    turns = rollout.fold.history.turns
    # A message is stored before the next turn begins, so no turn that was over by that offset need be read.
    first = max(0, bisect.bisect_left(range(len(turns)), since, key=lambda position: turns[position].offset) - 1)
    for turn in turns.snapshot(first):
        places = ((item_id, item.places[0]) for item_id, item in list(turn.items.items()) if item.type in _SPOKEN)
        ids = [item_id for item_id, place in places if isinstance(place, dict) or place[0] >= since]
        for item in shown_items(rollout, turn, ids):
            if item["type"] == "userMessage":
                yield Utterance(turn.id, item["id"], prompt_text(item["content"]))
            elif item["type"] == "agentMessage" or item["type"] == "plan":
                yield Utterance(turn.id, item["id"], item["text"])


def caseless(text: str) -> str:
    """The form in which terms and texts are compared. It holds no NUL, which databases do not take in text."""
    return unicodedata.normalize("NFC", text).casefold().replace("\0", " ")


def snippets(text: str, term: str) -> Iterator[Snippet]:
    """One for each match of the term, which must not be empty."""
    text, wanted = unicodedata.normalize("NFC", text), caseless(term)
    folded = caseless(text)
    # Some letters fold to several, as ß does to ss, and then positions have to be counted back.
    ends = None if len(folded) == len(text) else list(itertools.accumulate(len(c.casefold()) for c in text))
    position = folded.find(wanted)
    while position >= 0:
        start, end = position, position + len(wanted)
        position = folded.find(wanted, end)
        if ends:
            start, end = bisect.bisect(ends, start), bisect.bisect_left(ends, end) + 1
        before = ("... " if start > BEFORE else "") + _on_one_line(text[max(0, start - BEFORE) : start]).lstrip()
        after = _on_one_line(text[end : end + AFTER]).rstrip() + (" ..." if end + AFTER < len(text) else "")
        match = _on_one_line(text[start:end])
        yield Snippet(before + match + after, len(before), len(before) + len(match))


def first_snippet(texts: Iterable[str], term: str) -> str | None:
    return next((snippet.text for text in texts for snippet in snippets(text, term)), None)


def _on_one_line(text: str) -> str:
    return re.sub(r"\s+", " ", text)
