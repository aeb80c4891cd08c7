"""How text is indexed, whatever its script and the database's locale. A change to this needs a migration.

A text's grams are the hashes of every run of one to three characters within its words. If a text holds a term, it has
all of the term's grams, so an index of them rules out nearly every other text. The rest are then read.
"""

import zlib

LONGEST = 3
HASHES = 1 << 16
AT_ONCE = 16 << 10  # Characters. In a script without spaces nearly every run is new, and takes a hundred bytes.
MOST_IN_A_TERM = 24  # More would rule out little more.


def of_text(text: str) -> str:
    """As a `smallint[]`, which bounds what one text can add to the index."""
    hashes: set[int] = set()
    for start in range(0, len(text), AT_ONCE):
        hashes |= _hashes(_runs(text[start : start + AT_ONCE + LONGEST - 1]))
        if len(hashes) == HASHES:
            break
    return _array(hashes)


def of_term(term: str) -> str:
    """Only the longest runs, which are the rarest, and from all along the term."""
    runs = [word[start : start + LONGEST] for word in term.split() for start in range(max(1, len(word) - LONGEST + 1))]
    return _array(_hashes(set(runs[:: len(runs) // MOST_IN_A_TERM + 1])))


def _runs(text: str) -> set[str]:
    words = " ".join(set(text.split())) + " "
    beginnings = {words[start : start + LONGEST].partition(" ")[0] for start in range(len(words))}
    return {run[:length] for run in beginnings if run for length in range(1, LONGEST + 1)}


def _hashes(runs: set[str]) -> set[int]:
    return {zlib.crc32(run.encode(errors="replace")) % HASHES - HASHES // 2 for run in runs}


def _array(hashes: set[int]) -> str:
    return "{" + ",".join(map(str, hashes)) + "}"
