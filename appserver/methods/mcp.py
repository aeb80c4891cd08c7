"""MCP servers, for clients: a thread's own, or else ones started for the request."""

import contextlib
from collections.abc import AsyncIterator

import anyio
from anyio.abc import TaskStatus

from appserver.config.layers import Config
from appserver.methods.call import Call
from appserver.methods.paging import by_offset
from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.protocol.mcp import (
    AuthStatus,
    OAuthLoginParams,
    OAuthLoginResponse,
    ResourceReadParams,
    ResourceReadResponse,
    RuntimeStatus,
    ServerStatus,
    StatusListParams,
    StatusListResponse,
    ToolCallParams,
    ToolCallResponse,
)
from appserver.support.clock import new_id
from appserver.support.jsons import Json, without_nulls
from appserver.support.tasks import gather
from appserver.tools.mcp.login_flow import LOGIN_SECONDS, attempt_login, login_for
from appserver.tools.mcp.logins import McpLogin, auth_status
from appserver.tools.mcp.server import McpServer, started

MAX_LOGIN_SECONDS = 1800  # The OAuth library forgets an attempt after this long.


async def list_statuses(call: Call, params: StatusListParams) -> StatusListResponse:
    config = _config(call, params.thread_id)
    chosen = [name for name in sorted(config.values.mcp_servers) if params.server_name in (None, name)]
    names, cursor = by_offset(chosen, params)
    async with _servers(call, params.thread_id, names) as servers:
        statuses = await gather(lambda name: _status(config, name, servers.get(name), params), names)
    return {"data": statuses, "nextCursor": cursor}


async def call_tool(call: Call, params: ToolCallParams) -> ToolCallResponse:
    server = call.manager.get(params.thread_id).servers.named(params.server)
    call.release()
    if not server.permits(params.tool):
        raise RpcError(f"the tool `{params.tool}` is disabled for MCP server `{params.server}`")
    result = await server.call_tool(params.tool, params.arguments or {}, params.meta)
    return {
        "content": result["content"],
        "structuredContent": result.get("structuredContent"),
        "isError": bool(result.get("isError")),
        "_meta": result.get("_meta"),
    }


async def read_resource(call: Call, params: ResourceReadParams) -> ResourceReadResponse:
    async with _servers(call, params.thread_id, [params.server]) as servers:
        if params.server not in servers:
            raise RpcError(f"unknown MCP server `{params.server}`")
        asked = without_nulls({"uri": params.uri, "_meta": params.meta})
        result = await servers[params.server].request("resources/read", asked)
    return {"contents": result.get("contents", [])}


async def log_in(call: Call, params: OAuthLoginParams) -> OAuthLoginResponse:
    """The answer has the URL to open. The login goes on in the background, for as long as the connection lasts."""
    config = _config(call, params.thread_id)
    login = login_for(config, params.name)
    await call.requeue(f"mcp login {params.name}")
    if earlier := call.owned.logins.pop(params.name, None):
        earlier.cancel()  # The user has closed that tab, and the new login may need its port.
    scope = call.owned.logins[params.name] = anyio.CancelScope()
    login_id = new_id()

    async def run(task_status: TaskStatus[str]) -> None:
        announced = False
        error: str | None = "the login was cancelled"
        try:
            with scope:
                async with attempt_login(config, login, params.scopes, params.client_registration) as attempt:
                    task_status.started(attempt.url)
                    announced = True
                    await attempt.wait(min(params.timeout_secs or LOGIN_SECONDS, MAX_LOGIN_SECONDS))
                    error = None
        except Exception as failure:  # Once the request is answered, nothing above this task would catch it.
            if isinstance(failure, RpcError) and not announced:
                raise
            error = str(failure) or type(failure).__name__
        if not announced:
            raise RpcError(f"cannot log in to MCP server `{params.name}`: {error}", INTERNAL_ERROR)
        if not error:
            _restart_failed(call, params.name)
        outcome = {"loginId": login_id, "threadId": params.thread_id, "success": not error, "error": error}
        call.manager.clients.broadcast("mcpServer/oauthLogin/completed", {"name": params.name, **outcome})

    return {"authorizationUrl": await call.manager.tasks.start(run), "loginId": login_id}


def _restart_failed(call: Call, name: str) -> None:
    """Threads that could not connect without the login now can, with no reload."""
    for thread in call.manager.loaded.values():
        if (server := thread.servers.running.get(name)) and server.status == "failed":
            thread.servers.start()


def _config(call: Call, thread_id: str | None) -> Config:
    return call.manager.get(thread_id).config if thread_id else call.config()


@contextlib.asynccontextmanager
async def _servers(call: Call, thread_id: str | None, names: list[str]) -> AsyncIterator[dict[str, McpServer]]:
    call.release()
    if thread_id:
        yield call.manager.get(thread_id).servers.running
    else:
        async with started(call.config(), names) as servers:
            yield servers


async def _status(config: Config, name: str, server: McpServer | None, params: StatusListParams) -> ServerStatus:
    listed: dict[str, list[Json]] = {"resources": [], "resourceTemplates": []}
    if server:
        await server.startup_over.wait()
    if server and params.detail == "full" and "resources" in server.session.capabilities:
        for key, method in zip(listed, ("resources/list", "resources/templates/list"), strict=True):
            with contextlib.suppress(RpcError):
                listed[key] = await server.listing(method, key)
    auth = await auth_status(server.login if server else McpLogin(config.source, name, config.values.mcp_servers[name]))
    return {
        "name": name,
        "serverInfo": server.session.info if server else None,
        "tools": server.tools if server else {},
        "toolsError": server.error if server else None,
        "resources": listed["resources"],
        "resourceTemplates": listed["resourceTemplates"],
        "authStatus": auth,
        "runtimeStatus": _runtime_status(server, auth) if params.thread_id else None,
    }


def _runtime_status(server: McpServer | None, auth: AuthStatus) -> RuntimeStatus:
    if not server:
        return "disabled"
    return "authenticationRequired" if server.login.rejected and auth == "notLoggedIn" else server.status
