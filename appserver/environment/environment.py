"""The interface behind which a thread's files and processes stand. Tools reach them through nothing else.

Each call takes and returns plain data, and could be one round trip to another machine. So links are resolved and
access is judged in the environment, beside the files.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from appserver.config.permissions import Permissions
from appserver.support.jsons import Json
from appserver.support.process import Sink, StreamName
from appserver.support.user_files import State

if TYPE_CHECKING:
    from appserver.protocol.config import Skill

__all__ = [
    "MAX_FILE", "Confinement", "Edit", "Environment", "FileFacts", "Lost", "Place", "Process", "Project",
    "ShellSnapshot", "State", "StreamName",
]  # fmt: skip

MAX_FILE = 32 << 20

Confinement = tuple[Permissions, str]  # What a process may do, and the folder that relative permissions start from.


class Place(NamedTuple):
    """A path that is free of links, so that the place that was approved is the place that is written."""

    path: str
    state: State | None  # None if nothing is there.
    allowed: bool  # Whether the sandbox lets it be written.


class FileFacts(NamedTuple):
    """What is at a path. If there is a `problem`, only `path` is known."""

    path: str  # Absolute, with its links as they were given.
    target: Place  # Where the path leads.
    entry: Place  # The same, unless the path's last part is a link: then that link itself.
    problem: str | None = None  # Why the target cannot be read, such as that it is a folder or is denied.
    read_only: bool = False  # By its mode.
    changed_ms: int = 0
    # An earlier path of the same call that is this file in another spelling, on a volume that ignores case.
    spelling_of: str | None = None


class Edit(NamedTuple):
    """One `Place`, with what is there and what is to be."""

    real_path: str
    before: State | None
    after: State | None


@dataclass(frozen=True)
class ShellSnapshot:
    """A shell, as its start-up files left it."""

    variables: dict[str, str]  # The exported ones.
    definitions: dict[str, str] = field(default_factory=dict)  # The source of each function and alias, by name.
    unexported: dict[str, tuple[str, str]] = field(default_factory=dict)  # Each one's value and declaration.
    options: tuple[str, ...] = ()
    warning: str | None = None


class Project(NamedTuple):
    """What has been read of a project on another machine."""

    folders: list[Path]  # From its root down to the thread's folder.
    real_root: str
    instructions: dict[Path, str]
    skills: list["Skill"]
    warnings: list[str]  # Those that the user has yet to be given.


class Lost(OSError):
    """A command was started, or may have been, and nothing more can be learnt of it."""

    def __init__(self, cause: object) -> None:
        super().__init__(f"This command began, but its outcome is unknown: check before you repeat it. Cause: {cause}")


class Process(Protocol):
    """A running program, with all that it has started."""

    @property
    def wrapped(self) -> bool:
        """Whether it runs in a sandbox that ends with it, and takes what it left in the background along."""

    async def run(self, sink: Sink) -> int:
        """Pass its output on until it exits, and return its exit code. Raises Lost."""

    async def wait(self) -> int: ...

    async def write(self, data: bytes) -> None:
        """Raises BrokenPipeError if its stdin is closed."""

    def close_stdin(self) -> None: ...

    def interrupt(self) -> None: ...

    def signal(self, number: int) -> bool:
        """Says whether any part of it is still there."""

    def disown(self) -> None:
        """Let what it has started live on."""


class Environment(Protocol):
    """One thread's disk and processes."""

    @property
    def shell(self) -> str:
        """The user's."""

    @property
    def patch_program(self) -> tuple[str, str] | None:
        """The folder of our `apply_patch` program there, and the Python that runs it."""

    def system_shell(self, name: str) -> str | None:
        """The path of the shell of that name, if the system itself has one."""

    async def variables(self) -> Mapping[str, str] | None:
        """Those that commands inherit, if they are not the caller's. Raises OSError."""

    async def reserve(self, call_id: str) -> Json | None:
        """If a process can outlive this server: a name for one, to give to `start` and later to `adopt`."""

    def adopt(self, reserved: Json) -> AbstractAsyncContextManager[Process]:
        """A process that an earlier server started, with its output from the beginning. Raises Lost."""

    def start(
        self,
        argv: Sequence[str],
        cwd: str,
        variables: dict[str, str],
        confinement: Confinement | None = None,
        **options: Any,
    ) -> AbstractAsyncContextManager[Process]:
        """Leaving the block kills the process. Raises OSError, as it does rather than run outside the sandbox.

        The options are `stdin`, `merge` (stderr into stdout), `terminal` (rows and columns) and `reserved`.
        """

    async def sandbox_problem(self, permissions: Permissions, cwd: str, warn: Callable[[str], None]) -> str | None:
        """Why these permissions cannot be enforced here, and the remedy. `warn` hears of each problem once."""

    async def write_rules(self, confinement: Confinement) -> dict[str, str]:
        """Real paths, each with "write", "read" or "deny". The innermost that holds a path decides."""

    async def shell_snapshot(
        self, shell: str, variables: dict[str, str], confinement: Confinement | None, warn: Callable[[str], None]
    ) -> ShellSnapshot | None:
        """What the user's start-up files make of a shell that begins with these variables, if that can be told."""

    async def keep_output(self, name: str, data: bytes) -> str:
        """Add to a file that only this thread's tools can read, and return its path. Raises OSError."""

    async def close(self, keep_outputs: bool) -> None:
        """The thread is unloading, and its processes have ended."""

    async def read(self, paths: Sequence[str], permissions: Permissions, cwd: str) -> list[FileFacts]:
        """A path may be relative to `cwd`, or start with `~/`."""

    async def save_unsaved(self, paths: Sequence[str]) -> None:
        """Save any text that `read` took from an editor's buffer, so that snapshots have it as the user's."""

    async def write(self, edits: Sequence[Edit]) -> None:
        """All or none, and only over what each expects. Raises OSError, with a whole sentence for the model."""
