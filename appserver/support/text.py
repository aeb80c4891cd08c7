"""Sizing, comparing, cutting, respelling and disarming text."""

import itertools
import re
import zlib
from functools import lru_cache
from typing import Literal

from appserver.support.jsons import Json

BYTES_PER_TOKEN = 4

_CONTROLS = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
# Thirty in a row of what may be combining marks, which is Unicode's own limit for a run of them (UAX #15, section 13).
# No mark is a letter or a digit, but two half-width kana turn into marks.
_LONG_RUN = r"(?:[^\w\s\x00-\x7f]|[\uff9e\uff9f]){30}"


def tokens(size: int) -> int:
    """The estimated tokens in so many bytes."""
    return -(-size // BYTES_PER_TOKEN)


def fingerprint(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}{len(text):x}"


def normalized(form: Literal["NFC", "NFD", "NFKC"], text: str) -> str:
    """`unicodedata.normalize` in linear time. That one takes the square of a run of marks, and lets no thread run."""
    if text.isascii():
        return text
    import unicodedata

    cuts = [0, *(run.end() for run in re.finditer(_LONG_RUN, text)), len(text)]
    return "".join(unicodedata.normalize(form, text[start:end]) for start, end in itertools.pairwise(cuts))


def cut_middle(text: str, budget: int, marker: str = "…{tokens} tokens truncated…") -> str:
    """Keep `budget` bytes, half from each end, around a marker."""
    data = text.encode()
    if len(data) <= budget:
        return text
    head = data[: budget // 2]
    tail = data[len(data) - (budget - budget // 2) :]
    return (
        head.decode(errors="ignore") + marker.format(tokens=tokens(len(data) - budget)) + tail.decode(errors="ignore")
    )


def truncated(text: str, budget: int) -> str:
    """`cut_middle`, after a notice that tells the model how much there was."""
    size = len(text.encode())
    if size <= budget:
        return text
    lines = text.count("\n") + (not text.endswith("\n"))
    return truncation_notice(size, lines) + cut_middle(text, budget)


def truncation_notice(size: int, lines: int) -> str:
    return f"Warning: truncated output (original token count: {tokens(size)})\nTotal output lines: {lines}\n\n"


def printable(text: str) -> str:
    """Text for a terminal: control characters other than tab and newline are spelled out, so none acts."""
    return re.sub(_CONTROLS, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def legible(name: object) -> str:
    """A file's name, or text that may hold one, with U+FFFD for what is not UTF-8, which no JSON can carry."""
    if (text := str(name)).isascii():
        return text
    # The system gives each such byte as half a surrogate pair, from U+DC80 to U+DCFF.
    text = re.sub(r"[\ud800-\udc7f\udd00-\udfff]", "\ufffd", text)
    return text.encode(errors="surrogateescape").decode(errors="replace")


@lru_cache(512)
def snake(name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()


@lru_cache(512)
def camel(name: str) -> str:
    return re.sub("_(.)", lambda letter: letter[1].upper(), name)


def snake_keys(table: Json) -> Json:
    return {snake(key): value for key, value in table.items()}


def camel_keys(table: Json) -> Json:
    return {camel(key): value for key, value in table.items()}
