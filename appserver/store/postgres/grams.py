"""How text is indexed, whatever its script and the database's locale. A change to this needs a migration.

A text's grams are the hashes of every run of one to three characters within its words. If a text holds a term, it has
all of the term's grams, so an index of them rules out nearly every other text. The rest are then read.
"""

import zlib

LONGEST = 3
MOST_IN_A_TERM = 24  # More would rule out little more.


def of_text(text: str) -> str:
    """As a `smallint[]`, which bounds what one text can add to the index."""
    words = " ".join(set(text.split())) + " "
    runs = {words[start : start + LONGEST] for start in range(len(words))}
    beginnings = {run.partition(" ")[0] for run in runs}
    return _array({run[:length] for run in beginnings if run for length in range(1, LONGEST + 1)})


def of_term(term: str) -> str:
    """Only the longest runs, which are the rarest, and from all along the term."""
    runs = [word[start : start + LONGEST] for word in term.split() for start in range(max(1, len(word) - LONGEST + 1))]
    return _array(set(runs[:: len(runs) // MOST_IN_A_TERM + 1]))


def _array(runs: set[str]) -> str:
    hashes = {(zlib.crc32(run.encode(errors="replace")) & 0xFFFF) - 0x8000 for run in runs}
    return "{" + ",".join(map(str, hashes)) + "}"
