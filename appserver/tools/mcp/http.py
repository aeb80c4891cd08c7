"""An MCP server behind a URL. Each message is a POST, and what answers it is JSON or a stream of events."""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from urllib.parse import urljoin

import anyio
from anyio.abc import TaskGroup

from appserver.config.schema.mcp import McpServerConfig
from appserver.providers.sse import ResumableEvents
from appserver.rpc.messages import too_deep
from appserver.support.http.client import client_for
from appserver.support.http.messages import BadHeader, HttpError, HttpRequest, HttpResponse
from appserver.support.http.url import Url
from appserver.support.jsons import Json, dumps, loads
from appserver.support.lines import MAX_LINE
from appserver.support.tasks import task_group
from appserver.tools.mcp.headers import configured_headers
from appserver.tools.mcp.logins import McpLogin
from appserver.tools.mcp.transport import (
    TOO_LONG,
    LoginRequired,
    McpTransport,
    Receive,
    RequestRejected,
    SessionExpired,
)

GOODBYE_SECONDS = 0.5
RELISTEN_SECONDS = 2  # Unless the stream names another time.
MIN_PAUSE = 0.1
ERROR_SECONDS = 2  # To read the body of an error.
MAX_ERROR_BODY = 64 << 10
MAX_REASON = 500
SESSION = "mcp-session-id"
VERSION = "mcp-protocol-version"
FORMATS = {"accept": "application/json, text/event-stream", "content-type": "application/json"}


@dataclass
class StreamPosition:
    """How far a stream of events has got, so that a GET can ask for the rest."""

    last_id: bytes = b""
    pause: float = RELISTEN_SECONDS

    @property
    def headers(self) -> dict[str, str]:
        return {"last-event-id": self.last_id.decode(errors="replace")} if self.last_id else {}


@contextlib.asynccontextmanager
async def connect(config: McpServerConfig, cwd: str, receive: Receive, login: McpLogin) -> AsyncIterator[McpTransport]:
    async with task_group() as tasks:
        endpoint = McpEndpoint(config, cwd, receive, login, tasks)
        await endpoint.load_headers()
        try:
            yield endpoint
        finally:
            tasks.cancel_scope.cancel()
            with anyio.move_on_after(GOODBYE_SECONDS, shield=True):
                await endpoint.leave()


class McpEndpoint:
    """Sends messages to a server's URL, with its credentials and the id of its session."""

    def __init__(self, config: McpServerConfig, cwd: str, receive: Receive, login: McpLogin, tasks: TaskGroup) -> None:
        self._config = config
        self._cwd = cwd
        self._receive = receive
        self._login = login
        self._http = client_for(login.source.resources, login.source.caller.variables)
        self._tasks = tasks
        self._url = config.url or ""
        self._moved: Url | None = None
        self._configured: dict[str, str] = {}
        self._session: dict[str, str] = {}  # The headers that `initialize` settles.
        self._listening = anyio.CancelScope()

    async def load_headers(self) -> None:
        self._configured = FORMATS | await configured_headers(self._config, self._login.source.caller, self._cwd)

    async def send(self, message: Json, headers: dict[str, str], unanswered: Callable[[], bool]) -> None:
        """A server may end a stream before its answer, and a proxy may cut one. If its events have ids, it goes on."""
        position = StreamPosition()
        method = "POST"
        while True:
            before = position.last_id
            try:
                await self._request(method, message, headers, position)
            except ConnectionError:
                if position.last_id == before or VERSION in headers:
                    raise
            except SessionExpired as error:
                if method == "POST":
                    raise
                raise OSError(str(error)) from None  # The request may have been carried out, and must not be repeated.
            if not (position.last_id and unanswered()) or VERSION in headers:  # The stateless revision resumes nothing.
                return
            await anyio.sleep(position.pause)
            method, message, headers = "GET", {}, position.headers

    def agree(self, version: str) -> None:
        self._session[VERSION] = version
        self._listening.cancel()
        self._listening = anyio.CancelScope()
        self._tasks.start_soon(self._listen, self._listening)

    async def leave(self) -> None:
        if SESSION in self._session:
            with contextlib.suppress(OSError):
                await self._request("DELETE", {}, {}, StreamPosition())

    async def _listen(self, scope: anyio.CancelScope) -> None:
        """What a server says of its own accord comes in answer to a GET, which it is free to refuse."""
        position = StreamPosition()
        with scope:
            while SESSION in self._session:
                try:
                    await self._request("GET", {}, position.headers, position)
                except ConnectionError:
                    pass  # Proxies cut a stream that is idle.
                except OSError:
                    return
                await anyio.sleep(position.pause)

    async def _request(
        self, method: str, message: Json, own: dict[str, str], position: StreamPosition, may_renew: bool = True
    ) -> None:
        opening = message.get("method") == "initialize"
        headers = self._configured | ({} if opening else self._session) | own
        token = None if "authorization" in headers else await self._login.token()
        if token:
            headers["authorization"] = f"Bearer {token}"
        async with self._response(method, message, headers) as response:
            if response.is_success:
                if opening:
                    self._session = {SESSION: response.headers[SESSION]} if SESSION in response.headers else {}
                self._login.rejected = False
                return await self._relay(response, position)
            body = await _start_of(response)
        if slashed := _with_added_slash(response):
            self._moved = slashed
            return await self._request(method, message, own, position, may_renew)
        if response.status == 401 and may_renew and await self._renew_credentials(token):
            return await self._request(method, message, own, position, may_renew=False)
        return await self._fail(message, response, body)

    @contextlib.asynccontextmanager
    async def _response(self, method: str, message: Json, headers: dict[str, str]) -> AsyncIterator[HttpResponse]:
        body = dumps(message) if message else None
        try:
            async with self._http.exchange(
                HttpRequest(method, self._moved or Url.parse(self._url), headers, body)
            ) as response:
                yield response
        except BadHeader:
            raise OSError("a header in its configuration is not valid") from None
        except (HttpError, ValueError) as error:
            raise ConnectionError(f"the connection failed: {str(error) or type(error).__name__}") from None

    async def _renew_credentials(self, rejected_token: str | None) -> bool:
        """Whether there are others to try."""
        if rejected_token:
            return await self._login.token(rejected_token) != rejected_token
        if self._config.http_headers_helper:
            await self.load_headers()
            return True
        return False

    async def _fail(self, message: Json, response: HttpResponse, body: bytes) -> None:
        """Raise for an HTTP error, or pass on the JSON-RPC error that it carries."""
        status, error = response.status, _error_in(body)
        reason = " ".join(str(error["message"] if error else body.decode(errors="replace")).split())[:MAX_REASON]
        said = f"it answered with HTTP {status}" + (f" ({reason})" if reason else "")
        challenge = response.headers.get("www-authenticate", "")
        if status == 401 or (status == 403 and "insufficient_scope" in challenge):
            self._login.rejected = status == 401 and bool(message)  # Some refuse every GET in this way.
            if "authorization" in self._configured:
                raise LoginRequired(f"{said}; check the token that its configuration gives")
            raise LoginRequired(f"{said}; {await self._login.advice(challenge)}")
        # The specification asks for a 404, and many servers send a 400.
        if SESSION in response.request.headers and (status == 404 or (status == 400 and "session" in reason.lower())):
            raise SessionExpired(f"it has forgotten our session: {said}")
        if error and "id" in message and "method" in message:
            return self._receive(dumps({"id": message["id"], "error": error}))  # The server's own id is often null.
        if _is_redirect(response):
            raise OSError(f"{said}, a redirect to {response.headers.get('location')}; put that in `url` if it is right")
        raise RequestRejected(said) if status in (400, 404, 405) else OSError(said)

    async def _relay(self, response: HttpResponse, position: StreamPosition) -> None:
        if response.headers.get("content-type", "").startswith("text/event-stream"):
            events = ResumableEvents(MAX_LINE, position.last_id)
            async for data in response.chunks():
                try:
                    payloads = events.feed(data)
                except ValueError:
                    raise OSError(TOO_LONG) from None
                position.last_id = events.last_id
                position.pause = position.pause if events.retry_ms is None else max(events.retry_ms / 1000, MIN_PAUSE)
                for payload in payloads:
                    self._receive(payload)
            for payload in events.close():
                self._receive(payload)
            return
        body = bytearray()
        async for data in response.chunks():
            body += data
            if len(body) > MAX_LINE:
                raise OSError(TOO_LONG)
        self._receive(bytes(body))


def _with_added_slash(response: HttpResponse) -> Url | None:
    """The one redirect that is followed, which many frameworks make. Any other address could be handed our token."""
    asked = response.request.url
    with contextlib.suppress(ValueError):
        moved = Url.parse(urljoin(asked.origin + asked.target, response.headers.get("location", "")))
        if _is_redirect(response) and not asked.path.endswith("/"):
            slashed = asked.at(asked.path + "/")
            return slashed if (moved.origin, moved.target) == (slashed.origin, slashed.target) else None
    return None


def _is_redirect(response: HttpResponse) -> bool:
    return 300 <= response.status < 400


async def _start_of(response: HttpResponse) -> bytes:
    body = bytearray()
    with anyio.move_on_after(ERROR_SECONDS), contextlib.suppress(HttpError):
        async for data in response.chunks():
            body += data
            if len(body) > MAX_ERROR_BODY:
                break
    return bytes(body)


def _error_in(body: bytes) -> Json | None:
    with contextlib.suppress(ValueError):
        match message := loads(body):
            case {"error": {"code": int(), "message": str()} as error} if not too_deep(message):
                return dict(error)
    return None
