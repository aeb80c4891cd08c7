"""Messages as lines on stdin and stdout."""

import contextlib
import os
import select
from collections.abc import Iterator

import anyio

from appserver.rpc.early_stdio import Handover
from appserver.rpc.trace import tap
from appserver.support import pipes
from appserver.support.lines import LineSplitter


class Stdio:
    """A `Transport` over standard input and output, with one message a line."""

    def __init__(self, handover: Handover) -> None:
        self._input, self._output, self._unread, _ = handover
        self._lines = LineSplitter()
        self._tap = tap("stdio")

    @contextlib.contextmanager
    def non_blocking(self) -> Iterator[None]:
        """The mode is put back afterwards, since a terminal is shared with its shell."""
        modes = {fd: os.get_blocking(fd) for fd in (self._input, self._output)}
        for fd in modes:
            os.set_blocking(fd, False)
        try:
            yield
        finally:
            for fd, mode in modes.items():
                os.set_blocking(fd, mode)

    def hung_up(self) -> bool:
        """Whether the client has closed its end, however much is still unread."""
        poll = select.poll()
        poll.register(self._input, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
        return bool(poll.poll(0)) or os.path.isfile(self._input)

    async def receive(self) -> list[bytes | None]:
        data = self._unread or await pipes.read(self._input)
        self._unread = b""
        lines = self._lines.feed(data) if data else self._lines.close()
        if not (data or lines):
            raise anyio.EndOfStream
        if self._tap:
            self._tap("in", lines)
        return lines

    async def send(self, messages: list[bytes]) -> None:
        if self._tap:
            self._tap("out", messages)
        try:
            await pipes.write(self._output, b"\n".join([*messages, b""]))
        except OSError as error:
            raise anyio.BrokenResourceError from error
