"""An MCP server behind a URL. Each message is a POST, and what answers it is JSON or a stream of events."""

import contextlib
import os
from collections.abc import AsyncIterator

import anyio
import httpx2
from anyio.abc import TaskGroup

from appserver import USER_AGENT
from appserver.config.schema.mcp import McpServerConfig
from appserver.providers.http import client
from appserver.providers.sse import MAX_EVENT, EventSplitter
from appserver.support.jsons import Json, dumps
from appserver.support.tasks import task_group
from appserver.tools.mcp.transport import Receive, SessionExpired, Transport

GOODBYE_SECONDS = 0.5
RELISTEN_SECONDS = 2
SESSION = "mcp-session-id"
VERSION = "mcp-protocol-version"


@contextlib.asynccontextmanager
async def connect(config: McpServerConfig, cwd: str, receive: Receive) -> AsyncIterator[Transport]:
    async with task_group() as tasks:
        endpoint = Endpoint(config, receive, tasks)
        try:
            yield endpoint
        finally:
            tasks.cancel_scope.cancel()
            with anyio.move_on_after(GOODBYE_SECONDS, shield=True):
                await endpoint.leave()


class Endpoint:
    def __init__(self, config: McpServerConfig, receive: Receive, tasks: TaskGroup) -> None:
        self._url = config.url or ""
        self._headers = _headers(config)
        self._session: dict[str, str] = {}  # The headers that `initialize` settles.
        self._receive = receive
        self._tasks = tasks
        self._listening = anyio.CancelScope()

    async def send(self, message: Json) -> None:
        await self._request("POST", dumps(message), opening=message.get("method") == "initialize")

    def agree(self, version: str) -> None:
        self._session[VERSION] = version
        self._listening.cancel()
        self._listening = anyio.CancelScope()
        self._tasks.start_soon(self._listen, self._listening)

    async def leave(self) -> None:
        if SESSION in self._session:
            with contextlib.suppress(OSError):
                await self._request("DELETE")

    async def _listen(self, scope: anyio.CancelScope) -> None:
        """What a server says of its own accord comes in answer to a GET, which it is free to refuse."""
        with scope:
            while SESSION in self._session:
                try:
                    await self._request("GET")
                except ConnectionError:
                    pass  # Proxies cut a stream that is idle.
                except OSError:
                    return
                await anyio.sleep(RELISTEN_SECONDS)

    async def _request(self, method: str, body: bytes | None = None, opening: bool = False) -> None:
        headers = self._headers | ({} if opening else self._session)
        try:
            async with client().stream(method, self._url, headers=headers, content=body) as response:
                if (moved := response.next_request) and str(moved.url) == self._url + "/":
                    self._url += "/"  # Many frameworks add the slash. Any other address could be handed our token.
                    return await self._request(method, body, opening)
                if response.status_code == 404 and SESSION in headers:
                    raise SessionExpired("it has forgotten our session")
                if not response.is_success:
                    advice = "; check `bearer_token_env_var`" if response.status_code in (401, 403) else ""
                    raise OSError(f"it answered with HTTP {response.status_code}{advice}")
                if opening:
                    self._session = {SESSION: response.headers[SESSION]} if SESSION in response.headers else {}
                await self._relay(response)
        except (httpx2.LocalProtocolError, UnicodeError):  # Their text would quote the header, which may be a token.
            raise OSError("a header in its configuration is not valid") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            raise ConnectionError(f"the connection failed: {str(error) or type(error).__name__}") from None

    async def _relay(self, response: httpx2.Response) -> None:
        events, body = EventSplitter(), bytearray()
        streamed = response.headers.get("content-type", "").startswith("text/event-stream")
        async for data in response.aiter_bytes():
            if streamed:
                for payload in events.feed(data):
                    self._receive(payload)
                continue
            body += data
            if len(body) > MAX_EVENT:
                raise OSError(f"its answer is over {MAX_EVENT >> 20} MiB")
        for payload in events.close() if streamed else [bytes(body)]:
            self._receive(payload)


def _headers(config: McpServerConfig) -> dict[str, str]:
    headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
    headers |= {"user-agent": USER_AGENT}
    headers |= {name.lower(): value for name, value in config.http_headers.items()}
    headers |= {name.lower(): os.environ[key] for name, key in config.env_http_headers.items() if key in os.environ}
    if variable := config.bearer_token_env_var:
        if not os.environ.get(variable):
            raise OSError(f"the variable {variable}, which `bearer_token_env_var` names, is not set")
        headers["authorization"] = f"Bearer {os.environ[variable]}"
    return headers
