"""This machine, as an `Environment`."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio.to_thread

from appserver.config.permissions import Permissions
from appserver.config.protected_paths import PROTECTED
from appserver.environment import files
from appserver.environment.editor_buffers import Buffers, EditorFiles
from appserver.environment.environment import Confinement, Edit, FileFacts, Lost, Process, ShellSnapshot
from appserver.environment.path_access import Rules, access_rules, project_above
from appserver.environment.sandbox.launch import ThreadSandbox
from appserver.environment.shell_snapshot import ShellSnapshots
from appserver.environment.thread_folder import ThreadFolder
from appserver.support.jsons import Json
from appserver.support.mount_placeholders import clear_placeholder, first_missing
from appserver.support.process import SYSTEM_PATH, user_shell


class LocalEnvironment:
    """Each thread has its own. Hooks and MCP servers start through one too, wherever the thread's tools run."""

    def __init__(self, folder: ThreadFolder | None = None, editor: EditorFiles | None = None) -> None:
        self._folder = folder
        self._buffers = Buffers(editor) if editor else None
        self._sandbox = ThreadSandbox(folder)
        self._shell_snapshots = ShellSnapshots()

    @property
    def shell(self) -> str:
        return user_shell()

    @property
    def patch_program(self) -> tuple[str, str]:
        return str(Path(__file__).parent.parent / "tools" / "patch" / "bin"), sys.executable

    def system_shell(self, name: str) -> str | None:
        return shutil.which(name, path=SYSTEM_PATH)

    async def variables(self) -> None:
        """They are the caller's."""

    async def reserve(self, call_id: str) -> None:
        """Processes here end with the server."""

    def adopt(self, reserved: Json) -> AbstractAsyncContextManager[Process]:
        raise Lost("the thread has left the machine on which it ran")

    def start(
        self,
        argv: Sequence[str],
        cwd: str,
        variables: dict[str, str],
        confinement: Confinement | None = None,
        **options: Any,
    ) -> AbstractAsyncContextManager[Process]:
        return self._sandbox.launch(argv, cwd, variables, confinement, **options)

    async def sandbox_problem(self, permissions: Permissions, cwd: str, warn: Callable[[str], None]) -> str | None:
        return await self._sandbox.problem(permissions, cwd, warn)

    async def write_rules(self, confinement: Confinement) -> Rules:
        return await anyio.to_thread.run_sync(access_rules, *confinement, abandon_on_cancel=True)

    async def shell_snapshot(
        self, shell: str, variables: dict[str, str], confinement: Confinement | None, warn: Callable[[str], None]
    ) -> ShellSnapshot:
        return await self._shell_snapshots.get(shell, variables, confinement, warn)

    async def keep_output(self, name: str, data: bytes) -> str:
        if not self._folder:
            raise OSError("there is no thread to keep it for")
        return await anyio.to_thread.run_sync(self._folder.keep_output, name, data)

    def tidy(self, permissions: Permissions, cwd: str) -> None:
        """Clear away what the sandbox of a killed server left in the workspace."""
        rules = dict.fromkeys(map(os.path.realpath, permissions.writable_roots(cwd)), "write")
        folders = {cwd, *permissions.workspace(cwd), *project_above(rules, os.path.realpath(cwd))}
        reserved = [os.path.join(folder, name) for folder in folders for name in PROTECTED]
        for path in (*reserved, *(first_missing(path) for path, how in permissions.paths if how != "write")):
            clear_placeholder(path)

    async def close(self, keep_outputs: bool) -> None:
        self._sandbox.close()
        if self._folder and self._folder.exists:
            await anyio.to_thread.run_sync(self._folder.close, keep_outputs)

    async def read(self, paths: Sequence[str], permissions: Permissions, cwd: str) -> list[FileFacts]:
        if self._folder and permissions.sandboxed:
            permissions = replace(permissions, paths=(*permissions.paths, *self._folder.rules().items()))
        found = await anyio.to_thread.run_sync(files.read, paths, permissions, cwd, abandon_on_cancel=True)
        return await self._buffers.laid_over(found, (cwd, *permissions.workspace(cwd))) if self._buffers else found

    async def save_unsaved(self, paths: Sequence[str]) -> None:
        if self._buffers:
            await self._buffers.save(paths)

    async def write(self, edits: Sequence[Edit]) -> None:
        await (self._buffers.write(edits) if self._buffers else anyio.to_thread.run_sync(files.write, edits))
