"""How a server is authenticated to, or could be."""

import anyio

from appserver.protocol.mcp import AuthStatus
from appserver.support.http.client import HttpClient, client_for
from appserver.support.http.messages import HttpError, HttpRequest
from appserver.support.http.url import Url
from appserver.tools.mcp.headers import fixed_headers
from appserver.tools.mcp.logins import McpLogin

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
        http = client_for(login.source.commons, login.source.caller.variables)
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
