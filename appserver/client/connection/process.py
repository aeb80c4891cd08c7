"""The server as a child process: lines in, lines out, and why it ended."""

import contextlib
import math
import sys
from collections.abc import Callable

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process

from appserver.support.lines import LineSplitter

# -P keeps the working directory off the import path, where a folder named `appserver` would run in our place.
OUR_SERVER = (sys.executable, "-P", "-m", "appserver", "app-server")

EXIT_SECONDS = 6  # The server promises to exit within five of the end of its stdin.
DRAIN_SECONDS = 1  # A child of the dead server may hold its pipes open for ever.
STDERR_BYTES = 4000


class ServerExited(ConnectionError):
    """The server is gone. `stderr` is the end of what it wrote there or, for a socket, why it cannot be reached."""

    def __init__(self, returncode: int | None, stderr: str) -> None:
        what = "the server is gone" if returncode is None else f"the server exited with status {returncode}"
        super().__init__(what + (f":\n{stderr}" if stderr else ""))
        self.returncode = returncode
        self.stderr = stderr


class ServerProcess:
    """A `Carrier` whose server is a child process, on its stdin and stdout."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._outbox, self._unwritten = anyio.create_memory_object_stream[bytes](math.inf)
        self._stderr = b""
        # Shielded, so that a caller who is being cancelled can still interrupt its turn.
        self._life = anyio.CancelScope(shield=True)

    def write(self, line: bytes) -> None:
        """Queue a line. It never waits, so no cancellation can tear one; `run` reports a server that is gone."""
        with contextlib.suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            self._outbox.send_nowait(line + b"\n")

    def close(self) -> None:
        """End the server's stdin after what is queued, and kill it if that does not end it."""
        self._outbox.close()
        self._life.deadline = min(self._life.deadline, anyio.current_time() + EXIT_SECONDS)

    async def run(self, on_line: Callable[[bytes], None]) -> ServerExited:
        """Move lines until the server is gone."""
        process = self._process
        assert process.stdin and process.stdout and process.stderr
        try:
            with self._life:
                async with anyio.create_task_group() as pumps:
                    pumps.start_soon(self._write, process.stdin)
                    pumps.start_soon(self._read, process.stdout, on_line)
                    pumps.start_soon(self._keep_end, process.stderr)
                    await process.wait()
                    self._outbox.close()
                    pumps.cancel_scope.deadline = anyio.current_time() + DRAIN_SECONDS
        finally:
            await anyio.aclose_forcefully(process)
        return ServerExited(process.returncode, self._stderr.decode(errors="replace").strip())

    async def _write(self, stdin: ByteSendStream) -> None:
        with contextlib.suppress(anyio.BrokenResourceError, ConnectionError), self._unwritten:
            async for line in self._unwritten:
                await stdin.send(line)
            await stdin.aclose()

    async def _read(self, stdout: ByteReceiveStream, on_line: Callable[[bytes], None]) -> None:
        lines = LineSplitter(sys.maxsize)  # A dropped response would leave its caller waiting.
        async for data in stdout:
            for line in filter(None, lines.feed(data)):
                on_line(line)
        self.close()

    async def _keep_end(self, stderr: ByteReceiveStream) -> None:
        async for data in stderr:
            self._stderr = (self._stderr + data)[-STDERR_BYTES:]
