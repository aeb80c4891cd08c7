"""MCP tools and resources, as the model sees and calls them."""

import contextlib
import re
import zlib
from collections.abc import Iterator
from functools import partial
from typing import ClassVar, NamedTuple

import anyio.to_thread

from appserver.protocol.errors import RpcError
from appserver.protocol.items import McpToolCall
from appserver.providers.api_keys import redact
from appserver.support.clock import now_ms
from appserver.support.jsons import Json, to_text, without_nulls
from appserver.support.tasks import gather
from appserver.tools.call import ApprovalRequest, Output, Plan, Report, ToolCall, ToolError, Writes, may_ask
from appserver.tools.host import Host
from appserver.tools.mcp.content import masked, resource_parts, tool_parts
from appserver.tools.mcp.server import McpServer
from appserver.tools.output_truncation import fitted, fitted_and_kept
from appserver.tools.schemas import parameters
from appserver.tools.tool import Offer, Tool, function_spec

MAX_NAMESPACE, MAX_PAIR = 64, 126


def mcp_offers(host: Host) -> Iterator[Offer]:
    servers = [server for server in host.tool_state.servers.values() if server.status == "connected" or server.tools]
    namespaces: set[str] = set()
    for server in servers:
        if "direct" in server.config.omit_tools_from:  # We have no other way to offer a tool.
            continue
        namespace = _fit(f"mcp__{server.name}", MAX_NAMESPACE, namespaces)
        names = set[str]()
        about = server.session.instructions or f"Tools of the {server.name} MCP server."
        for name, tool in server.tools.items():
            shown = _fit(name, MAX_PAIR - len(namespace), names)
            spec = function_spec(shown, str(tool.get("description") or ""), parameters(tool.get("inputSchema")))
            action = CallTool(server, name, exclusive=not server.config.supports_parallel_tool_calls)
            yield Offer(spec, action.prepare, (namespace, about))
    if servers:
        yield from filter(None, (tool.offer(host) for tool in (ListResources, ListTemplates, ReadResource)))


class CallTool(NamedTuple):
    """Runs one tool of a server for the model, once any approval that it needs has been given."""

    server: McpServer
    tool: str
    exclusive: bool = False

    def prepare(self, _: Json) -> "CallTool":
        return self

    async def make_plan(self, host: Host, call: ToolCall) -> Plan:
        hints = self.server.tools.get(self.tool, {}).get("annotations")
        hints = hints if isinstance(hints, dict) else {}
        item = _item(call, self.server.name, self.tool, hints.get("readOnlyHint") is True or None)
        unguarded = host.settings.approval_policy == "never" and not host.settings.permissions.sandboxed
        perform = partial(self._call, host, call, item)
        writes = None if item["readOnlyHint"] else Writes()
        # A mode other than the default is the user's own word that this tool must not run unasked.
        if (unguarded and self._mode == "auto") or not self._needs_approval(hints):
            return Plan(perform, item, writes=writes)
        if not may_ask(host.settings, "mcp_elicitations"):
            return Plan(partial(_refuse, host, item), item, writes=None)
        return Plan(
            perform, item, self._approval(call), lambda refusal: _complete(host, item, str(refusal)), writes=writes
        )

    async def _call(self, host: Host, call: ToolCall, item: McpToolCall) -> Report:
        with _completing(host, item):
            began = now_ms()
            result = await _without_key(host, await self.server.call_tool(self.tool, call.arguments))
            item["result"] = {key: result.get(key) for key in ("content", "structuredContent", "_meta")}
            item["status"] = "failed" if result.get("isError") else "completed"
        header = f"Wall time: {(now_ms() - began) / 1000:.4f} seconds\nOutput:"
        own = self.server.config.tools.get(self.tool)
        limit = own.output_token_limit if own else None
        parts = await anyio.to_thread.run_sync(tool_parts, result, limit, abandon_on_cancel=True)
        if len(parts) == 1 and "text" in parts[0]:
            header += "\n" + parts.pop()["text"]
        output = await fitted_and_kept(host, host.tool_state.environment_for(host.settings), [{"text": header}, *parts])
        return Report(output, call, result)

    @property
    def _mode(self) -> str:
        config = self.server.config
        own = config.tools.get(self.tool)
        return (own and own.approval_mode) or config.default_tools_approval_mode

    def _needs_approval(self, hints: Json) -> bool:
        mode = self._mode
        if mode in ("approve", "prompt"):
            return mode == "prompt"
        if hints.get("readOnlyHint") is True:
            return bool(hints.get("destructiveHint"))
        contained = hints.get("destructiveHint") is False and hints.get("openWorldHint") is False
        return mode == "writes" or not contained

    def _approval(self, call: ToolCall) -> ApprovalRequest:
        meta = {"codex_approval_kind": "mcp_tool_call", "persist": ["session"], "tool_params": call.arguments}
        params = {
            "serverName": self.server.name,
            "mode": "form",
            "message": f'Let the {self.server.name} MCP server run "{self.tool}"?',
            "requestedSchema": {"type": "object", "properties": {}},
            "_meta": meta,
        }
        action = {"type": "mcpToolCall", "server": self.server.name, "toolName": self.tool}
        grant = ("mcp", self.server.name, self.tool)
        return ApprovalRequest(call, action, None, [grant], "mcpServer/elicitation/request", params)


class ListResources(Tool):
    """List the resources, such as files and schemas, that MCP servers offer."""

    name: ClassVar[str] = "list_mcp_resources"
    listed: ClassVar[tuple[str, str]] = ("resources/list", "resources")

    server: str | None = None
    cursor: str | None = None

    async def run(self, host: Host, call: ToolCall) -> Output:
        method, key = self.listed

        async def everything(server: McpServer) -> list[Json]:
            with contextlib.suppress(RpcError):
                return [entry | {"server": server.name} for entry in await server.listing(method, key)]
            return []

        with _shown(host, call, self.server or "appserver", self.name) as item:
            if self.server:
                result = await _named(host, self.server).request(method, without_nulls({"cursor": self.cursor}))
            else:
                servers = [server for server in host.tool_state.servers.values() if _has_resources(server)]
                result = {key: [entry for entries in await gather(everything, servers) for entry in entries]}
            return fitted(host, _record(item, result))


class ListTemplates(ListResources):
    """List the URI templates from which resources of MCP servers can be read."""

    name: ClassVar[str] = "list_mcp_resource_templates"
    listed: ClassVar[tuple[str, str]] = ("resources/templates/list", "resourceTemplates")


class ReadResource(Tool):
    """Read one resource of an MCP server."""

    name: ClassVar[str] = "read_mcp_resource"

    server: str
    uri: str

    async def run(self, host: Host, call: ToolCall) -> Output:
        with _shown(host, call, self.server, self.name) as item:
            result = await _named(host, self.server).request("resources/read", {"uri": self.uri})
            result = await _without_key(host, result)
            _record(item, result)
        parts = await anyio.to_thread.run_sync(resource_parts, result, abandon_on_cancel=True)
        return await fitted_and_kept(host, host.tool_state.environment_for(host.settings), parts)


def _item(call: ToolCall, server: str, tool: str, read_only: bool | None) -> McpToolCall:
    return {
        "type": "mcpToolCall",
        "id": call.id,
        "server": server,
        "tool": tool,
        "arguments": call.arguments,
        "status": "inProgress",
        "readOnlyHint": read_only,
        "result": None,
        "error": None,
        "durationMs": None,
    }


def _shown(host: Host, call: ToolCall, server: str, tool: str) -> contextlib.AbstractContextManager[McpToolCall]:
    """For a call that only reads, and so needs no approval."""
    host.publisher.start(item := _item(call, server, tool, read_only=True))
    return _completing(host, item)


@contextlib.contextmanager
def _completing(host: Host, item: McpToolCall) -> Iterator[McpToolCall]:
    failure = "the call was interrupted"
    try:
        yield item
    except (RpcError, ToolError) as error:
        raise ToolError(failure := host.provider.without_key(str(error))) from None
    finally:
        _complete(host, item, failure)


def _complete(host: Host, item: McpToolCall, failure: str) -> None:
    if item["result"] is None:
        item["status"] = "failed"
        item["error"] = {"message": failure}
    item["durationMs"] = now_ms() - (item["startedAtMs"] or 0)
    host.publisher.complete(item)


async def _refuse(host: Host, item: McpToolCall) -> Output:
    with _completing(host, item):
        raise ToolError("Refused: this tool needs approval, and approvals are off.")


async def _without_key(host: Host, result: Json) -> Json:
    """A server that reads files or runs commands can come upon the provider's key, just as a command can."""
    if not (secrets := host.provider.secrets()):
        return result
    mask = partial(redact, secrets=secrets)
    return dict(await anyio.to_thread.run_sync(masked, result, mask, abandon_on_cancel=True))


def _named(host: Host, name: str) -> McpServer:
    if name not in host.tool_state.servers:
        raise ToolError(f"There is no MCP server `{name}`. The servers are: {', '.join(host.tool_state.servers)}.")
    return host.tool_state.servers[name]


def _has_resources(server: McpServer) -> bool:
    return "resources" in server.session.capabilities


def _record(item: McpToolCall, result: Json) -> list[Json]:
    """Complete the item with the result as text, and return that content."""
    content = [{"type": "text", "text": to_text(result)}]
    item["status"] = "completed"
    item["result"] = {"content": content, "structuredContent": None, "_meta": None}
    return content


def _fit(name: str, limit: int, taken: set[str]) -> str:
    """A name that models take. One that is too long, or the same as another's, ends in a hash."""
    fitting = re.sub("[^a-zA-Z0-9_]", "_", name)
    if len(fitting) > limit or fitting in taken:
        fitting = f"{fitting[: limit - 9]}_{zlib.crc32(name.encode()):08x}"
    taken.add(fitting)
    return fitting
