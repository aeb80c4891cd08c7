"""What the model has seen of files, so that it never writes a whole one over changes that it does not know.

A model reads with any command that it likes, so this goes by the text that it was sent, and not by the tool.
"""

from collections import deque
from collections.abc import Callable

from appserver.environment.environment import FileFacts
from appserver.support.clock import now_ms

KEPT = 256 << 10  # Characters. A model that read a file longer ago than that is asked to read it again.


class Seen:
    """One thread's latest tool outputs, and the versions of files that its model wrote itself."""

    def __init__(self) -> None:
        self._began_ms = 0
        self._sent: deque[tuple[int, str]] = deque()
        self._size = 0
        self._unsent: list[tuple[int, str]] = []
        self._written: dict[str, int] = {}

    def note(self, text: str) -> None:
        """Text that the model gets with its next request."""
        self._unsent.append((now_ms(), text))

    def begin_response(self, thread_began_ms: int) -> None:
        """Calls that are made together know nothing of each other's outputs, so those count only from here."""
        self._began_ms = thread_began_ms
        self._sent += self._unsent
        self._size += sum(len(text) for _, text in self._unsent)
        self._unsent.clear()
        while self._size > KEPT and len(self._sent) > 1:
            self._size -= len(self._sent.popleft()[1])

    def wrote(self, real_path: str, data: bytes) -> None:
        self._written[real_path] = hash(data)

    def covers(self, file: FileFacts, as_shown: Callable[[], str | None]) -> bool:
        """Whether the file has no change that the model has missed. `as_shown` gives its text, unless it is binary."""
        data = file.target.state.data if file.target.state else b""
        if file.changed_ms <= self._began_ms or self._written.get(file.target.path) == hash(data):
            return True
        if (text := as_shown()) is None:
            return False
        changed_ms = file.changed_ms if file.changed_ms <= now_ms() else 0  # A file server's clock may be ahead.
        since = "\n".join(output for when, output in list(self._sent) if when >= changed_ms)
        position = 0
        for line in map(str.strip, text.split("\n")):
            # Lines mostly come in order, so the search goes on from the one before.
            if (position := since.find(line, position)) < 0 and (position := since.find(line)) < 0:
                return False
        return True
