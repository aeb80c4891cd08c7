"""The records of a rollout, to and from its lines."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import orjson

from appserver.support.jsons import Json, dumps, loads

Span = tuple[int, int]  # Offset and size.
# Where a record is: a span of the log or, for one that recovery supplied, right here as its payload.
Place = Sequence[int] | Json

# What a record of the wrong shape raises as it is read. It then costs that record alone.
MALFORMED = (KeyError, TypeError, AttributeError, ValueError, IndexError, OverflowError)


def is_own_fault(error: Exception) -> bool:
    """Whether it speaks of one of our own objects. A record is plain JSON, so no damage to one could cause that."""
    return isinstance(error, AttributeError) and not isinstance(error.obj, dict | list | str | int | float | None)


class Record(NamedTuple):
    """One line of a rollout."""

    type: str
    payload: Json
    settles: str | None = None  # The key of the provisional record that this one stands in for.


def event(kind: str, /, **fields: object) -> Record:
    return Record("event_msg", {"type": kind, **fields})


def response_item(item: Json) -> Record:
    return Record("response_item", item)


def encode(record: Record, timestamp: str, number: int, paginated: bool) -> bytes:
    # A legacy file has no ordinals, yet its lines must differ, or a repeated item would read as a doubled line.
    line = {"timestamp": timestamp, "ordinal" if paginated else "line": number, "type": record.type}
    line["payload"] = record.payload
    if record.settles:
        line["settles"] = record.settles
    return dumps(line, option=orjson.OPT_APPEND_NEWLINE)


def decode(lines: Iterable[bytes], offset: int = 0) -> Iterator[tuple[Span, Json | None]]:
    """Every record in the lines, with its place. None stands for bytes that are damaged or doubled."""
    previous = 0
    seen: set[int] = set()
    for line in lines:
        start, offset = offset, offset + len(line)
        pieces = [(start, line, whole)] if (whole := _parse(line)) else _salvage(line, start)
        for at, data, found in pieces:
            key = hash(data.strip())
            doubled = key == previous or key in seen
            previous = key
            if found and ("ordinal" in found or "line" in found):  # Without a number, equal lines apart may be meant.
                seen.add(key)
            yield (at, len(data)), None if doubled else found


def _parse(data: bytes) -> Json | None:
    try:
        line = loads(data)
    except ValueError:
        return None
    whole = isinstance(line, dict) and isinstance(line.get("type"), str) and isinstance(line.get("payload"), dict)
    return line if whole else None


def _salvage(line: bytes, start: int) -> Iterator[tuple[int, bytes, Json | None]]:
    """Whole records that share their line with padding, a byte order mark or a torn neighbour."""
    for piece in re.split(rb'(\0+|\A\xef\xbb\xbf|\r)|(?=\{"timestamp")', line):
        if piece:
            if piece.removeprefix(codecs.BOM_UTF8).strip():
                yield start, piece, _parse(piece)
            start += len(piece)
