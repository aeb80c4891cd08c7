"""Agreeing on a revision of MCP with a server, and making requests in that revision."""

import contextlib
from collections.abc import Awaitable, Callable

import anyio

from appserver.config.schema.mcp import McpServerConfig
from appserver.protocol.errors import METHOD_NOT_FOUND, RpcError
from appserver.rpc.messages import too_deep
from appserver.support.jsons import Json, to_text, without_nulls
from appserver.tools.mcp import stateless
from appserver.tools.mcp.exchange import McpExchange
from appserver.tools.mcp.transport import LoginRequired, McpTransport, RequestRejected, SessionExpired

PROTOCOL = "2025-06-18"
OTHER_PROTOCOLS = ("2025-11-25", "2025-03-26", "2024-11-05")  # These begin with `initialize` too.
DISCOVERY_SECONDS = 5
MAX_ROUNDS = 20
ROUND_PAUSE = 0.25
RELISTEN_SECONDS = 2
MAX_DETAILS = 500


class McpSession:
    """Hides from its user whether a server keeps a session, has forgotten it, or is stateless."""

    def __init__(
        self, config: McpServerConfig, elicit: Callable[[Json], Awaitable[Json]], on_new_tools: Callable[[], None]
    ) -> None:
        self.exchange = McpExchange(config.tool_timeout_sec, bool(config.url), elicit, on_new_tools)
        self.info: Json | None = None
        self.instructions = ""  # On how to use the server's tools, for the model.
        self.capabilities: Json = {}
        self.timed = False  # Until the server has started, the time-out is that of the start as a whole.
        self._elicit = elicit
        self._on_new_tools = on_new_tools
        self._version = PROTOCOL
        self._renewals = 0
        self._renewing = anyio.Lock()

    @property
    def is_stateless(self) -> bool:
        return self._version == stateless.VERSION

    async def open(self, transport: McpTransport, discover_first: bool) -> None:
        """By default `initialize` comes first: nearly every server takes it, and some exit on any other opening."""
        self._transport, self._version = transport, PROTOCOL
        if discover_first and await self._turns_out_stateless():
            return
        try:
            await self._initialize()
        except (RpcError, RequestRejected) as refusal:
            offered = _offered_versions(refusal)
            if stateless.VERSION in offered:
                await self._discover()
            elif shared := [version for version in OTHER_PROTOCOLS if version in offered]:
                self._version = shared[0]
                await self._initialize()
            elif offered or not await self._turns_out_stateless():
                raise

    async def request(self, method: str, params: Json, tools: dict[str, Json]) -> Json:
        """Raises RpcError for the server's own errors, and otherwise OSError."""
        if self.is_stateless:
            return await self._ask_in_rounds(method, params, tools)
        renewals = self._renewals
        try:
            return await self._ask(method, params)
        except SessionExpired:
            async with self._renewing:
                if renewals == self._renewals:
                    await self._initialize()
                    self._renewals += 1
                    self._on_new_tools()  # A server that was restarted may be a new release.
            return await self._ask(method, params)

    async def listen(self) -> None:
        """A stateless server tells of new tools only while a request for that news is open."""
        tools = self.capabilities.get("tools")
        if not self.is_stateless or not (isinstance(tools, dict) and tools.get("listChanged")):
            return
        params = stateless.enveloped({"notifications": {"toolsListChanged": True}})
        headers = stateless.routing_headers(stateless.LISTEN, params, {})
        pause = RELISTEN_SECONDS
        while True:
            with contextlib.suppress(OSError):
                if (await self.exchange.ask(stateless.LISTEN, params, False, headers)).error:
                    return
            await anyio.sleep(pause)
            pause = min(2 * pause, 60)
            self._on_new_tools()  # News may have been missed.

    async def _initialize(self) -> None:
        hello = {
            "protocolVersion": self._version,
            "capabilities": {"elicitation": {}},
            "clientInfo": stateless.CLIENT_INFO,
        }
        result = await self._ask("initialize", hello)
        self._adopt(result, result.get("serverInfo"))
        self._transport.agree(str(result.get("protocolVersion", self._version)))
        await self.exchange.tell({"method": "notifications/initialized"})

    async def _discover(self) -> None:
        try:
            result = await self._ask_in_rounds(stateless.DISCOVER, {}, {})
        except RpcError as refusal:
            if stateless.VERSION not in _offered_versions(refusal):
                raise
            result = await self._ask_in_rounds(stateless.DISCOVER, {}, {})  # As while its replicas are upgraded.
        versions = result.get("supportedVersions")
        if not isinstance(versions, list) or stateless.VERSION not in versions:
            raise OSError(f"it speaks no version of MCP that we do, only {to_text(versions)[:MAX_DETAILS]}")
        meta = result.get("_meta")
        self._adopt(result, meta.get(stateless.SERVER_INFO) if isinstance(meta, dict) else None)
        self._version = stateless.VERSION
        self._transport.agree(stateless.VERSION)

    async def _turns_out_stateless(self) -> bool:
        """A server may refuse `initialize` without naming the versions that it takes."""
        try:
            with anyio.move_on_after(DISCOVERY_SECONDS):
                await self._discover()
        except LoginRequired:
            raise
        except (OSError, RpcError):
            return False
        return self.is_stateless

    def _adopt(self, result: Json, info: object) -> None:
        capabilities = result.get("capabilities")
        self.info = info if isinstance(info, dict) else None
        self.capabilities = capabilities if isinstance(capabilities, dict) else {}
        self.instructions = str(result.get("instructions") or "")

    async def _ask_in_rounds(self, method: str, params: Json, tools: dict[str, Json]) -> Json:
        """A stateless server puts its questions in a result, and is sent the request again with the answers."""
        headers = stateless.routing_headers(method, params, tools)
        more: Json = {}
        for _ in range(MAX_ROUNDS):
            result = await self._ask(method, stateless.enveloped(params | more), headers)
            if result.get("resultType") != "input_required":
                return result
            answers = await self._answer(result.get("inputRequests"))
            more = without_nulls({"inputResponses": answers, "requestState": result.get("requestState")})
        raise OSError(f"it still wanted more input after {MAX_ROUNDS} rounds")

    async def _answer(self, questions: object) -> Json | None:
        if not (questions and isinstance(questions, dict)):
            await anyio.sleep(ROUND_PAUSE)  # It only asks us to come back.
            return None
        answers = {}
        for key, question in questions.items():
            match question:
                case {"method": "elicitation/create", "params": dict(form)}:
                    answers[key] = await self._elicit(form)
                case _:
                    raise OSError(f"it asked for input that is not supported: {to_text(question)[:MAX_DETAILS]}")
        return answers

    async def _ask(self, method: str, params: Json, headers: dict[str, str] | None = None) -> Json:
        response = await self.exchange.ask(method, params, self.timed, headers)
        if too_deep([response.result, response.error and response.error.data]):
            raise OSError("it gave an answer that is nested too deeply")
        if response.error:
            raise _with_details(response.error)
        if not isinstance(response.result, dict):
            raise OSError("it gave a malformed answer")
        return response.result


def _with_details(error: RpcError) -> RpcError:
    """Many servers keep `message` generic, and put the reason in `data`."""
    if not error.data or error.code == METHOD_NOT_FOUND:
        return error
    details = error.data if isinstance(error.data, str) else to_text(error.data)
    return RpcError(f"{error.message} ({details[:MAX_DETAILS]})", error.code, error.data)


def _offered_versions(refusal: Exception) -> list[object]:
    match refusal:
        case RpcError(code=stateless.UNSUPPORTED_VERSION, data={"supported": list(versions)}):
            return versions
    return []
