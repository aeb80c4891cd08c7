"""An MCP server as a child process."""

import contextlib
import os
import signal
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import anyio

from appserver.config.caller import Caller
from appserver.config.layers import Config
from appserver.config.permissions import Permissions
from appserver.config.schema.mcp import McpServerConfig
from appserver.config.schema.shell_environment import CORE, only
from appserver.environment.environment import Confinement, Process, StreamName
from appserver.environment.local import LocalEnvironment
from appserver.environment.path_access import access, access_rules, writable_link
from appserver.support.jsons import Json, dumps
from appserver.support.lines import LineSplitter
from appserver.support.tasks import in_worker, task_group
from appserver.tools.mcp.transport import Exited, McpTransport, Receive
from appserver.tools.shell.command_env import command_environment, start_up_environment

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
async def connect(
    config: McpServerConfig, caller: Caller, cwd: str, path: str, receive: Receive
) -> AsyncIterator[McpTransport]:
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
    starting = LocalEnvironment().start(
        argv, folder, environment(config, caller) | {"PATH": config.env.get("PATH", path)}, stdin=True
    )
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


async def commands_path(config: Config, permissions: Permissions, cwd: str) -> str:
    """The `PATH` that commands get, which has what a version manager such as nvm has installed.

    A server runs outside the sandbox, so it gains no folder that a sandboxed command could put a program in.
    """
    confinement = (permissions, cwd) if permissions.sandboxed else None
    local, variables = LocalEnvironment(), None
    if config.values.allow_login_shell and config.values.feature("shell_snapshot"):
        with contextlib.suppress(OSError):  # If it fails, the first command says why.
            snapshot = await local.shell_snapshot(
                local.shell, start_up_environment(config), confinement, lambda _: None
            )
            variables = snapshot.variables
    own = os.get_exec_path()
    theirs = command_environment(config, "", "", "", variables).get("PATH", "").split(os.pathsep)

    return os.pathsep.join(dict.fromkeys([*await in_worker(_unwritable, theirs, own, confinement), *own]))


def _unwritable(folders: list[str], own: list[str], confinement: Confinement | None) -> list[str]:
    """Those that are on the server's own `PATH` stay in their places."""
    rules = access_rules(*confinement) if confinement else {"/": "read"}

    def is_safe(folder: str) -> bool:
        return access(rules, os.path.realpath(folder)) != "write" and not writable_link(rules, folder)

    return [folder for folder in folders if folder in own or (os.path.isabs(folder) and is_safe(folder))]


def environment(config: McpServerConfig, caller: Caller) -> dict[str, str]:
    return only(caller.for_its_programs, (*CORE, "TERM", *CERTIFICATES, *config.passed_variables)) | config.env
