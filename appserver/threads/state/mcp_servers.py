"""A thread's MCP servers. Each runs in a task of its own, so a slow or dead one costs only its own tools."""

from typing import TYPE_CHECKING

import anyio

from appserver.config.schema.table import lookup
from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.support.jsons import Json
from appserver.threads.state.state import ThreadState
from appserver.tools.call import may_ask

if TYPE_CHECKING:
    from appserver.tools.mcp.server import McpServer

PATIENCE = 1  # Seconds that a turn waits for servers that are still starting.


class Servers:
    """Starts and stops them, and carries their news and their questions to the thread's clients."""

    def __init__(self, state: ThreadState) -> None:
        self._state = state
        self.running = state.tool_state.servers

    def start(self) -> None:
        """Bring the servers in line with the thread's configuration. Those that are well and unchanged run on."""
        state = self._state
        wanted = {name: config for name, config in state.config.values.mcp_servers.items() if config.enabled}
        for name, server in list(self.running.items()):
            if server.config != wanted.get(name) or server.status == "failed":
                self.running.pop(name).scope.cancel()
        for name in sorted(wanted.keys() - self.running.keys()):
            from appserver.tools.mcp.server import McpServer

            # They run on this machine, wherever the thread's tools do.
            cwd = state.config.caller.folder if state.settings.remote else state.settings.cwd
            self.running[name] = McpServer(name, state.config, state.settings.permissions, cwd, self._elicit)
            state.tasks.start_soon(self.running[name].live, self._report)

    async def require(self) -> None:
        for server in [server for server in self.running.values() if server.config.required]:
            await server.startup_over.wait()
            if server.error:
                raise RpcError(f"a required MCP server did not start. {server.error}", INTERNAL_ERROR)

    async def wait_briefly(self) -> None:
        if starting := [server for server in self.running.values() if not server.startup_over.is_set()]:
            for server in starting:
                await server.launched.wait()
            with anyio.move_on_after(PATIENCE):
                for server in starting:
                    await server.startup_over.wait()

    def named(self, name: str) -> "McpServer":
        return self._state.mcp_server(name)

    def _report(self, server: "McpServer") -> None:
        status = "ready" if server.status == "connected" else server.status
        self._state.broadcast(
            "mcpServer/startupStatus/updated",
            name=server.name,
            status=status,
            error=server.error,
            failureReason=server.failure_reason,
        )

    async def _elicit(self, server: str, asked: Json) -> Json:
        state = self._state
        if may_ask(state.settings, "mcp_elicitations") and isinstance(asked.get("requestedSchema"), dict):
            # Clients hold the form to a schema that has no room for other members, such as a title.
            schema = asked["requestedSchema"]
            params = {
                "turnId": state.rollout.running,
                "serverName": server,
                "mode": "form",
                "message": str(asked.get("message", "")),
                "requestedSchema": {key: schema[key] for key in ("type", "properties", "required") if key in schema},
                "_meta": None,
            }
            match await state.audience.ask("mcpServer/elicitation/request", params):
                case {"action": "accept", **rest}:
                    return {"action": "accept", "content": _with_defaults(rest.get("content"), schema)}
                case {"action": "cancel"}:
                    return {"action": "cancel"}
        return {"action": "decline"}


def _with_defaults(content: object, schema: Json) -> Json:
    """A field that the person left out of a form has its default."""
    fields = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
    defaults = {name: default for name, field in fields.items() if (default := lookup(field, ["default"])) is not None}
    return defaults | (content if isinstance(content, dict) else {})
