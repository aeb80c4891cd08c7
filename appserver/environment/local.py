"""This machine, as an `Environment`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import anyio.to_thread

from appserver.config.permissions import Permissions
from appserver.environment import files
from appserver.environment.environment import Confinement, Edit, FileFacts, Process
from appserver.environment.sandbox.launch import launch, sandbox_problem
from appserver.support.process import user_shell


class LocalEnvironment:
    """Each thread has its own. Hooks and MCP servers start through one too, wherever the thread's tools run."""

    @property
    def shell(self) -> str:
        return user_shell()

    def start(
        self,
        argv: Sequence[str],
        cwd: str,
        variables: dict[str, str],
        confinement: Confinement | None = None,
        **options: Any,
    ) -> AbstractAsyncContextManager[Process]:
        return launch(argv, cwd, variables, confinement, **options)

    async def sandbox_problem(self, permissions: Permissions, cwd: str, warn: Callable[[str], None]) -> str | None:
        return await sandbox_problem(permissions, cwd, warn)

    async def read(self, paths: Sequence[str], permissions: Permissions, cwd: str) -> list[FileFacts]:
        return await anyio.to_thread.run_sync(files.read, paths, permissions, cwd, abandon_on_cancel=True)

    async def write(self, edits: Sequence[Edit]) -> None:
        await anyio.to_thread.run_sync(files.write, edits)
