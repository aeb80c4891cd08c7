"""Splitting a byte stream into server-sent events or into lines, with no I/O."""

import codecs

MAX_EVENT = 64 << 20
_USUAL_FIELD = 64  # The length of a line such as `event: response.output_text.delta`.
_LINE_COST = 48  # The memory that a line takes beside its text, which matters in an event of very many.


class EventSplitter:
    """Yields each event's `data`. The other fields are dropped: every stream we read names its events in the data."""

    def __init__(self, limit: int = MAX_EVENT) -> None:
        self.skipped = 0  # The bytes in the other lines, less what an event usually has there.
        self._limit = limit
        self._line = bytearray()  # The line that has not ended yet.
        self._data: list[bytes] = []  # The data lines of the event that has not ended yet.
        self._size = 0
        self._at_start = True
        self._after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        """The payloads of the events that `data` completes. Raises ValueError once an event is over the limit."""
        payloads = []
        parts, size = self._data, self._size
        for line in self._lines(data):
            if not line:
                if parts:
                    payloads.append(b"\n".join(parts))
                    parts, size = [], 0
                else:
                    self.skipped += 1
            elif line.startswith(b"data:") or line == b"data":
                parts.append(line[5:].removeprefix(b" "))
                size += len(line) + _LINE_COST * (len(parts) > 1)
            else:
                self.skipped += max(len(line) - _USUAL_FIELD, 1) if line.startswith(b"event:") else len(line)
        self._data, self._size = parts, size
        if size + len(self._line) > self._limit:
            raise ValueError(f"an event of the stream is longer than {self._limit} bytes")
        return payloads

    def close(self) -> list[bytes]:
        """The last payload, if the stream ended without a blank line."""
        return self.feed(b"\r\r")

    def _lines(self, data: bytes) -> list[bytes]:
        if not data:
            return []
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        lines = data.splitlines()
        rest = lines.pop() if lines and not data.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        if lines and self._at_start:
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            self._at_start = False
        self._line += rest
        return lines


class ResumableEvents(EventSplitter):
    """Also keeps what it takes to ask for the rest of a stream that was cut off."""

    def __init__(self, limit: int, last_id: bytes = b"") -> None:
        super().__init__(limit)
        self.last_id = self._next_id = last_id  # An id counts once its event is whole.
        self.retry_ms: int | None = None

    def _lines(self, data: bytes) -> list[bytes]:
        lines = super()._lines(data)
        for line in lines:
            if not line:
                self.last_id = self._next_id
            elif line.startswith(b"id:"):
                self._next_id = line[3:].strip()
            elif line.startswith(b"retry:") and (digits := line[6:].strip()).isdigit() and len(digits) < 10:
                self.retry_ms = int(digits)
        return lines


class JsonLines(EventSplitter):
    """Yields each line, for a stream of one JSON object a line."""

    def feed(self, data: bytes) -> list[bytes]:
        lines = self._lines(data)
        if len(self._line) > self._limit:
            raise ValueError(f"a line of the stream is longer than {self._limit} bytes")
        return lines
