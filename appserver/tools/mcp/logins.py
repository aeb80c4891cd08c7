"""A user's OAuth login to one server, and its status. Only a real login loads the OAuth library, which is slow."""

import hashlib
import importlib
import re
import shlex
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from appserver.config.layers import ConfigSource
from appserver.config.schema.mcp import McpServerConfig
from appserver.protocol.mcp import AuthStatus
from appserver.support.http.client import HttpClient, client_for
from appserver.support.http.messages import HttpError, HttpRequest
from appserver.support.http.url import Url
from appserver.support.private_files import read_text, replacing
from appserver.tools.mcp.headers import fixed_headers
from appserver.tools.mcp.transport import LoginRequired

if TYPE_CHECKING:
    from appserver.tools.mcp.oauth import OAuthClient


class McpLogin:
    """The stored login for one server name and URL. A server that is given another URL does not get its tokens.

    The library keeps all tokens in one file. Beside it, each login has a small file that names its issuer.
    """

    def __init__(self, source: ConfigSource, name: str, config: McpServerConfig) -> None:
        self.source = source  # Its variables and its connections are the way to the server.
        self.name = name
        self.config = config
        self._rejected_version: int | None = None
        self._folder = source.home / "appserver" / "mcp-logins"
        self._marker = self._folder / hashlib.sha256(f"{name}\0{config.url}".encode()).hexdigest()

    def exists(self) -> bool:
        return bool(self._version())

    @property
    def rejected(self) -> bool:
        """Whether the latest request was turned down for want of a login, and no process has logged in since."""
        return self._rejected_version is not None and self._rejected_version == self._version()

    @rejected.setter
    def rejected(self, rejected: bool) -> None:
        self._rejected_version = self._version() if rejected else None

    async def client(self) -> "OAuthClient":
        await anyio.to_thread.run_sync(importlib.import_module, "appserver.tools.mcp.oauth", abandon_on_cancel=True)
        from appserver.tools.mcp.oauth import OAuthClient

        return OAuthClient(
            self._folder, self.name, self.config, self.source.caller, read_text(self._marker) if self.exists() else None
        )

    async def token(self, rejected_token: str | None = None) -> str | None:
        """An access token, refreshed if need be, or None if the user has not logged in. Raises OSError."""
        if not self.exists():
            return None
        try:
            return await (await self.client()).access_token(rejected_token)
        except LoginRequired:
            self.rejected = True
            raise LoginRequired(f"its login has expired or was revoked; {await self.advice()}") from None

    async def remember(self, issuer: str) -> None:
        def write() -> None:
            with replacing(self._marker) as file:
                file.write(issuer.encode())

        await anyio.to_thread.run_sync(write)

    async def forget(self) -> bool:
        """Delete the tokens, and ask their issuer to revoke them. Says whether there was a login."""
        if not self.exists():
            return False
        await (await self.client()).delete_tokens()
        self._marker.unlink(missing_ok=True)
        return True

    async def advice(self, challenge: str = "") -> str:
        """How to log in. `challenge` is the server's WWW-Authenticate header, which may name the scopes it lacks."""
        command = ["appserver", "mcp", "login", self.name]
        if "insufficient_scope" in challenge and (scopes := re.search(r'\bscope="([^"]+)"', challenge)):
            # A login replaces the one before it, so it has to ask again for what that was granted.
            held = await (await self.client()).granted_scopes() if self.exists() else ()
            command += ["--scopes", ",".join(dict.fromkeys([*held, *scopes[1].split()]))]
        advice = f"log in with `{shlex.join(command)}`"
        return advice if self.exists() else f"{advice}, or set `bearer_token_env_var`"

    def _version(self) -> int:
        """It changes with each login, and is 0 while there is none."""
        try:
            return self._marker.stat().st_mtime_ns
        except OSError:
            return 0


PROBE_SECONDS = 5


async def auth_status(login: McpLogin) -> AuthStatus:
    config = login.config
    if not config.url or config.obstacle:
        return "unsupported"
    headers = fixed_headers(config, login.source.caller)
    if config.bearer_token_env_var or "authorization" in headers:
        return "bearerToken"
    try:
        if login.exists():
            usable = not login.rejected and await (await login.client()).has_usable_tokens()
            return "oAuth" if usable else "notLoggedIn"
        if not config.enabled or config.http_headers_helper:
            return "unknown"  # The first must not be contacted, and the second may get a token from its helper.
        http = client_for(login.source.resources, login.source.caller.variables)
        with anyio.fail_after(PROBE_SECONDS):
            return "notLoggedIn" if await _offers_oauth(http, Url.parse(config.url), headers) else "unsupported"
    except (OSError, ValueError, HttpError):
        return "unknown"


async def _offers_oauth(http: HttpClient, url: Url, headers: dict[str, str]) -> bool:
    """Whether it publishes OAuth metadata, in a well-known place or in its challenge. No body is read."""
    path = url.path.rstrip("/")
    documents = [f"oauth-protected-resource{path}", "oauth-protected-resource", "oauth-authorization-server"]
    for document in dict.fromkeys(documents):
        place = url.at(f"/.well-known/{document}")._replace(query="")
        async with http.exchange(HttpRequest("GET", place, headers)) as response:
            if response.is_success and "json" in response.headers.get("content-type", ""):
                return True
    async with http.exchange(HttpRequest("GET", url, headers)) as response:
        return "resource_metadata" in response.headers.get("www-authenticate", "")
