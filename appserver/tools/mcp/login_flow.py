"""Logging in to a server: the user's browser goes to the authorization server, and comes back to a port of ours."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, parse_qs, urlsplit

import anyio
from anyio.abc import SocketAttribute, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from appserver.config.layers import Config
from appserver.config.schema.mcp import McpServerConfig
from appserver.protocol.errors import RpcError
from appserver.support.tasks import task_group
from appserver.tools.mcp.logins import McpLogin

if TYPE_CHECKING:
    from appserver.tools.mcp.oauth import OAuthClient

LOGIN_SECONDS = 300
MAX_REQUEST = 64 << 10
LOOPBACK = ("127.0.0.1", "localhost", "::1")
FIXED_CALLBACK = "http://127.0.0.1/callback"  # For a client that was registered by hand.
# The library fills in the hash, so that one authorization server cannot pass off another's code as its own.
ISSUER_CALLBACK = "http://127.0.0.1/callback/{issuer_hash}"


class LoginAttempt:
    """A login that waits for the user to open `url` and agree."""

    def __init__(self, login: McpLogin, client: "OAuthClient", url: str, state: str) -> None:
        self.url = url
        self._login = login
        self._client = client
        self._state = state
        self._finishing = False
        self._over = anyio.Event()
        self._error: OSError | None = None

    async def wait(self, seconds: float) -> None:
        """Raises OSError unless the login succeeds."""
        with anyio.move_on_after(seconds):
            await self._over.wait()
        if not self._finishing:
            raise OSError(f"the login was not finished within {seconds:g} s")
        await self._over.wait()
        if self._error:
            raise self._error

    async def offer(self, callback_url: str) -> bool:
        """Finish the login with the address that the browser was sent back to. False if that is not ours."""
        if self._finishing or parse_qs(callback_url.partition("?")[2]).get("state") != [self._state]:
            return False
        self._finishing = True
        try:
            await self._client.finish(callback_url)
            await self._login.remember(self._client.issuer or "")
        except OSError as error:
            self._error = error
        self._over.set()
        return True

    async def answer_browser(self, stream: SocketStream) -> None:
        gone = (anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError)
        async with stream:
            with contextlib.suppress(*gone):
                head = await BufferedByteReceiveStream(stream).receive_until(b"\r\n\r\n", MAX_REQUEST)
                target = head.decode("latin-1").partition(" ")[2].partition(" ")[0]
                if not await self.offer(f"http://127.0.0.1{target}"):
                    page = _page("404 Not Found", "This is not the login that appserver is waiting for.")
                elif self._error:
                    page = _page("400 Bad Request", f"The login failed: {self._error}")
                else:
                    page = _page("200 OK", f"You are logged in to {self._login.name}. You can close this tab.")
                with anyio.move_on_after(1, shield=True):  # The end of the login closes the port.
                    await stream.send(page)


def login_for(config: Config, name: str) -> McpLogin:
    """Raises RpcError unless there is such a server and it can have a login."""
    if not (server := config.values.mcp_servers.get(name)):
        raise RpcError(f"No MCP server named '{name}' found.")
    if not server.url:
        raise RpcError(f"MCP server `{name}` has no `url`, and OAuth is only for servers on streamable HTTP")
    return McpLogin(config.source, name, server)


@contextlib.asynccontextmanager
async def attempt_login(
    config: Config, login: McpLogin, scopes: list[str] | None, registration: str | None
) -> AsyncIterator[LoginAttempt]:
    """The port is open for the length of the block. Raises RpcError for a refusal, and otherwise OSError."""
    _refuse_if_unsupported(config, login.config, registration)
    callback, port = _callback(config, login.config)
    client = await login.client()
    try:
        listener = await anyio.create_tcp_listener(
            local_host="::1" if callback.hostname == "::1" else "127.0.0.1", local_port=port
        )
    except OSError as error:
        raise OSError(f"cannot listen for the browser on port {port}: {error.strerror}") from None
    async with listener, task_group() as tasks:
        if callback.hostname in LOOPBACK and not callback.port:
            callback = callback._replace(netloc=f"{callback.netloc}:{listener.extra(SocketAttribute.local_port)}")
        request = await client.begin(callback.geturl(), scopes)
        attempt = LoginAttempt(login, client, request.url, request.state)
        tasks.start_soon(listener.serve, attempt.answer_browser)
        yield attempt
        tasks.cancel_scope.cancel()


def _refuse_if_unsupported(config: Config, server: McpServerConfig, registration: str | None) -> None:
    if server.obstacle:
        raise RpcError(f"cannot log in to this MCP server: {server.obstacle}")
    if server.bearer_token_env_var:
        raise RpcError("this MCP server has `bearer_token_env_var`, which would be used in place of a login")
    if config.values.mcp_oauth_credentials_store == "keyring":
        raise RpcError('tokens can be kept only in a file, which `mcp_oauth_credentials_store = "keyring"` forbids')
    if registration == "cimd" and not server.oauth.client_id:
        raise RpcError("appserver has no client metadata document to register with; use `auto` or `dcr`")


def _callback(config: Config, server: McpServerConfig) -> tuple[SplitResult, int]:
    """Where the browser is sent back to, and the port to listen on. Port 0 is any that is free."""
    default = FIXED_CALLBACK if server.oauth.client_id else ISSUER_CALLBACK
    given = server.oauth.callback_url or config.values.mcp_oauth_callback_url or default
    try:
        url = urlsplit(given)
        port_in_url = url.port if url.hostname in LOOPBACK else None
    except ValueError as error:
        raise RpcError(f"the OAuth callback URL `{given}` is not valid: {error}") from None
    if url.scheme not in ("http", "https") or not url.hostname:
        raise RpcError(f"the OAuth callback URL `{given}` must begin with http:// or https://")
    return url, server.oauth.callback_port or config.values.mcp_oauth_callback_port or port_in_url or 0


def _page(status: str, text: str) -> bytes:
    body = text.encode()
    headers = "content-type: text/plain; charset=utf-8\r\nx-content-type-options: nosniff\r\nconnection: close"
    return f"HTTP/1.1 {status}\r\n{headers}\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body
