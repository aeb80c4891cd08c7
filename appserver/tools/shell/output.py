"""A command's output, in bounded memory."""


class HeadAndTail:
    """Keeps the first and the last bytes, `limit` in all."""

    def __init__(self, limit: int) -> None:
        self.size = 0
        self._newlines = 0
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self._newlines += data.count(b"\n")
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._half]

    @property
    def lines(self) -> int:
        return self._newlines + (not (self._tail or self._head).endswith(b"\n"))

    def text(self) -> str:
        omitted = self.size - len(self._head) - len(self._tail)
        gap = f"\n... {omitted} bytes omitted ...\n".encode() if omitted else b""
        return (self._head + gap + self._tail).decode(errors="replace")
