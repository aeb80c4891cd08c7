"""The running turn's events so far, for a client that comes back in the middle of it."""

from collections import deque
from typing import NamedTuple

from appserver.rpc.outbox import Deltas, Stream

MAX_EVENTS = 32_768
MAX_DELTA_BYTES = 256 << 10
MAX_BYTES = 8 << 20


class Sent(NamedTuple):
    """A notification or request, as it went out."""

    method: str
    message: bytes
    request_id: int | None = None

    @property
    def size(self) -> int:
        return len(self.message)


class ReplayBuffer:
    """One turn's events. Past any bound the oldest events go, of whatever kind."""

    def __init__(self) -> None:
        self.events: deque[Sent | Deltas] = deque()
        self.complete = True
        self._bytes = 0
        self._delta_bytes = 0

    def add(self, event: Sent) -> None:
        self.events.append(event)
        self._bytes += event.size
        self._evict()

    def add_delta(self, stream: Stream, text: str, size: int) -> None:
        if size > MAX_DELTA_BYTES:
            self.complete = False
            return
        last = self.events[-1] if self.events else None
        if not (isinstance(last, Deltas) and last.absorb(stream, text, size)):
            self.events.append(Deltas(stream, text, size))
        self._bytes += size
        self._delta_bytes += size
        self._evict()

    def _evict(self) -> None:
        while self._delta_bytes > MAX_DELTA_BYTES or self._bytes > MAX_BYTES or len(self.events) > MAX_EVENTS:
            oldest = self.events.popleft()
            self._bytes -= oldest.size
            self._delta_bytes -= oldest.size if isinstance(oldest, Deltas) else 0
            self.complete = False
