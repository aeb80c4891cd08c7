"""Running one handler."""

import contextlib
import re
import signal
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from appserver.environment.environment import StreamName
from appserver.environment.local import LocalEnvironment
from appserver.hooks.hook import Hook
from appserver.hooks.outcome import HookOutcome, read_outcome
from appserver.protocol.errors import RpcError
from appserver.protocol.responses import text_of
from appserver.support.jsons import Json, dumps, to_text
from appserver.support.tasks import task_group

MAX_OUTPUT = 16 << 20
_PLACEHOLDER = r"\$\{([^{}]*)\}"

McpCaller = Callable[[str, str, Json], Awaitable[Json]]


async def execute(hook: Hook, payload: Json, call_mcp: McpCaller, variables: dict[str, str]) -> HookOutcome:
    """Whatever goes wrong is the outcome of this run, and of nothing else."""
    try:
        with anyio.fail_after(hook.timeout):
            if hook.handler.type == "command":
                return read_outcome(hook.event, *await _run_command(hook.handler.command, payload, variables))
            result = await call_mcp(hook.handler.server, hook.handler.tool, _filled(hook.handler.input, payload))
            text = text_of(result["content"])
            return read_outcome(hook.event, *((1, "", text) if result.get("isError") else (0, text, "")))
    except TimeoutError:
        return HookOutcome("failed", f"hook timed out after {hook.timeout} s")
    except (OSError, RpcError) as error:
        return HookOutcome("failed", f"hook failed: {error}")


async def _run_command(command: str, payload: Json, variables: dict[str, str]) -> tuple[int, str, str]:
    output = {"stdout": bytearray(), "stderr": bytearray()}

    async def collect(name: StreamName, data: bytes) -> None:
        output[name] += data
        if len(output[name]) > MAX_OUTPUT:
            process.signal(signal.SIGKILL)

    async def feed() -> None:
        with contextlib.suppress(BrokenPipeError):  # A hook need not read its input.
            await process.write(dumps(payload))
        process.close_stdin()

    local = LocalEnvironment()
    starting = local.start([local.shell, "-c", command], payload["cwd"], variables, stdin=True)
    async with starting as process, task_group() as tasks:
        tasks.start_soon(feed)
        code = await process.run(collect)
        process.disown()  # What a hook that ended by itself left running is its own affair.
        tasks.cancel_scope.cancel()
    if max(map(len, output.values())) > MAX_OUTPUT:
        raise OSError(f"it printed over {MAX_OUTPUT >> 20} MiB")
    return code, output["stdout"].decode("utf-8-sig", "replace"), output["stderr"].decode("utf-8-sig", "replace")


def _filled(template: Any, payload: Json) -> Any:
    """`${a.b}` is that member of the payload. Alone in a string, it keeps its type."""

    def member(path: str) -> Any:
        value: Any = payload
        for step in path.split("."):
            if not isinstance(value, dict) or step not in value:
                raise RpcError(f"the payload has no `{path}`")
            value = value[step]
        return value

    if isinstance(template, dict):
        return {key: _filled(value, payload) for key, value in template.items()}
    if isinstance(template, list):
        return [_filled(value, payload) for value in template]
    if not isinstance(template, str):
        return template
    if lone := re.fullmatch(_PLACEHOLDER, template):
        return member(lone[1])
    return re.sub(_PLACEHOLDER, lambda m: v if isinstance(v := member(m[1]), str) else to_text(v), template)
