"""Stdout for an event loop. A reader that has stopped reading must not keep a signal from being handled."""

import os
import select

import anyio

STDOUT = 1


class QueuedStdout:
    """Writes at once what fits, and the rest as the reader makes room."""

    def __init__(self) -> None:
        self._unwritten = bytearray()
        self._stalled = anyio.Event()

    def write(self, data: bytes) -> None:
        self._unwritten += data
        if not self.flush(patience=0):
            self._stalled.set()

    async def run(self) -> None:
        while True:
            await self._stalled.wait()
            self._stalled = anyio.Event()
            while not self.flush(patience=0):
                await anyio.wait_writable(STDOUT)

    def flush(self, patience: float | None) -> bool:
        """Whether all is written. It gives up when the reader makes no room for `patience` seconds."""
        # The descriptor is shared with other processes, so it stays blocking. This much never blocks a ready pipe.
        while self._unwritten and select.select([], [STDOUT], [], patience)[1]:
            del self._unwritten[: os.write(STDOUT, self._unwritten[: select.PIPE_BUF])]
        return not self._unwritten
