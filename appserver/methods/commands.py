"""`command/exec`: a client's own command, with no thread and no shell."""

import base64
import math
import os
import signal

import anyio

from appserver.config import permission_profiles, permissions
from appserver.config.layers import Config
from appserver.environment.sandbox.launch import ThreadSandbox
from appserver.methods.call import Call, Command
from appserver.protocol.base import Empty
from appserver.protocol.commands import (
    ExecParams,
    ExecResizeParams,
    ExecResponse,
    ExecWriteParams,
    ProcessParams,
    TerminalSize,
)
from appserver.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from appserver.support.process import Process, StreamName
from appserver.tools.shell.environment import inherited

TIMEOUT_MS = 10_000
OUTPUT_CAP = 1 << 20
TIMED_OUT = 124


async def execute(call: Call, params: ExecParams) -> ExecResponse:
    """Nothing waits before the command is registered, so a write that follows at once finds it."""
    _check(call, params)
    config = call.config()
    cwd = os.path.join(config.cwd, params.cwd) if params.cwd else str(config.cwd)
    env = inherited(config) | (params.env or {})
    terminal = _size(params.size or {"rows": 24, "cols": 80}) if params.tty else None
    variables = {name: value for name, value in env.items() if value is not None}
    if params.permission_profile:  # Only a profile moves the workspace to the command's folder.
        config = call.config(cwd)
    chosen = _permissions(params, config)
    permissions.check_required(chosen, config)
    confinement = chosen, str(config.cwd)
    output, code = _Output(call, params), TIMED_OUT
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
    stdout, stderr = (output.kept[name].decode(errors="replace") for name in ("stdout", "stderr"))
    return {"exitCode": code, "stdout": stdout, "stderr": stderr}


async def write(call: Call, params: ExecWriteParams) -> Empty:
    if params.delta_base64 is None and not params.close_stdin:
        raise RpcError("command/exec/write requires deltaBase64 or closeStdin", INVALID_PARAMS)
    try:
        data = base64.b64decode(params.delta_base64 or "", validate=True)
    except ValueError as error:
        raise RpcError(f"invalid deltaBase64: {error}", INVALID_PARAMS) from None
    process, started_with = await _find(call, params)
    if not (started_with.stream_stdin or started_with.tty):
        raise RpcError("stdin streaming is not enabled for this command/exec")
    try:
        if params.close_stdin and started_with.tty:
            data += b"\x04"  # A terminal has no end of file but this character.
        await process.write(data)
    except BrokenPipeError:
        raise RpcError("stdin is already closed") from None
    if params.close_stdin:
        process.close_stdin()
    return {}


async def resize(call: Call, params: ExecResizeParams) -> Empty:
    size = _size(params.size)
    process, started_with = await _find(call, params)
    if not started_with.tty:
        raise RpcError("only a command/exec with `tty` can be resized")
    process.resize(size)
    return {}


async def terminate(call: Call, params: ProcessParams) -> Empty:
    process, _ = await _find(call, params)
    process.signal(signal.SIGKILL)
    return {}


class _Output:
    """Keeps or streams the start of each stream, up to the cap."""

    def __init__(self, call: Call, params: ExecParams) -> None:
        self.kept = {"stdout": bytearray(), "stderr": bytearray()}
        cap = OUTPUT_CAP if params.output_bytes_cap is None else params.output_bytes_cap
        self._left = dict.fromkeys(self.kept, 1 << 62 if params.disable_output_cap else cap)
        self._connection = call.connection
        self._process_id = params.process_id if params.tty or params.stream_stdout_stderr else None

    async def take(self, name: StreamName, data: bytes) -> None:
        data = data[: self._left[name]]
        self._left[name] -= len(data)
        if not self._process_id:
            self.kept[name] += data
        elif data:
            delta = {"stream": name, "deltaBase64": base64.b64encode(data).decode(), "capReached": not self._left[name]}
            self._connection.notify("command/exec/outputDelta", {"processId": self._process_id, **delta})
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
    if params.size and not params.tty:
        raise RpcError("command/exec size requires tty: true", INVALID_PARAMS)


def _permissions(params: ExecParams, config: Config) -> permissions.Permissions:
    if params.permission_profile:
        return permission_profiles.from_profile(params.permission_profile, config, str(config.cwd))
    policy = params.sandbox_policy
    chosen = permissions.from_policy(policy) if policy else permission_profiles.configured(config)
    return permission_profiles.with_limits(chosen, None, config, str(config.cwd))


def _size(size: TerminalSize) -> tuple[int, int]:
    if not (size["rows"] and size["cols"]):
        raise RpcError("command/exec size rows and cols must be greater than 0", INVALID_PARAMS)
    return size["rows"], size["cols"]


async def _find(call: Call, params: ProcessParams) -> tuple[Process, ExecParams]:
    """It waits while the command's sandbox is being made ready."""
    command = call.owned.commands.get(params.process_id)
    if command and not command.settled.is_set():
        await command.settled.wait()
    if not (command and command.process):
        raise RpcError(f'no active command/exec for process id "{params.process_id}"')
    return command.process, command.params
