"""Stdout and stderr for an event loop. A reader that has stopped reading must not keep a signal from being handled."""

import asyncio
import contextlib
import io
import os
import select
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TextIO

import anyio

from appserver.support.tasks import in_worker

ROOM = 1 << 20  # Bytes that may wait before the turn is held back.
LAST_WORDS = 0.2  # Seconds that the readers are given after a signal.


class QueuedOutput:
    """Writes both streams in a thread, in the order given, since they often lead to the same terminal.

    The descriptors are shared with other processes, so they cannot be made non-blocking.
    """

    def __init__(self) -> None:
        self._hurried = False
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._size = 0
        self._error: OSError | None = None
        self._on_error: Callable[[], object] = lambda: None
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Within this, all that goes to `sys.stdout` and `sys.stderr` is queued, logs included."""
        threading.Thread(target=self._write_all, name="output", daemon=True).start()
        try:
            with (
                contextlib.redirect_stdout(self._queued(sys.stdout)),
                contextlib.redirect_stderr(self._queued(sys.stderr)),
            ):
                yield
        finally:
            self._wait_for_size(0, LAST_WORDS if self._hurried else None)
        if self._error and not self._hurried:
            raise self._error

    def hurry(self) -> None:
        """After a signal, the process exits without waiting for a slow reader, or minding one that has gone."""
        self._hurried = True

    def drain(self) -> None:
        """Give the readers a moment to take what is waiting."""
        self._wait_for_size(0, LAST_WORDS)

    def put(self, descriptor: int, data: bytes) -> None:
        with self._changed:
            if not self._error:
                self._waiting.append((descriptor, data))
                self._size += len(data)
                self._changed.notify_all()

    @property
    def full(self) -> bool:
        return self._size > ROOM

    async def room(self) -> None:
        if self.full:
            await in_worker(self._wait_for_size, ROOM // 2)

    async def watch(self) -> None:
        """Raises the error that a write meets, such as BrokenPipeError, so that no turn goes on for nobody."""
        failed, loop = anyio.Event(), asyncio.get_running_loop()
        with self._changed:
            self._on_error = lambda: loop.call_soon_threadsafe(failed.set)
        try:
            while not self._error:
                await failed.wait()
        finally:
            with self._changed:
                self._on_error = lambda: None
        if not self._hurried:
            raise self._error

    def _queued(self, stream: TextIO | None) -> TextIO:
        """A stream is None if the process was started with it closed."""
        if stream is None:
            return open(os.devnull, "w")
        stream.flush()
        raw = QueuedDescriptor(self, stream.fileno())
        return io.TextIOWrapper(raw, stream.encoding, "backslashreplace", write_through=True)

    def _wait_for_size(self, size: int, seconds: float | None = None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._size <= size, seconds)

    def _write_all(self) -> None:
        while not self._error:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                descriptor, first = self._waiting.popleft()
                data = bytearray(first)
                while self._waiting and self._waiting[0][0] == descriptor:
                    data += self._waiting.popleft()[1]
            error = _write(descriptor, memoryview(data))
            with self._changed:
                self._size = 0 if error else self._size - len(data)
                self._error = error
                self._changed.notify_all()
                if error:
                    self._on_error()


class QueuedDescriptor(io.RawIOBase):
    """One of the two streams."""

    name = "<queued>"

    def __init__(self, output: QueuedOutput, descriptor: int) -> None:
        self._output = output
        self._descriptor = descriptor

    def write(self, data: Any) -> int:
        self._output.put(self._descriptor, bytes(data))
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)


def _write(descriptor: int, rest: memoryview) -> OSError | None:
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Whoever shares it has made it non-blocking.
            select.select([], [descriptor], [])
        except OSError as error:
            return error
    return None
