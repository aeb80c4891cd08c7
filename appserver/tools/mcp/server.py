"""One MCP server: its start, its session and its tools."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal

import anyio

from appserver import __version__
from appserver.config.schema.mcp import McpServerConfig
from appserver.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError
from appserver.providers.fields import as_objects
from appserver.rpc.messages import too_deep
from appserver.support.jsons import Json, without_nulls
from appserver.support.tasks import task_group
from appserver.tools.mcp.exchange import Exchange
from appserver.tools.mcp.transport import SessionExpired, Transport

PROTOCOL = "2025-06-18"
MAX_PAGES = 100


class Server:
    def __init__(
        self, name: str, config: McpServerConfig, cwd: str, elicit: Callable[[str, Json], Awaitable[Json]]
    ) -> None:
        self.name = name
        self.config = config
        self.status: Literal["starting", "connected", "failed"] = "starting"
        self.error: str | None = None
        self.info: Json | None = None
        self.instructions = ""  # On how to use its tools, for the model.
        self.capabilities: Json = {}
        self.tools: dict[str, Json] = {}
        self.startup_over = anyio.Event()
        self.scope = anyio.CancelScope()  # Cancel it to stop the server.
        self._cwd = cwd
        self._exchange = Exchange(config.tool_timeout_sec, bool(config.url), partial(elicit, name), self._refresh)
        self._sessions = 0
        self._renewing = anyio.Lock()

    async def live(self, report: Callable[["Server"], None]) -> None:
        """Run until cancelled, or until the server fails. `report` hears of each change of status."""
        report(self)
        try:
            with self.scope:
                async with self._connect() as self._transport, task_group() as tasks:
                    self._exchange.open(self._transport, tasks)
                    try:
                        await self._start()
                        report(self)
                        await anyio.sleep_forever()
                    finally:
                        self._exchange.detach()
        except (OSError, RpcError) as error:
            cause = "it was not ready in time; raise its `startup_timeout_sec`"
            self.error = self._blame(cause if isinstance(error, TimeoutError) else error)
        finally:
            self.status, self.tools = "failed", {}
            self.startup_over.set()
            self._exchange.close()
        if self.error:
            report(self)

    def permits(self, tool: str) -> bool:
        allowed = self.config.enabled_tools
        return (allowed is None or tool in allowed) and tool not in self.config.disabled_tools

    async def request(self, method: str, params: Json) -> Json:
        """Raises RpcError."""
        await self.startup_over.wait()
        session = self._sessions
        try:
            try:
                return await self._ask(method, params)
            except SessionExpired:
                async with self._renewing:
                    if session == self._sessions:
                        await self._initialize()
                return await self._ask(method, params)
        except OSError as error:
            raise RpcError(self.error or self._blame(error), INTERNAL_ERROR) from None

    async def call_tool(self, tool: str, arguments: Json, meta: Json | None = None) -> Json:
        result = await self.request("tools/call", without_nulls({"name": tool, "arguments": arguments, "_meta": meta}))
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

    def _connect(self) -> contextlib.AbstractAsyncContextManager[Transport]:
        if bool(self.config.url) == bool(self.config.command):
            raise OSError("it needs either `command` or `url`")
        if self.config.url:
            from appserver.tools.mcp.http import connect
        else:
            from appserver.tools.mcp.stdio import connect
        return connect(self.config, self._cwd, self._exchange.receive)

    async def _start(self) -> None:
        with anyio.fail_after(self.config.startup_seconds):
            await self._initialize()
            await self._list_tools()
        self.status = "connected"
        self.startup_over.set()

    async def _initialize(self) -> None:
        client = {"name": "appserver", "version": __version__}
        hello = {"protocolVersion": PROTOCOL, "capabilities": {"elicitation": {}}, "clientInfo": client}
        result = await self._ask("initialize", hello)
        info = result.get("serverInfo")
        capabilities = result.get("capabilities")
        self.info = info if isinstance(info, dict) else None
        self.capabilities = capabilities if isinstance(capabilities, dict) else {}
        self.instructions = str(result.get("instructions") or "")
        self._transport.agree(str(result.get("protocolVersion", PROTOCOL)))
        await self._exchange.tell({"method": "notifications/initialized"})
        self._sessions += 1

    async def _list_tools(self) -> None:
        try:
            tools = await self.listing("tools/list", "tools")
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            tools = []
        self.tools = {name: tool for tool in tools if isinstance(name := tool.get("name"), str) and self.permits(name)}

    async def _refresh(self) -> None:
        await self.startup_over.wait()
        with contextlib.suppress(RpcError):
            await self._list_tools()

    async def _ask(self, method: str, params: Json) -> Json:
        # Until it has started, the time-out is that of the start as a whole.
        response = await self._exchange.ask(method, params, timed=self.startup_over.is_set())
        if error := response.error:
            raise RpcError(error.message, METHOD_NOT_FOUND if error.code == METHOD_NOT_FOUND else INTERNAL_ERROR)
        if not isinstance(response.result, dict) or too_deep(response.result):
            raise OSError("it gave a malformed answer")
        return response.result

    def _blame(self, cause: object) -> str:
        return f"MCP server `{self.name}` failed: {cause}"
