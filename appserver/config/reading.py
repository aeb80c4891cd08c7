"""Reading the files that people write, and naming them in messages."""

import codecs
import io
import os
from pathlib import Path


def read_utf8(path: Path, limit: int | None = None) -> str:
    """At most `limit` bytes. Raises OSError, or ValueError for a file that is not UTF-8."""
    with path.open("rb") as file:
        cut = limit is not None and os.fstat(file.fileno()).st_size > limit
        data = file.read(limit if cut else None)
    # An incremental decoder holds back a character that the limit has cut in half.
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), translate=True)
    try:
        return decoder.decode(data, final=not cut)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"not UTF-8 (at line {line}); save it as UTF-8") from None


def legible(text: object) -> str:
    """As text that JSON can carry. A file name that is not UTF-8 cannot be, as it is."""
    return str(text).encode(errors="replace").decode()
