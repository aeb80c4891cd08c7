"""One server's work on this machine. A session outlives its connection, so that a server can come back to it."""

import inspect
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_type_hints

import anyio
from anyio.abc import TaskStatus

from appserver.config.permissions import Permissions
from appserver.config.schema.shell_environment import EnvironmentPolicy
from appserver.environment import wire
from appserver.environment.environment import Confinement, Edit, FileFacts, ShellSnapshot
from appserver.environment.executor import file_methods
from appserver.environment.executor.file_methods import FileRequest, UriPath
from appserver.environment.executor.processes import Served
from appserver.environment.local import LocalEnvironment
from appserver.environment.path_access import Rules
from appserver.environment.thread_folder import ThreadFolder
from appserver.protocol.base import Count, Params, validator
from appserver.protocol.errors import METHOD_NOT_FOUND, RpcError
from appserver.rpc.connection import Connection
from appserver.rpc.messages import encode
from appserver.support.clock import new_id
from appserver.support.jsons import Json
from appserver.support.tasks import in_worker
from appserver.support.text import snake_keys

if TYPE_CHECKING:
    from appserver.snapshots.service import Snapshots

MAX_ENDED = 64  # Processes that are remembered after their end.
TERMINAL = (24, 80)
_OUR_METHODS = (
    "start",
    "heard",
    "close_stdin",
    "read",
    "write",
    "try_sandbox",
    "shell_snapshot",
    "keep_output",
    "close",
)
_SNAPSHOT_METHODS = (
    "prepare", "record", "close_late", "close", "diff", "live_diff", "plan", "apply", "clear_up", "share", "free",
)  # fmt: skip


class StartParams(Params):
    """Of `process/start`."""

    process_id: str
    argv: list[str]
    cwd: UriPath
    env: dict[str, str] = {}
    env_policy: Json | None = None
    tty: bool = False
    pipe_stdin: bool = False
    arg0: None = None
    sandbox: Json | None = None
    # Each asks for a proxy that limits the network, and we have none.
    enforce_managed_network: Literal[False] = False
    network_proxy: None = None


class ProcessParams(Params):
    """Of the other `process/*` methods."""

    process_id: str
    after_seq: Count = 0
    max_bytes: Count = 2 * wire.KEPT
    wait_ms: Count = 0
    chunk: str = ""
    write_id: str | None = None
    signal: Literal["interrupt"] = "interrupt"


class Session:
    """Its processes, its sandbox and its open snapshots."""

    def __init__(self, home: Path, variables: Mapping[str, str], hello: wire.Hello | None) -> None:
        self.id = new_id()
        self.hello = hello
        self.connection: Connection | None = None
        self.tasks = anyio.create_task_group()
        self.ended = anyio.Event()
        self._home = home
        self._variables = variables
        self._environment = LocalEnvironment(ThreadFolder(home, (hello and hello.thread_id) or self.id))
        self._processes: dict[str, Served] = {}
        self._snapshots: Snapshots | None = None
        self._keep_outputs = True

    async def live(self, task_status: TaskStatus[None]) -> None:
        try:
            async with self.tasks:
                task_status.started()
                await anyio.sleep_forever()
        finally:
            self.give_up_snapshots()
            with anyio.CancelScope(shield=True):
                await self._environment.close(self._keep_outputs)
            self.ended.set()

    def give_up_snapshots(self) -> None:
        """The stretches that are open are of a server that will never close them."""
        if self._snapshots:
            self._snapshots.close()
        self._snapshots = None

    async def serve(self, method: str, params: Any) -> object:
        """Raises RpcError, OSError or ValueError."""
        name = method.removeprefix(wire.OURS)
        if self.tasks.cancel_scope.cancel_called:
            raise RpcError("the session has ended")
        if method in file_methods.METHODS:
            return await in_worker(lambda: file_methods.METHODS[method](FileRequest(params)))
        if method == "process/start":
            return await self._start_plainly(StartParams.parse(params))
        if method in ("process/read", "process/write", "process/signal", "process/terminate"):
            return await self._act_on_process(method, ProcessParams.parse(params))
        if name != method and name in _OUR_METHODS:
            return wire.pack(await _with_arguments(getattr(self, name), params)())
        if name != method and (action := name.removeprefix("snapshots/")) in _SNAPSHOT_METHODS:
            return await self._use_snapshots(action, params)
        raise RpcError(f"method not found: `{method[:200]}`", METHOD_NOT_FOUND)

    async def start(
        self,
        process_id: str,
        argv: list[str],
        cwd: str,
        variables: dict[str, str],
        confinement: Confinement | None,
        stdin: bool,
        merge: bool,
        terminal: tuple[int, int] | None,
    ) -> None:
        if process_id in self._processes:
            raise RpcError(f"process {process_id} already exists")
        if not argv:
            raise RpcError("argv must not be empty")
        self._forget_old_processes()
        served = Served(process_id, self._notify, self._room, bool(terminal), acknowledged=bool(self.hello))
        self._processes[process_id] = served
        options = {"stdin": stdin, "merge": merge, "terminal": terminal}
        self.tasks.start_soon(served.live, self._environment.start(argv, cwd, variables, confinement, **options))
        await served.launched.wait()
        if served.failure:
            self._processes.pop(process_id, None)
            raise RpcError(str(served.failure))

    async def heard(self, process_id: str, seq: int) -> None:
        self._process(process_id).heard(seq)

    async def close_stdin(self, process_id: str) -> None:
        if process := self._process(process_id).process:
            process.close_stdin()

    async def read(self, paths: list[str], permissions: Permissions, cwd: str) -> list[FileFacts]:
        return await self._environment.read(paths, permissions, cwd)

    async def write(self, edits: list[Edit]) -> None:
        await self._environment.write(edits)

    async def try_sandbox(self, permissions: Permissions, cwd: str) -> tuple[str | None, Rules]:
        self._environment.tidy(permissions, cwd)
        problem = await self._environment.sandbox_problem(permissions, cwd, lambda _: None)
        return problem, await self._environment.write_rules((permissions, cwd))

    async def shell_snapshot(
        self, shell: str, variables: dict[str, str], confinement: Confinement | None
    ) -> ShellSnapshot:
        return await self._environment.shell_snapshot(shell, variables, confinement, lambda _: None)

    async def keep_output(self, name: str, data: bytes) -> str:
        return await self._environment.keep_output(os.path.basename(name), data)

    async def close(self, keep_outputs: bool) -> None:
        self._keep_outputs = keep_outputs
        self.tasks.cancel_scope.cancel()

    async def _start_plainly(self, asked: StartParams) -> Json:
        variables = asked.env
        if asked.env_policy is not None:
            variables = EnvironmentPolicy.model_validate(snake_keys(asked.env_policy)).applied(self._variables)
            variables |= asked.env
        confinement = wire.from_sandbox(asked.sandbox) if asked.sandbox else None
        terminal = TERMINAL if asked.tty else None
        await self.start(
            asked.process_id, asked.argv, asked.cwd, variables, confinement, asked.pipe_stdin, False, terminal
        )
        confined = confinement and (confinement[0].sandboxed or confinement[0].hides)
        kind = "linuxSeccomp" if os.uname().sysname == "Linux" else "macosSeatbelt"
        return {"processId": asked.process_id, "sandboxType": kind if confined else "none"}

    async def _act_on_process(self, method: str, asked: ProcessParams) -> Json:
        if method == "process/read":
            return await self._process(asked.process_id).read(asked.after_seq, asked.max_bytes, asked.wait_ms)
        served = self._processes.get(asked.process_id)
        if method == "process/write":
            status = await served.write(wire.from_base64(asked.chunk), asked.write_id) if served else "unknownProcess"
            return {"status": status}
        if method == "process/signal":
            if served and served.process:
                served.process.interrupt()
            return {}
        if served:
            served.scope.cancel()
        return {"running": bool(served and served.exit_code is None)}

    async def _use_snapshots(self, action: str, params: Any) -> Json:
        from appserver.snapshots.service import HalfDone, SnapshotError, Snapshots

        self._snapshots = self._snapshots or Snapshots(self._home, self._variables)
        try:
            return wire.pack(await in_worker(_with_arguments(getattr(self._snapshots, action), params)))
        except HalfDone as error:
            raise RpcError(str(error), wire.HALF_DONE) from None
        except SnapshotError as error:
            raise RpcError(str(error)) from None

    def _process(self, process_id: str) -> Served:
        if process_id not in self._processes:
            raise RpcError(f"unknown process id {process_id[:200]}")
        return self._processes[process_id]

    def _forget_old_processes(self) -> None:
        ended = [(process_id, served) for process_id, served in self._processes.items() if served.closed]
        kept = 0
        for count, (process_id, served) in enumerate(reversed(ended)):
            if count >= MAX_ENDED or (kept := kept + served.kept) > 4 * wire.KEPT:
                del self._processes[process_id]

    def _notify(self, method: str, params: Json) -> None:
        if self.connection:
            self.connection.outbox.put(encode({"method": method, "params": params}))

    async def _room(self) -> None:
        if self.connection:
            await self.connection.room()


def _with_arguments(method: Any, packed: Any) -> Callable[[], Any]:
    """The method, bound to the arguments that were sent. They are checked against its annotations."""
    return partial(method, *validator(_argument_types(method.__func__)).validate_python(wire.unpack(packed)))


@cache
def _argument_types(function: Callable[..., Awaitable[object] | object]) -> Any:
    hints = get_type_hints(function)
    return tuple[*(hints[name] for name in list(inspect.signature(function).parameters)[1:])]  # type: ignore[misc]
