"""An MCP server as a child process."""

import contextlib
import os
import signal
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import anyio

from appserver.config.schema.mcp import McpServerConfig
from appserver.environment.environment import Process, StreamName
from appserver.environment.local import LocalEnvironment
from appserver.support.jsons import Json, dumps
from appserver.support.lines import LineSplitter
from appserver.support.tasks import task_group
from appserver.tools.mcp.transport import Exited, McpTransport, Receive
from appserver.tools.shell.environment import CORE, only

STDERR_KEPT = 1000
GOODBYE_SECONDS = 0.5  # To exit once its stdin is closed.
TERM_SECONDS = 1  # To exit after SIGTERM.

# Behind a company's own certificate authority, no runtime or package manager can connect without these.
CERTIFICATES = (
    "NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA", "NPM_CONFIG_CAFILE", "DENO_CERT", "DENO_TLS_CA_STORE",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "UV_NATIVE_TLS",
    "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "BUNDLE_SSL_CA_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "CODEX_CA_CERTIFICATE",
)  # fmt: skip


class McpPipe(NamedTuple):
    """Sends each message as a line on the server's stdin."""

    process: Process

    async def send(self, message: Json, headers: dict[str, str], unanswered: Callable[[], bool]) -> None:
        with contextlib.suppress(BrokenPipeError):  # Its exit code says more.
            await self.process.write(dumps(message) + b"\n")

    def agree(self, version: str) -> None:
        """Only HTTP repeats the version."""


@contextlib.asynccontextmanager
async def connect(config: McpServerConfig, cwd: str, receive: Receive) -> AsyncIterator[McpTransport]:
    """The block ends with an OSError when the server does."""
    lines, complaints = LineSplitter(), bytearray()

    async def hear(name: StreamName, data: bytes) -> None:
        if name == "stderr":
            complaints.extend(data)
            del complaints[:-STDERR_KEPT]
        else:
            for line in lines.feed(data):
                receive(line)

    async def watch() -> None:
        code = await process.run(hear)
        raise Exited(f"it exited with code {code}. {complaints.decode(errors='replace')}".strip())

    argv = [config.command or "", *config.args]
    folder = os.path.join(cwd, config.cwd or "")
    starting = LocalEnvironment().start(argv, folder, environment(config), stdin=True)
    async with starting as process, task_group() as tasks:
        tasks.start_soon(watch)
        try:
            yield McpPipe(process)
        finally:
            tasks.cancel_scope.cancel()
            await _ask_to_exit(process)


async def _ask_to_exit(process: Process) -> None:
    """Give it two chances to tidy up, before it is killed."""
    process.close_stdin()
    with anyio.move_on_after(GOODBYE_SECONDS, shield=True):
        await process.wait()
    with anyio.move_on_after(TERM_SECONDS, shield=True):
        if process.signal(signal.SIGTERM):
            await process.wait()
            while process.signal(0):  # The server itself may be a child of a launcher such as npx.
                await anyio.sleep(0.02)


def environment(config: McpServerConfig) -> dict[str, str]:
    return only(dict(os.environ), (*CORE, "TERM", *CERTIFICATES, *config.passed_variables)) | config.env
