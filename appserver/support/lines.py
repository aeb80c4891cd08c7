"""Splitting a byte stream into lines, with no I/O."""

import codecs

MAX_LINE = 64 << 20
_MAX_PARTS = 1 << 16  # A line that comes a few bytes at a time would otherwise take many times its size.


class LineSplitter:
    """Splits on LF alone: U+2028 and its kin are text. A line over the limit is dropped as it arrives."""

    def __init__(self, limit: int = MAX_LINE) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> list[bytes | None]:
        """The lines that `data` completes, without blank ones. None stands for a line that was too long."""
        *ends, rest = data.split(b"\n")
        lines = [self._finish(end) for end in ends]
        self._hold(rest)
        return [line for line in lines if line != b""]

    def close(self) -> list[bytes | None]:
        """The last line, if the stream ended without a newline."""
        return self.feed(b"\n")

    def _hold(self, part: bytes) -> None:
        self._size += len(part)
        if self._size > self._limit:
            self._parts.clear()
        elif part:
            self._parts.append(part)
            if len(self._parts) > _MAX_PARTS:
                self._parts[:] = [b"".join(self._parts)]

    def _finish(self, end: bytes) -> bytes | None:
        self._hold(end)
        line = b"".join(self._parts).removeprefix(codecs.BOM_UTF8).strip() if self._size <= self._limit else None
        self._parts.clear()
        self._size = 0
        return line
