"""An MCP server behind a URL. Each message is a POST, and what answers it is JSON or a stream of events."""

import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable

import anyio
import httpx2

from appserver import USER_AGENT
from appserver.config.schema import McpServerConfig
from appserver.providers.http import client
from appserver.providers.sse import MAX_EVENT, EventSplitter
from appserver.support.jsons import Json, dumps
from appserver.tools.mcp.server import PROTOCOL, SessionExpired

GOODBYE_SECONDS = 0.5
SESSION = "mcp-session-id"


@contextlib.asynccontextmanager
async def connect(
    config: McpServerConfig, cwd: str, receive: Callable[[bytes], None]
) -> AsyncIterator[Callable[[Json], Awaitable[None]]]:
    """Gives a function that sends, and raises OSError if it cannot."""
    url, headers = config.url or "", _headers(config)

    async def send(message: Json) -> None:
        if message.get("method") == "initialize":
            headers.pop(SESSION, None)
        try:
            async with client().stream("POST", url, headers=headers, content=dumps(message)) as response:
                if response.status_code == 404 and SESSION in headers:
                    raise SessionExpired("it has forgotten our session")
                if not response.is_success:
                    raise OSError(f"it answered with HTTP {response.status_code}")
                if SESSION in response.headers:
                    headers[SESSION] = response.headers[SESSION]
                await _relay(response, receive)
        except (httpx2.LocalProtocolError, UnicodeError):  # Their text would quote the header, which may be a token.
            raise OSError("a header in its configuration is not valid") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            raise OSError(f"the connection failed: {str(error) or type(error).__name__}") from None

    try:
        yield send
    finally:
        if SESSION in headers:
            with anyio.move_on_after(GOODBYE_SECONDS, shield=True), contextlib.suppress(httpx2.HTTPError):
                await client().delete(url, headers=headers)


async def _relay(response: httpx2.Response, receive: Callable[[bytes], None]) -> None:
    events, body = EventSplitter(), bytearray()
    streamed = response.headers.get("content-type", "").startswith("text/event-stream")
    async for data in response.aiter_bytes():
        if streamed:
            for payload in events.feed(data):
                receive(payload)
            continue
        body += data
        if len(body) > MAX_EVENT:
            raise OSError(f"its answer is over {MAX_EVENT >> 20} MiB")
    for payload in events.close() if streamed else [bytes(body)]:
        receive(payload)


def _headers(config: McpServerConfig) -> dict[str, str]:
    headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
    headers |= {"user-agent": USER_AGENT, "mcp-protocol-version": PROTOCOL}
    headers |= {name.lower(): value for name, value in config.http_headers.items()}
    headers |= {name.lower(): os.environ[key] for name, key in config.env_http_headers.items() if key in os.environ}
    if variable := config.bearer_token_env_var:
        if not os.environ.get(variable):
            raise OSError(f"the variable {variable}, which `bearer_token_env_var` names, is not set")
        headers["authorization"] = f"Bearer {os.environ[variable]}"
    return headers
