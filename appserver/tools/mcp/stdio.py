"""An MCP server as a child process."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import NamedTuple

import anyio

from appserver.config.schema.mcp import McpServerConfig
from appserver.support.jsons import Json, dumps
from appserver.support.lines import LineSplitter
from appserver.support.process import Process, StreamName
from appserver.support.tasks import task_group
from appserver.tools.mcp.transport import Receive, Transport
from appserver.tools.shell.environment import CORE, only

STDERR_KEPT = 1000
GOODBYE_SECONDS = 0.5


class Pipe(NamedTuple):
    process: Process

    async def send(self, message: Json) -> None:
        with contextlib.suppress(BrokenPipeError):  # Its exit code says more.
            await self.process.write(dumps(message) + b"\n")

    def agree(self, version: str) -> None:
        """Only HTTP repeats the version."""


@contextlib.asynccontextmanager
async def connect(config: McpServerConfig, cwd: str, receive: Receive) -> AsyncIterator[Transport]:
    """The block ends with an OSError when the server does."""
    lines, complaints = LineSplitter(), bytearray()

    async def hear(name: StreamName, data: bytes) -> None:
        if name == "stderr":
            complaints.extend(data)
            del complaints[:-STDERR_KEPT]
        else:
            for line in filter(None, lines.feed(data)):
                receive(line)

    async def watch() -> None:
        code = await process.run(hear)
        raise OSError(f"it exited with code {code}. {complaints.decode(errors='replace')}".strip())

    env = only(dict(os.environ), (*CORE, "TERM", *config.passed_variables)) | config.env
    argv = [config.command or "", *config.args]
    folder = os.path.join(cwd, config.cwd or "")
    async with Process(argv, folder, env, stdin=True) as process, task_group() as tasks:
        tasks.start_soon(watch)
        try:
            yield Pipe(process)
        finally:
            process.close_stdin()  # Its cue to tidy up and exit, before it is killed.
            tasks.cancel_scope.cancel()
            with anyio.move_on_after(GOODBYE_SECONDS, shield=True):
                await process.wait()
