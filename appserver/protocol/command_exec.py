"""Commands that a client runs itself, and the terminals that a thread has left running."""

from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from appserver.protocol.base import Count, PageParams, Params, ThreadParams
from appserver.protocol.policies import AbsolutePath, SandboxPolicy


class ShellCommandParams(ThreadParams):
    """The params of `thread/shellCommand`: a command that the user typed."""

    command: str
    timeout_ms: Annotated[int, Field(ge=0, lt=1 << 63)] = 3_600_000


class TerminalSize(TypedDict):
    """A terminal's height and width, in characters."""

    rows: Annotated[int, Field(ge=0, lt=1 << 16)]
    cols: Annotated[int, Field(ge=0, lt=1 << 16)]


class ExecParams(Params):
    """The params of `command/exec`: a command to run outside any thread."""

    experimental = ("permissionProfile",)

    command: list[str]
    cwd: str | None = None
    env: dict[str, str | None] | None = None
    sandbox_policy: SandboxPolicy | None = None
    permission_profile: str | None = None
    timeout_ms: int | None = None
    disable_timeout: bool = False
    output_bytes_cap: Count | None = None
    disable_output_cap: bool = False
    process_id: str | None = None
    stream_stdin: bool = False
    stream_stdout_stderr: bool = False
    tty: bool = False
    size: TerminalSize | None = None


class ExecResponse(TypedDict):
    """How a command ended, with the output that was not streamed."""

    exitCode: int
    stdout: str
    stderr: str


class ProcessParams(Params):
    """Names a running command."""

    process_id: str


class ExecWriteParams(ProcessParams):
    """The params of `command/exec/write`: input for a running command."""

    delta_base64: str | None = None
    close_stdin: bool = False


class ExecResizeParams(ProcessParams):
    """The params of `command/exec/resize`."""

    size: TerminalSize


class HandleParams(Params):
    """Names a process of `process/spawn`."""

    process_handle: str


class SpawnParams(HandleParams):
    """The params of `process/spawn`. A limit that is left out has its default, and one that is null is off."""

    command: list[str]
    cwd: AbsolutePath
    env: dict[str, str | None] | None = None
    timeout_ms: int | None = None
    output_bytes_cap: Count | None = None
    stream_stdin: bool = False
    stream_stdout_stderr: bool = False
    tty: bool = False
    size: TerminalSize | None = None


class SpawnWriteParams(HandleParams):
    """The params of `process/writeStdin`."""

    delta_base64: str | None = None
    close_stdin: bool = False


class SpawnResizeParams(HandleParams):
    """The params of `process/resizePty`."""

    size: TerminalSize


class TerminalListParams(ThreadParams, PageParams):
    """The params of `thread/backgroundTerminals/list`."""


class Terminal(TypedDict):
    """A command that a thread has left running."""

    processId: str
    itemId: str
    command: str
    cwd: str


class TerminalListResponse(TypedDict):
    """A page of the commands that a thread has left running."""

    data: list[Terminal]
    nextCursor: str | None


class TerminateParams(ThreadParams, ProcessParams):
    """The params of `thread/backgroundTerminals/terminate`."""


class TerminateResponse(TypedDict):
    """Whether there was such a command to end."""

    terminated: bool
