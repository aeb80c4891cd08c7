"""Servers that are started outside any thread, to answer one question."""

import contextlib
from collections.abc import AsyncIterator, Container

from appserver.config.layers import Config
from appserver.config.permission_profiles import configured
from appserver.support.jsons import Json
from appserver.support.tasks import task_group
from appserver.tools.mcp.server import McpServer


@contextlib.asynccontextmanager
async def started(config: Config, names: Container[str]) -> AsyncIterator[dict[str, McpServer]]:
    """Those of the named servers that are enabled. They are stopped when the block ends."""
    servers = {
        name: McpServer(name, config, configured(config), str(config.cwd), _decline)
        for name, own in config.values.mcp_servers.items()
        if name in names and own.enabled
    }
    async with task_group() as tasks:
        for server in servers.values():
            tasks.start_soon(server.live, lambda _: None)
        yield servers
        tasks.cancel_scope.cancel()


async def start_failures(config: Config) -> dict[str, str | None]:
    """Start every enabled server at once. For each, the reason that it failed, or None if it listed its tools."""
    async with started(config, config.values.mcp_servers) as servers:
        for server in servers.values():
            await server.startup_over.wait()
        return {name: server.error for name, server in servers.items()}


async def _decline(server: str, asked: Json) -> Json:
    return {"action": "decline"}
