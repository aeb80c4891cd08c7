"""The HTTP headers that a server's configuration asks for. They may hold secrets, so no error quotes them."""

import anyio

from appserver import USER_AGENT
from appserver.config.caller import Caller
from appserver.config.schema.mcp import McpServerConfig
from appserver.environment.environment import StreamName
from appserver.environment.local import LocalEnvironment
from appserver.support.jsons import loads
from appserver.tools.mcp.stdio import environment

HELPER_SECONDS = 10
MAX_HELPER_OUTPUT = 64 << 10


def fixed_headers(config: McpServerConfig, caller: Caller) -> dict[str, str]:
    """Those that need no command to be run. A variable that is unset or blank gives no header."""
    headers = {"user-agent": USER_AGENT}
    headers |= {name.lower(): value for name, value in config.http_headers.items()}
    for name, variable in config.env_http_headers.items():
        if value := caller.variable(variable):
            headers[name.lower()] = value
    return headers


async def configured_headers(config: McpServerConfig, caller: Caller, cwd: str) -> dict[str, str]:
    """Raises OSError."""
    headers = fixed_headers(config, caller)
    if config.http_headers_helper:
        headers |= await _from_helper(config.http_headers_helper, cwd, environment(config, caller))
    if variable := config.bearer_token_env_var:
        if not (token := caller.variable(variable)):
            raise OSError(f"the variable {variable}, which `bearer_token_env_var` names, is not set")
        headers["authorization"] = f"Bearer {token}"
    return headers


async def _from_helper(command: str, cwd: str, env: dict[str, str]) -> dict[str, str]:
    printed = bytearray()

    async def hear(name: StreamName, data: bytes) -> None:
        if name == "stdout":
            printed.extend(data)
        if len(printed) > MAX_HELPER_OUTPUT:
            raise OSError(f"`http_headers_helper` printed over {MAX_HELPER_OUTPUT >> 10} KiB")

    with anyio.move_on_after(HELPER_SECONDS) as timer:
        async with LocalEnvironment().start(["/bin/sh", "-c", command], cwd, env) as process:
            if code := await process.run(hear):
                raise OSError(f"`http_headers_helper` exited with code {code}")
    if timer.cancelled_caught:
        raise OSError(f"`http_headers_helper` took over {HELPER_SECONDS} s")
    try:
        headers = loads(bytes(printed))
    except ValueError:
        headers = None
    if not isinstance(headers, dict) or not all(isinstance(value, str) for value in headers.values()):
        raise OSError("`http_headers_helper` must print a JSON object of strings")
    return {name.lower(): value for name, value in headers.items()}
