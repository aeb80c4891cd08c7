"""A command's output, in bounded memory and without secrets."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache

import anyio

from appserver.environment.environment import MAX_FILE
from appserver.providers.api_keys import spellings
from appserver.tools.output_truncation import whereabouts

REDACTED = b"[redacted]"
_IN_MEMORY = 1 << 20
_HARMLESS = 3  # So few bytes of a key give nothing away, and holding them back would cut the end off a prompt.


class HeadAndTail:
    """Keeps the first and the last bytes, `limit` in all."""

    def __init__(self, limit: int) -> None:
        self.size = 0
        self.newlines = 0
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self.newlines += data.count(b"\n")
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._half]

    @property
    def lines(self) -> int:
        return self.newlines + (not (self._tail or self._head).endswith(b"\n"))

    def text(self) -> str:
        omitted = self.size - len(self._head) - len(self._tail)
        gap = f"\n... {omitted} bytes omitted ...\n".encode() if omitted else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class OutputFile:
    """The whole of an output, for the model to look into. It stays in memory until it is asked for, or grows large."""

    def __init__(self, append: Callable[[bytes], Awaitable[str]]) -> None:
        self._append = append
        self._size = 0
        self._unsaved = bytearray()
        self._saving = anyio.Lock(fast_acquire=True)
        self._path: str | None = None
        self._failed = False

    def add(self, data: bytes) -> None:
        if not self._failed:
            self._unsaved += data[: max(0, MAX_FILE - self._size)]
        self._size += len(data)

    async def save_if_large(self) -> None:
        if len(self._unsaved) >= _IN_MEMORY:
            await self.save()

    async def bring_up_to_date(self) -> None:
        if self._path:
            await self.save()

    async def save(self) -> str | None:
        """A sentence that tells the model where the file is, or None if it cannot be written."""
        with anyio.CancelScope(shield=True):
            async with self._saving:
                data, self._unsaved = bytes(self._unsaved), bytearray()
                try:
                    if data and not self._failed:
                        self._path = await self._append(data)
                except OSError:
                    self._failed = True
        return whereabouts(self._path, self._size) if self._path and not self._failed else None


class Redactor:
    """Takes secrets out of output as it arrives, wherever the reads happen to cut them."""

    def __init__(self, secrets: Callable[[], Iterable[str]]) -> None:
        self._secrets = secrets  # Asked each time, since a key may be renewed while a command runs.
        self._tail = b""  # The end of the output so far, if a secret starts that way.
        self._shown = 0  # How much of the tail has been passed on already.

    def feed(self, data: bytes) -> bytes:
        secrets = _spellings(tuple(self._secrets()))
        text, position, matched = self._tail + data, self._shown, 0
        pieces = []
        present = [secret for secret in secrets if secret in text]  # Far quicker than a pattern of them all.
        for found in re.finditer(b"|".join(map(re.escape, present)), text) if present else ():
            pieces += [text[position : found.start()], REDACTED]
            position = matched = found.end()
        start = min((_opening(text, matched, secret) for secret in secrets), default=len(text))
        end = len(text) if len(text) - start <= _HARMLESS else max(start, position)
        self._tail, self._shown = text[start:], end - start
        return b"".join([*pieces, text[position:end]])

    def close(self) -> bytes:
        """What was held back, and turned out to be no secret."""
        rest = self._tail[self._shown :]
        self._tail, self._shown = b"", 0
        return rest


@lru_cache(8)
def _spellings(secrets: tuple[str, ...]) -> list[bytes]:
    return sorted({os.fsencode(form) for secret in secrets for form in spellings(secret)}, key=len, reverse=True)


def _opening(text: bytes, earliest: int, secret: bytes) -> int:
    """Where the text's end becomes the start of the secret, or else the text's length."""
    position = text.find(secret[:1], max(earliest, len(text) - len(secret) + 1))
    while position >= 0 and not secret.startswith(text[position:]):
        position = text.find(secret[:1], position + 1)
    return position if position >= 0 else len(text)
