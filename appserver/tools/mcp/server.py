"""One MCP server: its start, its status and its tools. Outside a thread, `started` lends some for a question."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Container
from functools import partial
from typing import Literal

import anyio

from appserver.config.environments import Environments
from appserver.config.layers import Config
from appserver.config.permission_profiles import configured
from appserver.config.permissions import Permissions
from appserver.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError
from appserver.providers.lenient_json import as_objects
from appserver.support.jsons import Json, dumps, without_nulls
from appserver.support.tasks import task_group
from appserver.tools.mcp.logins import McpLogin
from appserver.tools.mcp.session import McpSession
from appserver.tools.mcp.stateless import has_valid_headers
from appserver.tools.mcp.transport import Exited, LoginRequired, McpTransport

MAX_PAGES = 1000
MAX_LISTING = 16 << 20  # Bytes, in all of its pages.
MAX_RESTARTS = 5  # In a row. A server that has been up for `HEALTHY_SECONDS` has all its tries again.
HEALTHY_SECONDS = 60
FIRST_PAUSE = 0.1
SETTLE_SECONDS = 0.1  # For the rest of a burst of changes to arrive.
RELIST_PATIENCE = 1  # Seconds that a tool's result waits for the tools that it added.

Elicit = Callable[[str, Json], Awaitable[Json]]  # Puts a named server's form to a person.


class McpServer:
    """A connection to one configured server, from its start until it fails for good or is stopped."""

    def __init__(self, name: str, whole: Config, permissions: Permissions, cwd: str, elicit: Elicit) -> None:
        self.name = name
        self.config = whole.values.mcp_servers[name]
        self.status: Literal["starting", "connected", "failed"] = "starting"
        self.error: str | None = None
        self.failure_reason: Literal["reauthenticationRequired"] | None = None
        self.tools: dict[str, Json] = {}  # They stay while it is started again, so that the model's list does too.
        self.login = McpLogin(whole.source, name, self.config)
        self.session = McpSession(self.config, partial(elicit, name), self._note_new_tools)
        self.startup_over = anyio.Event()  # There is a new one for each start.
        self.launched = anyio.Event()  # What comes before its own start, such as reading the shell's files, is over.
        self.scope = anyio.CancelScope()  # Cancel it to stop the server.
        self._cwd = cwd
        self._whole = whole
        self._permissions = permissions
        self._connected_at: float | None = None
        self._tools_changed = anyio.Event()
        self._relisted: anyio.Event | None = None  # There is one while `tools` is out of date.

    async def live(self, report: Callable[["McpServer"], None]) -> None:
        """Run until cancelled, or until the server fails for good. `report` hears of each change of status."""
        restarts = 0
        try:
            with self.scope:
                report(self)
                while await self._run_once(report) and self._connected_at is not None:
                    if self.startup_over.is_set() and anyio.current_time() - self._connected_at > HEALTHY_SECONDS:
                        restarts = 0
                    if restarts == MAX_RESTARTS:
                        break
                    self._start_again(report)
                    await anyio.sleep(FIRST_PAUSE * 2**restarts)
                    restarts += 1
        finally:
            self.status, self.tools = "failed", {}
            self.launched.set()
            self.startup_over.set()
            self.session.exchange.close("it was stopped")
        if self.error:
            report(self)

    async def _run_once(self, report: Callable[["McpServer"], None]) -> bool:
        """Connect, and serve until that fails. True if the cause is that its process has exited."""
        session = self.session
        try:
            async with await self._connect() as transport, task_group() as tasks:
                session.timed = False
                session.exchange.open(transport, tasks)
                try:
                    with anyio.fail_after(self.config.startup_seconds):
                        await session.open(transport, self._whole.values.feature("mcp_2026_07_28"))
                        tasks.start_soon(session.listen)
                        await self._list_tools()
                    self.status, session.timed, self._connected_at = "connected", True, anyio.current_time()
                    self.startup_over.set()
                    report(self)
                    await self._follow_tools()
                finally:
                    session.exchange.detach()
        except (OSError, RpcError) as error:
            late = isinstance(error, TimeoutError)
            cause = "it was not ready in time; raise its `startup_timeout_sec`" if late else str(error)
            self.error = self._blame(cause)
            session.exchange.close(cause)
            if isinstance(error, LoginRequired) and self.login.exists():
                self.failure_reason = "reauthenticationRequired"
            return isinstance(error, Exited)
        return False

    def _start_again(self, report: Callable[["McpServer"], None]) -> None:
        """Calls that were under way have failed, and are not repeated. Later ones wait for the new start."""
        self.status = "failed"
        report(self)
        self.status, self.error, self._relisted = "starting", None, None
        if self.startup_over.is_set():
            self.startup_over = anyio.Event()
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
        """Raises RpcError."""
        return await self._all_pages(self.request, method, key)

    async def _all_pages(self, ask: Callable[[str, Json], Awaitable[Json]], method: str, key: str) -> list[Json]:
        pages: list[list[Json]] = []
        params: Json = {}
        size = 0
        while len(pages) < MAX_PAGES and size <= MAX_LISTING:
            page = await ask(method, params)
            entries, cursor = as_objects(page.get(key)), page.get("nextCursor")
            if not (went_round := bool(entries) and pages[:1] == [entries]):
                pages.append(entries)
            size += len(dumps(page))
            # Before the stateless revision, an empty cursor was the end.
            ended = cursor is None or cursor == params.get("cursor") or not (cursor or self.session.is_stateless)
            if (ended or went_round) and size <= MAX_LISTING:
                return [entry for entries in pages for entry in entries]
            params = {"cursor": cursor}
        raise RpcError(f"its answer to {method} is over {MAX_PAGES} pages or {MAX_LISTING >> 20} MiB", INTERNAL_ERROR)

    async def _connect(self) -> contextlib.AbstractAsyncContextManager[McpTransport]:
        if obstacle := self.config.obstacle:
            raise OSError(obstacle)
        if self.config.url:
            from appserver.tools.mcp import http

            self.launched.set()
            return http.connect(self.config, self._cwd, self.session.exchange.receive, self.login)
        from appserver.tools.mcp import stdio

        Environments.read(self._whole.source).require_local()
        path = await stdio.commands_path(self._whole, self._permissions, self._cwd)
        self.launched.set()
        return stdio.connect(self.config, self._whole.caller, self._cwd, path, self.session.exchange.receive)

    async def _list_tools(self) -> None:
        try:
            tools = await self._all_pages(self._ask, "tools/list", "tools")
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            tools = []
        if self.config.url and self.session.is_stateless:
            tools = list(filter(has_valid_headers, tools))
        self.tools = {name: tool for tool in tools if isinstance(name := tool.get("name"), str) and self.permits(name)}

    def _note_new_tools(self) -> None:
        self._tools_changed.set()
        self._relisted = self._relisted or anyio.Event()

    async def _follow_tools(self) -> None:
        while True:
            await self._tools_changed.wait()
            await anyio.sleep(SETTLE_SECONDS)
            self._tools_changed = anyio.Event()
            with contextlib.suppress(OSError, RpcError):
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
