"""A child process in a group of its own, on pipes or a terminal."""

import contextlib
import fcntl
import os
import pwd
import select
import shutil
import signal
import subprocess
import sys
import termios
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Literal, Self

import anyio

from appserver.support import orphan_reaper, pipes
from appserver.support.tasks import task_group

StreamName = Literal["stdout", "stderr"]
# A sink takes its data before it first waits, as the wait may be cancelled.
Sink = Callable[[StreamName, bytes], Awaitable[None]]

SYSTEM_PATH = "/bin:/usr/bin:/usr/local/bin:/opt/homebrew/bin:/run/current-system/sw/bin"

_PIDFD_OPEN = 434  # The number of that system call, on every machine that Linux runs on.
_FIRST_POLL, _SLOWEST_POLL = 0.001, 0.25  # Seconds.
_LAST_READS = 64  # Enough for what a pipe or terminal holds, and an end to a survivor that writes without pause.


@cache
def user_shell() -> str:
    """The account's shell, which `$SHELL` need not be. Models and hooks write for bash, so any other kind gets that."""
    with contextlib.suppress(KeyError):
        shell = pwd.getpwuid(os.getuid()).pw_shell
        if os.path.basename(shell) in ("bash", "zsh", "sh", "dash", "ksh") and os.access(shell, os.X_OK):
            return shell
    return shutil.which("bash", path=SYSTEM_PATH) or "/bin/sh"


async def ended(pid: int) -> None:
    """Wait for a process to exit, whoever's child it is. It returns at once where the system has no way to wait."""
    with contextlib.suppress(OSError), _readable_at_exit(pid) as fd:  # It may be gone, or a container forbids this.
        try:
            await anyio.wait_readable(fd)
        finally:
            anyio.notify_closing(fd)


@contextlib.contextmanager
def _readable_at_exit(pid: int) -> Iterator[int]:
    if sys.platform != "linux":
        if not hasattr(select, "kqueue"):
            raise OSError("this system has no kqueue")
        with contextlib.closing(select.kqueue()) as queue:
            queue.control([select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT)], 0)
            yield queue.fileno()
        return
    if hasattr(os, "pidfd_open"):
        fd = os.pidfd_open(pid)
    else:  # A Python that was built against an old C library, as conda-forge's is.
        import ctypes

        if (fd := ctypes.CDLL(None).syscall(_PIDFD_OPEN, pid, 0)) < 0:
            raise OSError("pidfd_open failed")
    try:
        yield fd
    finally:
        os.close(fd)


def _let_children_be_interrupted() -> None:
    """A shell starts a background job with these ignored. A child inherits that, but not a handler."""
    for number in signal.SIGINT, signal.SIGQUIT:
        if signal.getsignal(number) == signal.SIG_IGN and threading.current_thread() is threading.main_thread():
            signal.signal(number, lambda *_: None)


class Process:
    """A child process and its group. Leaving the `async with` block kills the whole group, unless it was disowned."""

    def __init__(
        self,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str] | None = None,
        *,
        stdin: bool = False,
        merge: bool = False,
        terminal: tuple[int, int] | None = None,
        pass_fds: Sequence[int] = (),
        wrapped: bool = False,
    ) -> None:
        """Raises OSError if the process cannot start. `terminal` is rows and columns.

        With `wrapped`, the program only runs another, and leaves the terminal and interrupts to that one.
        That is for bubblewrap, and works only on Linux.
        """
        orphan_reaper.start()
        _let_children_be_interrupted()
        self._input: int | None = None
        self._outputs: dict[StreamName, int] = {}
        self._writing = anyio.Lock(fast_acquire=True)
        self._owned = True
        self.wrapped = wrapped
        ends: dict[str, int] = {}
        try:
            self._connect(ends, stdin, merge, terminal)
            if not terminal:  # A terminal hangs up by itself.
                orphan_reaper.expect(ends["stdout"])
            self._child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=ends.get("stdin", subprocess.DEVNULL),
                stdout=ends["stdout"],
                stderr=ends.get("stderr", subprocess.STDOUT),
                pass_fds=pass_fds,
                start_new_session=True,
                preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if terminal and not wrapped else None,
            )
        except (OSError, ValueError) as error:  # ValueError is a NUL in an argument or a variable.
            self._close()
            raise error if isinstance(error, OSError) else OSError(str(error)) from None
        finally:
            for fd in set(ends.values()):
                os.close(fd)
        orphan_reaper.watch(self._child.pid)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._owned:
            self.signal(signal.SIGKILL)
        with anyio.move_on_after(1, shield=True):
            await self.wait()
        self._owned = False
        orphan_reaper.forget(self._child.pid)
        self._close()

    def disown(self) -> None:
        self._owned = False

    def signal(self, number: int) -> bool:
        """Signal the group, and say whether it still has members."""
        try:
            if self._owned:
                os.killpg(self._child.pid, number)
        except (ProcessLookupError, PermissionError):
            self._owned = False  # The number is free for reuse now.
        return self._owned

    def interrupt(self) -> None:
        """What Ctrl-C would do if there were a terminal."""
        if not self.wrapped:
            self.signal(signal.SIGINT)
        elif self.signal(0):
            for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    if pid != self._child.pid and os.getpgid(pid) == self._child.pid:
                        os.kill(pid, signal.SIGINT)

    async def write(self, data: bytes) -> None:
        """Raises BrokenPipeError if stdin is closed."""
        async with self._writing:
            if self._input is None:
                raise BrokenPipeError("stdin is closed")
            try:
                await pipes.write(self._input, data)
            except (OSError, anyio.ClosedResourceError) as error:
                raise BrokenPipeError("stdin is closed") from error

    def close_stdin(self) -> None:
        if self._input is not None:
            anyio.notify_closing(self._input)
            os.close(self._input)
            self._input = None

    def resize(self, size: tuple[int, int]) -> None:
        termios.tcsetwinsize(self._outputs["stdout"], size)

    async def wait(self) -> int:
        """The exit code, which is 128+n after a signal."""
        if self._child.poll() is None:
            await ended(self._child.pid)
        pause = _FIRST_POLL
        while (code := self._child.poll()) is None:
            await anyio.sleep(pause)
            pause = min(pause * 1.5, _SLOWEST_POLL)
        return 128 - code if code < 0 else code

    async def run(self, sink: Sink) -> int:
        """Pass output on until the process exits. What it started may hold the pipes for longer, and is not awaited."""

        async def pump(name: StreamName, fd: int) -> None:
            while data := await pipes.read(fd):
                await sink(name, data)

        async with task_group() as pumps:
            for name, fd in self._outputs.items():
                pumps.start_soon(pump, name, fd)
            code = await self.wait()
            pumps.cancel_scope.cancel()
        for name, fd in self._outputs.items():
            for _ in range(_LAST_READS):
                if not (data := pipes.read_now(fd)):
                    break
                await sink(name, data)
        return code

    def _connect(self, ends: dict[str, int], stdin: bool, merge: bool, terminal: tuple[int, int] | None) -> None:
        if terminal:
            self._outputs["stdout"], ends["stdout"] = os.openpty()
            self._input = os.dup(self._outputs["stdout"])
            ends["stdin"] = ends["stdout"]
            self.resize(terminal)
        else:
            self._outputs["stdout"], ends["stdout"] = os.pipe()
            if not merge:
                self._outputs["stderr"], ends["stderr"] = os.pipe()
            if stdin:
                ends["stdin"], self._input = os.pipe()
        for fd in (self._input, *self._outputs.values()):
            if fd is not None:
                os.set_blocking(fd, False)

    def _close(self) -> None:
        self.close_stdin()
        while self._outputs:
            _, fd = self._outputs.popitem()
            anyio.notify_closing(fd)
            os.close(fd)
