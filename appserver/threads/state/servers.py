"""A thread's MCP servers. Each runs in a task of its own, so a slow or dead one costs only its own tools."""

from typing import TYPE_CHECKING

import anyio

from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.support.jsons import Json
from appserver.tools.call import may_ask

if TYPE_CHECKING:
    from appserver.threads.thread import Thread
    from appserver.tools.mcp.server import Server

PATIENCE = 1  # Seconds that a turn waits for servers that are still starting.


class Servers:
    def __init__(self, thread: "Thread") -> None:
        self._thread = thread
        self.running = thread.tool_state.servers

    def start(self) -> None:
        """Bring the servers in line with the thread's configuration. Those that are well and unchanged run on."""
        thread = self._thread
        wanted = {name: config for name, config in thread.config.values.mcp_servers.items() if config.enabled}
        for name, server in list(self.running.items()):
            if server.config != wanted.get(name) or server.status == "failed":
                self.running.pop(name).scope.cancel()
        for name in sorted(wanted.keys() - self.running.keys()):
            from appserver.tools.mcp.server import Server

            self.running[name] = Server(name, wanted[name], thread.settings.cwd, self._elicit)
            thread.tasks.start_soon(self.running[name].live, self._report)

    async def require(self) -> None:
        for server in [server for server in self.running.values() if server.config.required]:
            await server.startup_over.wait()
            if server.error:
                raise RpcError(f"a required MCP server did not start. {server.error}", INTERNAL_ERROR)

    async def wait_briefly(self) -> None:
        if starting := [server for server in self.running.values() if not server.startup_over.is_set()]:
            with anyio.move_on_after(PATIENCE):
                for server in starting:
                    await server.startup_over.wait()

    def named(self, name: str) -> "Server":
        if name not in self.running:
            raise RpcError(f"unknown MCP server `{name}`")
        return self.running[name]

    async def call(self, server: str, tool: str, arguments: Json) -> Json:
        return await self.named(server).call_tool(tool, arguments)

    def _report(self, server: "Server") -> None:
        status = "ready" if server.status == "connected" else server.status
        self._thread.broadcast("mcpServer/startupStatus/updated", name=server.name, status=status, error=server.error)

    async def _elicit(self, server: str, asked: Json) -> Json:
        thread = self._thread
        if may_ask(thread.settings, "mcp_elicitations") and isinstance(asked.get("requestedSchema"), dict):
            # Clients hold the form to a schema that has no room for other members, such as a title.
            schema = asked["requestedSchema"]
            params = {
                "turnId": thread.turn and thread.turn.id,
                "serverName": server,
                "mode": "form",
                "message": str(asked.get("message", "")),
                "requestedSchema": {key: schema[key] for key in ("type", "properties", "required") if key in schema},
                "_meta": None,
            }
            match await thread.audience.ask("mcpServer/elicitation/request", params):
                case {"action": "accept", **rest}:
                    return {"action": "accept", "content": rest.get("content") or {}}
                case {"action": "cancel"}:
                    return {"action": "cancel"}
        return {"action": "decline"}
