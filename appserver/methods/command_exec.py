"""A client's own commands, with no thread and no shell.

`command/exec` runs one in a sandbox, and answers when it has ended. `process/spawn` runs one with no sandbox, answers
when it has started, and tells of its end in a notification.
"""

import base64
import math
import os
import signal

import anyio

from appserver.config import permission_profiles, permissions
from appserver.config.layers import Config
from appserver.config.secrets import own_credentials
from appserver.environment.sandbox.launch import ThreadSandbox
from appserver.methods.call import Call, Command
from appserver.protocol.base import Empty
from appserver.protocol.command_exec import (
    ExecParams,
    ExecResizeParams,
    ExecResponse,
    ExecWriteParams,
    HandleParams,
    ProcessParams,
    SpawnParams,
    SpawnResizeParams,
    SpawnWriteParams,
    TerminalSize,
)
from appserver.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from appserver.support.process import Process, StreamName
from appserver.tools.shell.command_env import inherited

TIMEOUT_MS = 10_000
OUTPUT_CAP = 1 << 20
TIMED_OUT = 124


async def execute(call: Call, params: ExecParams) -> ExecResponse:
    """Nothing waits before the command is registered, so a write that follows at once finds it."""
    _check(call, params)
    config = call.config()
    cwd = os.path.join(config.cwd, params.cwd) if params.cwd else str(config.cwd)
    env = inherited(config) | (params.env or {})
    terminal = _terminal(params, "command/exec")
    variables = {name: value for name, value in env.items() if value is not None}
    if params.permission_profile:  # Only a profile moves the workspace to the command's folder.
        config = call.config(cwd)
    chosen = _permissions(params, config)
    permissions.check_required(chosen, config)
    confinement = chosen, str(config.cwd)
    cap = OUTPUT_CAP if params.output_bytes_cap is None else params.output_bytes_cap
    output, code = _Output(call, params, None if params.disable_output_cap else cap), TIMED_OUT
    timeout_ms = TIMEOUT_MS if params.timeout_ms is None else params.timeout_ms
    seconds = math.inf if params.disable_timeout else timeout_ms / 1000
    command = Command(params)
    if params.process_id:
        call.owned.commands[params.process_id] = command
    try:
        async with ThreadSandbox().launch(
            params.command, cwd, variables, confinement, stdin=params.stream_stdin, terminal=terminal
        ) as process:
            command.process = process
            command.settled.set()
            with anyio.move_on_after(seconds):
                code = await process.run(output.take)
    except OSError as error:
        raise RpcError(f"failed to spawn command: {error}", INTERNAL_ERROR) from None
    finally:
        call.owned.commands.pop(params.process_id or "", None)
        command.settled.set()
    return {"exitCode": code, "stdout": output.text("stdout"), "stderr": output.text("stderr")}


async def spawn(call: Call, params: SpawnParams) -> Empty:
    """Nothing waits here, so the response comes before any output."""
    handle, given = params.process_handle, params.model_fields_set
    if not params.command:
        raise RpcError("command must not be empty")
    if not handle:
        raise RpcError("processHandle must not be empty")
    if handle in call.owned.processes:
        raise RpcError(f'duplicate active process handle: "{handle}"')
    if (params.timeout_ms or 0) < 0:
        raise RpcError("process/spawn timeoutMs must be non-negative", INVALID_PARAMS)
    terminal = _terminal(params, "process/spawn")
    config = call.config()
    permissions.check_required(permissions.from_mode("danger-full-access"), config)
    # `shell_environment_policy` is for the agent's commands, and this one is the client's.
    own = dict(config.caller.variables)
    env = own | dict.fromkeys(own_credentials(config.values, own)) | (params.env or {})
    variables = {name: value for name, value in env.items() if value is not None}
    timeout_ms = params.timeout_ms if "timeout_ms" in given else TIMEOUT_MS
    output = _Output(call, params, params.output_bytes_cap if "output_bytes_cap" in given else OUTPUT_CAP)
    try:
        process = Process(params.command, params.cwd, variables, stdin=params.stream_stdin, terminal=terminal)
    except OSError as error:
        raise RpcError(f"failed to spawn process: {error}", INTERNAL_ERROR) from None
    command = call.owned.processes[handle] = Command(params, process)
    command.settled.set()

    async def follow() -> None:
        code = TIMED_OUT
        with command.scope:
            async with process:
                with anyio.move_on_after(None if timeout_ms is None else timeout_ms / 1000):
                    code = await process.run(output.take)
        del call.owned.processes[handle]
        streams = {"stdout": output.text("stdout"), "stderr": output.text("stderr")}
        capped = {f"{name}CapReached": name in output.capped for name in streams}
        call.connection.notify("process/exited", {"processHandle": handle, "exitCode": code, **streams, **capped})

    call.manager.tasks.start_soon(follow)
    return {}


async def write(call: Call, params: ExecWriteParams) -> Empty:
    return await _write(call, params, "command/exec/write", "command/exec")


async def write_spawned(call: Call, params: SpawnWriteParams) -> Empty:
    return await _write(call, params, "process/writeStdin", "process")


async def resize(call: Call, params: ExecResizeParams) -> Empty:
    return await _resize(call, params, "command/exec")


async def resize_spawned(call: Call, params: SpawnResizeParams) -> Empty:
    return await _resize(call, params, "process")


async def terminate(call: Call, params: ProcessParams) -> Empty:
    return await _kill(call, params)


async def kill_spawned(call: Call, params: HandleParams) -> Empty:
    return await _kill(call, params)


async def _write(call: Call, params: ExecWriteParams | SpawnWriteParams, method: str, kind: str) -> Empty:
    if params.delta_base64 is None and not params.close_stdin:
        raise RpcError(f"{method} requires deltaBase64 or closeStdin", INVALID_PARAMS)
    try:
        data = base64.b64decode(params.delta_base64 or "", validate=True)
    except ValueError as error:
        raise RpcError(f"invalid deltaBase64: {error}", INVALID_PARAMS) from None
    process, started_with = await _find(call, params)
    if not (started_with.stream_stdin or started_with.tty):
        raise RpcError(f"stdin streaming is not enabled for this {kind}")
    try:
        if params.close_stdin and started_with.tty:
            data += b"\x04"  # A terminal has no end of file but this character.
        await process.write(data)
    except BrokenPipeError:
        raise RpcError("stdin is already closed") from None
    if params.close_stdin:
        process.close_stdin()
    return {}


async def _resize(call: Call, params: ExecResizeParams | SpawnResizeParams, kind: str) -> Empty:
    size = _size(params.size, kind)
    process, started_with = await _find(call, params)
    if not started_with.tty:
        raise RpcError(f"only a {kind} with `tty` can be resized")
    process.resize(size)
    return {}


async def _kill(call: Call, params: ProcessParams | HandleParams) -> Empty:
    process, _ = await _find(call, params)
    process.signal(signal.SIGKILL)
    return {}


class _Output:
    """Keeps or streams the start of each stream, up to the cap."""

    def __init__(self, call: Call, params: ExecParams | SpawnParams, cap: int | None) -> None:
        self.capped: set[str] = set()
        self._kept = {"stdout": bytearray(), "stderr": bytearray()}
        self._left = dict.fromkeys(self._kept, 1 << 62 if cap is None else cap)
        self._connection = call.connection
        self._streamed = params.tty or params.stream_stdout_stderr
        self._method, self._named = (
            ("process/outputDelta", {"processHandle": params.process_handle})
            if isinstance(params, SpawnParams)
            else ("command/exec/outputDelta", {"processId": params.process_id or ""})
        )

    def text(self, name: StreamName) -> str:
        return self._kept[name].decode(errors="replace")

    async def take(self, name: StreamName, data: bytes) -> None:
        if name in self.capped:
            return
        data = data[: self._left[name]]
        self._left[name] -= len(data)
        if not self._left[name]:
            self.capped.add(name)
        if not self._streamed:
            self._kept[name] += data
            return
        delta = {"stream": name, "deltaBase64": base64.b64encode(data).decode(), "capReached": name in self.capped}
        self._connection.notify(self._method, {**self._named, **delta})
        await self._connection.room()


def _check(call: Call, params: ExecParams) -> None:
    if not params.command:
        raise RpcError("command must not be empty")
    if not params.process_id and (params.tty or params.stream_stdin or params.stream_stdout_stderr):
        raise RpcError("command/exec with `tty` or streaming requires a processId")
    if params.process_id in call.owned.commands:
        raise RpcError(f'duplicate active command/exec process id: "{params.process_id}"')
    if params.sandbox_policy and params.permission_profile:
        raise RpcError("`permissionProfile` cannot be combined with `sandboxPolicy`")
    if params.disable_timeout and params.timeout_ms is not None:
        raise RpcError("command/exec cannot set both timeoutMs and disableTimeout", INVALID_PARAMS)
    if params.disable_output_cap and params.output_bytes_cap is not None:
        raise RpcError("command/exec cannot set both outputBytesCap and disableOutputCap", INVALID_PARAMS)
    if (params.timeout_ms or 0) < 0:
        raise RpcError("command/exec timeoutMs must be non-negative", INVALID_PARAMS)


def _permissions(params: ExecParams, config: Config) -> permissions.Permissions:
    if params.permission_profile:
        return permission_profiles.from_profile(params.permission_profile, config, str(config.cwd))
    policy = params.sandbox_policy
    chosen = permissions.from_policy(policy) if policy else permission_profiles.configured(config)
    return permission_profiles.with_limits(chosen, None, config, str(config.cwd))


def _terminal(params: ExecParams | SpawnParams, kind: str) -> tuple[int, int] | None:
    if params.size and not params.tty:
        raise RpcError(f"{kind} size requires tty: true", INVALID_PARAMS)
    return _size(params.size or {"rows": 24, "cols": 80}, kind) if params.tty else None


def _size(size: TerminalSize, kind: str) -> tuple[int, int]:
    if not (size["rows"] and size["cols"]):
        raise RpcError(f"{kind} size rows and cols must be greater than 0", INVALID_PARAMS)
    return size["rows"], size["cols"]


async def _find(call: Call, params: ProcessParams | HandleParams) -> tuple[Process, ExecParams | SpawnParams]:
    """It waits while the command's sandbox is being made ready."""
    if isinstance(params, HandleParams):
        command, missing = call.owned.processes.get(key := params.process_handle), "process for process handle"
    else:
        command, missing = call.owned.commands.get(key := params.process_id), "command/exec for process id"
    if command and not command.settled.is_set():
        await command.settled.wait()
    if not (command and command.process):
        raise RpcError(f'no active {missing} "{key}"')
    return command.process, command.params
