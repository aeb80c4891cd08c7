"""MCP servers, for clients: a thread's own, or else ones started for the request."""

import contextlib
from collections.abc import AsyncIterator

from appserver.config.schema.mcp import McpServerConfig
from appserver.methods.call import Call
from appserver.methods.paging import by_offset
from appserver.protocol.errors import RpcError
from appserver.protocol.mcp import (
    ResourceReadParams,
    ResourceReadResponse,
    ServerStatus,
    StatusListParams,
    StatusListResponse,
    ToolCallParams,
    ToolCallResponse,
)
from appserver.support.jsons import Json
from appserver.support.tasks import gather, task_group
from appserver.tools.mcp.server import Server


async def list_statuses(call: Call, params: StatusListParams) -> StatusListResponse:
    config = call.manager.get(params.thread_id).config if params.thread_id else call.config()
    configs = config.values.mcp_servers
    names, cursor = by_offset([name for name in sorted(configs) if params.server_name in (None, name)], params)
    async with _servers(call, params.thread_id, names) as servers:
        statuses = await gather(lambda name: _status(name, configs[name], servers.get(name), params), names)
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
        result = await servers[params.server].request("resources/read", {"uri": params.uri})
    return {"contents": result.get("contents", [])}


@contextlib.asynccontextmanager
async def _servers(call: Call, thread_id: str | None, names: list[str]) -> AsyncIterator[dict[str, Server]]:
    call.release()
    if thread_id:
        yield call.manager.get(thread_id).servers.running
        return

    async def decline(server: str, asked: Json) -> Json:
        return {"action": "decline"}

    config = call.config()
    wanted = {name: own for name, own in config.values.mcp_servers.items() if name in names and own.enabled}
    servers = {name: Server(name, own, str(config.cwd), decline) for name, own in wanted.items()}
    async with task_group() as tasks:
        for server in servers.values():
            tasks.start_soon(server.live, lambda _: None)
        yield servers
        tasks.cancel_scope.cancel()


async def _status(name: str, config: McpServerConfig, server: Server | None, params: StatusListParams) -> ServerStatus:
    listed: dict[str, list[Json]] = {"resources": [], "resourceTemplates": []}
    if server:
        await server.startup_over.wait()
    if server and params.detail == "full" and "resources" in server.capabilities:
        for key, method in zip(listed, ("resources/list", "resources/templates/list"), strict=True):
            with contextlib.suppress(RpcError):
                listed[key] = await server.listing(method, key)
    return {
        "name": name,
        "serverInfo": server.info if server else None,
        "tools": server.tools if server else {},
        "toolsError": server.error if server else None,
        "resources": listed["resources"],
        "resourceTemplates": listed["resourceTemplates"],
        "authStatus": "bearerToken" if config.bearer_token_env_var else "unsupported",
        "runtimeStatus": (server.status if server else "disabled") if params.thread_id else None,
    }
