"""Winding down on a signal, in the same way for every front."""

import contextlib
import os
import signal
from collections.abc import AsyncIterator, Callable

import anyio

from appserver.client.connection.process import ServerExited
from appserver.fronts.in_process_server import InProcess
from appserver.protocol.errors import RpcError
from appserver.support.tasks import task_group

WINDING_DOWN = 0.3  # Seconds after a signal in which a turn may report its own end, before the core is hurried.


class WindDown:
    """At a signal the running turn is interrupted and the core is stopped, so that what the turn did is stored."""

    def __init__(self, core: InProcess, on_signal: Callable[[], object] = lambda: None) -> None:
        self._core = core
        self._on_signal = on_signal
        self.interrupt: Callable[[], object] | None = None  # Set while a turn runs whose end is to be reported.
        self.received: int | None = None

    @contextlib.asynccontextmanager
    async def listening(self, passed_on: AsyncIterator[signal.Signals] | None = None) -> AsyncIterator[None]:
        """A core that is hurried drops the requests in hand. That ends the block, with no error.

        With `passed_on`, it heeds the signals of another process, and leaves those of this one alone.
        """
        ignored = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN  # As under nohup.
        heeded = signal.SIGINT, signal.SIGTERM, *([] if ignored else [signal.SIGHUP])
        with contextlib.nullcontext(passed_on) if passed_on else anyio.open_signal_receiver(*heeded) as signals:
            async with task_group() as tasks:
                tasks.start_soon(self._wait, signals, not passed_on)
                try:
                    yield
                except (ServerExited, RpcError):
                    if not self.received:
                        raise
                tasks.cancel_scope.cancel()

    async def _wait(self, signals: AsyncIterator[signal.Signals], are_ours: bool) -> None:
        self.received = await anext(signals)
        if are_ours:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # A further Ctrl-C does not wait.
        self._on_signal()
        self._core.stop_waiting_for_room()
        if self.interrupt:
            self.interrupt()
            await anyio.sleep(WINDING_DOWN)
        self._core.hurry()


def die_if_terminated(received: int | None) -> None:
    """Once all is stored, end as the sender of any signal but SIGINT expects: by that signal."""
    if received and received != signal.SIGINT:
        signal.signal(received, signal.SIG_DFL)
        os.kill(os.getpid(), received)
