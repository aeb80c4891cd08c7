"""An MCP server behind OAuth, built with the official package and served on loopback from a thread of the test."""

import contextlib
import secrets
import socket
import threading
import time
import urllib.error
import urllib.request

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken


class Authority:
    """The authorization server's records. The package checks PKCE, secrets and expiry. A refresh token works once."""

    def __init__(self, url):
        self.url = f"{url}/mcp"
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.lifetime = 3600
        self.refreshes = 0
        self.user_agrees = True

    def admit(self, client_id, secret, redirect_uri):
        """Register a client by hand."""
        self.clients[client_id] = OAuthClientInformationFull(
            client_id=client_id,
            client_secret=secret,
            redirect_uris=[redirect_uri],
            scope="read write",
            token_endpoint_auth_method="client_secret_post",
        )

    def expire_access_tokens(self):
        for token in self.access.values():
            token.expires_at = 1

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if not self.user_agrees:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_hex()
        given = params.model_dump(exclude={"state"}) | {"scopes": params.scopes or []}
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 60, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client, authorization_code.scopes)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        del self.refresh[refresh_token.token]
        self.refreshes += 1
        return self._issue(client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, scopes):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        owner = {"client_id": client.client_id, "scopes": scopes}
        self.access[access] = AccessToken(token=access, resource=self.url, **owner)
        self.refresh[refresh] = RefreshToken(token=refresh, **owner)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)


@contextlib.contextmanager
def protected_server():
    """Gives its Authority. The server has one tool, `scopes`, which names those of the caller's token."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        authority = Authority(url)
        settings = AuthSettings(
            issuer_url=url,
            resource_server_url=authority.url,
            validate_token_resource=True,
            required_scopes=["read"],
            client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["read", "write"]),
            revocation_options=RevocationOptions(enabled=True),
        )
        mcp = MCPServer("protected", auth=settings, auth_server_provider=authority, log_level="CRITICAL")
        mcp.add_tool(lambda: " ".join(get_access_token().scopes), name="scopes")
        config = uvicorn.Config(mcp.streamable_http_app(), log_level="critical", timeout_graceful_shutdown=0)
        server = uvicorn.Server(config)
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            yield authority
        finally:
            server.should_exit = True
            thread.join(10)


def browse(url, follow=True):
    """What a browser ends up showing, or without `follow` the address that it is sent on to."""

    class Stay(urllib.request.HTTPRedirectHandler):
        def redirect_request(self, *_):
            return None

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), *([] if follow else [Stay]))
    try:
        with opener.open(url, timeout=20) as page:
            return page.read().decode()
    except urllib.error.HTTPError as page:
        return page.read().decode() if follow else page.headers["location"]
