"""One MCP server: its start, its status and its tools."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Literal

import anyio

from appserver.config.environments import Environments
from appserver.config.schema.mcp import McpServerConfig
from appserver.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError
from appserver.providers.fields import as_objects
from appserver.support.jsons import Json, without_nulls
from appserver.support.tasks import task_group
from appserver.tools.mcp.logins import McpLogin
from appserver.tools.mcp.session import McpSession
from appserver.tools.mcp.transport import LoginRequired, McpTransport

MAX_PAGES = 100
SETTLE_SECONDS = 0.1  # For the rest of a burst of changes to arrive.
RELIST_PATIENCE = 1  # Seconds that a tool's result waits for the tools that it added.

Elicit = Callable[[str, Json], Awaitable[Json]]  # Puts a named server's form to a person.


class McpServer:
    """A connection to one configured server, from its start until it fails or is stopped."""

    def __init__(self, name: str, config: McpServerConfig, cwd: str, elicit: Elicit, home: Path) -> None:
        self.name = name
        self.config = config
        self.status: Literal["starting", "connected", "failed"] = "starting"
        self.error: str | None = None
        self.failure_reason: Literal["reauthenticationRequired"] | None = None
        self.tools: dict[str, Json] = {}
        self.login = McpLogin(home, name, config)
        self.session = McpSession(config, partial(elicit, name), self._note_new_tools)
        self.startup_over = anyio.Event()
        self.scope = anyio.CancelScope()  # Cancel it to stop the server.
        self._cwd = cwd
        self._home = home
        self._tools_changed = anyio.Event()
        self._relisted: anyio.Event | None = None  # There is one while `tools` is out of date.

    async def live(self, report: Callable[["McpServer"], None]) -> None:
        """Run until cancelled, or until the server fails. `report` hears of each change of status."""
        report(self)
        exchange = self.session.exchange
        try:
            with self.scope:
                async with self._connect() as transport, task_group() as tasks:
                    exchange.open(transport, tasks)
                    try:
                        with anyio.fail_after(self.config.startup_seconds):
                            await self.session.open(transport)
                            tasks.start_soon(self.session.listen)
                            await self._list_tools()
                        self.status, self.session.timed = "connected", True
                        self.startup_over.set()
                        report(self)
                        await self._follow_tools()
                    finally:
                        exchange.detach()
        except TimeoutError:
            self.error = self._blame("it was not ready in time; raise its `startup_timeout_sec`")
        except (OSError, RpcError) as error:
            self.error = self._blame(error)
            if isinstance(error, LoginRequired) and self.login.exists():
                self.failure_reason = "reauthenticationRequired"
        finally:
            self.status, self.tools = "failed", {}
            self.startup_over.set()
            exchange.close()
        if self.error:
            report(self)

    def permits(self, tool: str) -> bool:
        allowed = self.config.enabled_tools
        return (allowed is None or tool in allowed) and tool not in self.config.disabled_tools

    async def request(self, method: str, params: Json) -> Json:
        """Raises RpcError."""
        await self.startup_over.wait()
        try:
            return await self._ask(method, params)
        except OSError as error:
            raise RpcError(self.error or self._blame(error), INTERNAL_ERROR) from None

    async def call_tool(self, tool: str, arguments: Json, meta: Json | None = None) -> Json:
        result = await self.request("tools/call", without_nulls({"name": tool, "arguments": arguments, "_meta": meta}))
        if self._relisted:
            with anyio.move_on_after(RELIST_PATIENCE):
                await self._relisted.wait()
        return result | {"content": as_objects(result.get("content"))}

    async def listing(self, method: str, key: str) -> list[Json]:
        found: list[Json] = []
        params: Json = {}
        for _ in range(MAX_PAGES):
            page = await (self.request if self.startup_over.is_set() else self._ask)(method, params)
            found += as_objects(page.get(key))
            if not (cursor := page.get("nextCursor")):
                break
            params = {"cursor": cursor}
        return found

    def _connect(self) -> contextlib.AbstractAsyncContextManager[McpTransport]:
        if obstacle := self.config.obstacle:
            raise OSError(obstacle)
        if self.config.url:
            from appserver.tools.mcp import http

            return http.connect(self.config, self._cwd, self.session.exchange.receive, self.login)
        from appserver.tools.mcp import stdio

        Environments.read(self._home).require_local()
        return stdio.connect(self.config, self._cwd, self.session.exchange.receive)

    async def _list_tools(self) -> None:
        try:
            tools = await self.listing("tools/list", "tools")
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            tools = []
        self.tools = {name: tool for tool in tools if isinstance(name := tool.get("name"), str) and self.permits(name)}

    def _note_new_tools(self) -> None:
        self._tools_changed.set()
        self._relisted = self._relisted or anyio.Event()

    async def _follow_tools(self) -> None:
        while True:
            await self._tools_changed.wait()
            await anyio.sleep(SETTLE_SECONDS)
            self._tools_changed = anyio.Event()
            with contextlib.suppress(RpcError):
                await self._list_tools()
            if self._relisted and not self._tools_changed.is_set():
                self._relisted.set()
                self._relisted = None

    async def _ask(self, method: str, params: Json) -> Json:
        try:
            return await self.session.request(method, params, self.tools)
        except RpcError as error:  # Our client would take the server's code to be about its own request.
            code = METHOD_NOT_FOUND if error.code == METHOD_NOT_FOUND else INTERNAL_ERROR
            raise RpcError(error.message, code) from None

    def _blame(self, cause: object) -> str:
        return f"MCP server `{self.name}` failed: {cause}"
