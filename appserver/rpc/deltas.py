"""The one rule by which waiting deltas merge, in the outbox and in the replay buffer."""

from typing import NamedTuple

from appserver.support.jsons import Json

MAX_MERGED = 4096


class Stream(NamedTuple):
    """What successive deltas have in common: the method, and every param but the text."""

    method: str
    params: Json


class Deltas:
    """Adjacent deltas of one stream. Sizes are UTF-8 bytes, and no delta is ever split."""

    __slots__ = ("parts", "size", "stream")

    def __init__(self, stream: Stream, text: str, size: int) -> None:
        self.stream = stream
        self.parts = [text]
        self.size = size

    def absorb(self, stream: Stream, text: str, size: int) -> bool:
        if self.size + size > MAX_MERGED or (stream is not self.stream and stream != self.stream):
            return False
        self.parts.append(text)
        self.size += size
        return True

    @property
    def text(self) -> str:
        return "".join(self.parts)
