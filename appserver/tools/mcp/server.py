"""One MCP server: its start, its tools, and requests in both directions."""

import contextlib
import itertools
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import anyio

from appserver import __version__
from appserver.config.schema import McpServerConfig
from appserver.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError
from appserver.rpc.messages import Notification, Request, Response, decode, too_deep
from appserver.support.jsons import Json, without_nulls
from appserver.support.tasks import task_group

PROTOCOL = "2025-06-18"
MAX_PAGES = 100


class SessionExpired(OSError):
    """The request was not served, and will be after a new `initialize`."""


@dataclass
class Pending:
    timer: anyio.CancelScope
    answered: anyio.Event = field(default_factory=anyio.Event)
    response: Response | None = None


class Server:
    def __init__(
        self, name: str, config: McpServerConfig, cwd: str, elicit: Callable[[str, Json], Awaitable[Json]]
    ) -> None:
        self.name = name
        self.config = config
        self.status: Literal["starting", "connected", "failed"] = "starting"
        self.error: str | None = None
        self.info: Json | None = None
        self.capabilities: Json = {}
        self.tools: dict[str, Json] = {}
        self.settled = anyio.Event()
        self.scope = anyio.CancelScope()  # Cancel it to stop the server.
        self._cwd = cwd
        self._elicit = elicit
        self._ids = itertools.count()
        self._pending: dict[object, Pending] = {}
        self._eliciting = 0

    async def live(self, report: Callable[["Server"], None]) -> None:
        """Run until cancelled, or until the server fails. `report` hears of each change of status."""
        report(self)
        try:
            with self.scope:
                async with self._connect() as self._send, task_group() as self._tasks:
                    with anyio.fail_after(self.config.startup_timeout_sec):
                        await self._initialize()
                        await self._list_tools()
                    self.status = "connected"
                    self.settled.set()
                    report(self)
                    await anyio.sleep_forever()
        except (OSError, RpcError) as error:
            slow = "it was not ready in time; raise its `startup_timeout_sec`"
            self.error = f"MCP server `{self.name}` failed: {slow if isinstance(error, TimeoutError) else error}"
        finally:
            self.status, self.tools = "failed", {}
            self.settled.set()
            for pending in self._pending.values():
                pending.answered.set()
        if self.error:
            report(self)

    def permits(self, tool: str) -> bool:
        allowed = self.config.enabled_tools
        return (allowed is None or tool in allowed) and tool not in self.config.disabled_tools

    async def request(self, method: str, params: Json) -> Json:
        """Raises RpcError."""
        await self.settled.wait()
        try:
            try:
                return await self._exchange(method, params)
            except SessionExpired:
                await self._initialize()
                return await self._exchange(method, params)
        except OSError as error:
            raise RpcError(f"MCP server `{self.name}` failed: {error}", INTERNAL_ERROR) from None

    async def call_tool(self, tool: str, arguments: Json, meta: Json | None = None) -> Json:
        result = await self.request("tools/call", without_nulls({"name": tool, "arguments": arguments, "_meta": meta}))
        return result | {"content": _objects(result.get("content"))}

    async def listing(self, method: str, key: str) -> list[Json]:
        found: list[Json] = []
        params: Json = {}
        for _ in range(MAX_PAGES):
            page = await self._exchange(method, params)
            found += _objects(page.get(key))
            if not (cursor := page.get("nextCursor")):
                break
            params = {"cursor": cursor}
        return found

    def _connect(self) -> contextlib.AbstractAsyncContextManager[Callable[[Json], Awaitable[None]]]:
        if bool(self.config.url) == bool(self.config.command):
            raise OSError("it needs either `command` or `url`")
        if self.config.url:
            from appserver.tools.mcp.http import connect
        else:
            from appserver.tools.mcp.stdio import connect
        return connect(self.config, self._cwd, self._receive)

    async def _initialize(self) -> None:
        client = {"name": "appserver", "version": __version__}
        hello = {"protocolVersion": PROTOCOL, "capabilities": {"elicitation": {}}, "clientInfo": client}
        result = await self._exchange("initialize", hello)
        self.info = next(iter(_objects([result.get("serverInfo")])), None)
        self.capabilities = next(iter(_objects([result.get("capabilities")])), {})
        await self._tell({"method": "notifications/initialized"})

    async def _list_tools(self) -> None:
        try:
            tools = await self.listing("tools/list", "tools")
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
            tools = []
        self.tools = {name: tool for tool in tools if isinstance(name := tool.get("name"), str) and self.permits(name)}

    async def _exchange(self, method: str, params: Json) -> Json:
        request_id, seconds = next(self._ids), self.config.tool_timeout_sec
        # Until it has started, the time-out is that of the start as a whole.
        pending = self._pending[request_id] = Pending(anyio.move_on_after(seconds if self.settled.is_set() else None))
        try:
            with pending.timer:
                if self.status != "failed":
                    await self._send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
                    if not self.config.url:  # Over HTTP, the answer has come with the POST or never will.
                        await pending.answered.wait()
        finally:
            del self._pending[request_id]
            if not pending.response and self.status == "connected":
                notice = {"method": "notifications/cancelled", "params": {"requestId": request_id}}
                self._tasks.start_soon(self._tell, notice)
        if not (response := pending.response):
            cause = f"timed out after {seconds:g} s" if pending.timer.cancelled_caught else "gave no answer"
            raise RpcError(self.error or f"MCP server `{self.name}` {cause}", INTERNAL_ERROR)
        if response.error:
            raise RpcError(
                response.error.message, METHOD_NOT_FOUND if response.error.code == METHOD_NOT_FOUND else INTERNAL_ERROR
            )
        if not isinstance(response.result, dict) or too_deep(response.result):
            raise RpcError(f"MCP server `{self.name}` gave a malformed answer", INTERNAL_ERROR)
        return response.result

    async def _tell(self, message: Json) -> None:
        with contextlib.suppress(OSError), anyio.move_on_after(self.config.tool_timeout_sec):
            await self._send({"jsonrpc": "2.0", **message})

    def _receive(self, line: bytes) -> None:
        match message := decode(line):
            case Response() if pending := self._pending.get(message.id):
                pending.response = message
                pending.answered.set()
            case Request() if self.status != "failed":
                self._tasks.start_soon(self._serve, message)
            case Notification("notifications/tools/list_changed") if self.status == "connected":
                self._tasks.start_soon(self._refresh)

    async def _serve(self, request: Request) -> None:
        answer: Json = {"error": {"code": METHOD_NOT_FOUND, "message": f"{request.method} is not supported"}}
        if request.method == "ping":
            answer = {"result": {}}
        elif request.method == "elicitation/create" and isinstance(request.params, dict):
            self._hold_timers(1)
            answer = {"result": await self._elicit(self.name, request.params)}
            self._hold_timers(-1)
        await self._tell({"id": request.id, **answer})

    def _hold_timers(self, change: int) -> None:
        """The time that a person takes to answer is not the server's."""
        self._eliciting += change
        for pending in self._pending.values():
            pending.timer.deadline = (
                math.inf if self._eliciting else anyio.current_time() + self.config.tool_timeout_sec
            )

    async def _refresh(self) -> None:
        with contextlib.suppress(OSError, RpcError):
            await self._list_tools()


def _objects(value: Any) -> list[Json]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []
