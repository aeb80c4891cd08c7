"""OAuth, by the official MCP package: discovery, registration, PKCE, refresh and the store of tokens.

Importing this module takes most of a second. `McpLogin.client` does it off the event loop.
"""

import contextlib
import logging
import secrets
from collections.abc import Iterator
from pathlib import Path

import httpx2
from mcp.client.oauth import (
    AuthorizationRequest,
    AuthorizationRequiredError,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
)

from appserver.config.caller import Caller
from appserver.config.schema.mcp import McpServerConfig
from appserver.tools.mcp.headers import fixed_headers
from appserver.tools.mcp.transport import LoginRequired

TOKEN_SECONDS = 10
MAX_DESCRIPTION = 500

logging.getLogger("mcp").addHandler(logging.NullHandler())  # Its errors reach the user as ours, not as stray lines.


class OAuthClient:
    """Gets and refreshes the tokens of one server. Every method raises OSError."""

    def __init__(self, folder: Path, name: str, config: McpServerConfig, caller: Caller, issuer: str | None) -> None:
        self.issuer = config.oauth.authorization_server_issuer or issuer
        self._store = FileOAuthStore(folder, encryption_key=None)
        self._name = name
        self._config = config
        self._caller = caller
        self._url = config.url or ""
        self._session_id = secrets.token_hex(16)
        self._scopes = config.scopes

    async def access_token(self, rejected_token: str | None) -> str:
        with _explained():
            return await self._auth().get_access_token(rejected_token=rejected_token)

    async def has_usable_tokens(self) -> bool:
        with _explained():
            return (await self._auth().status()).state == "authorized"

    async def granted_scopes(self) -> tuple[str, ...]:
        with _explained():
            return (await self._auth().status()).scopes

    async def delete_tokens(self) -> None:
        with _explained():
            await self._auth().delete_tokens()

    async def begin(self, redirect_uri: str, scopes: list[str] | None) -> AuthorizationRequest:
        """Find the authorization server and register with it. The result has the URL for the user's browser."""
        self._scopes = scopes or self._scopes
        with _explained():
            self.issuer = self._config.oauth.authorization_server_issuer
            self.issuer = (await self._auth().discover()).authorization_server.issuer
            return await self._auth().start_authorization(session_id=self._session_id, redirect_uri=redirect_uri)

    async def finish(self, callback_url: str) -> None:
        """Trade the code in the URL that the browser came back to for tokens, and store them."""
        with _explained():
            await self._auth().finish_authorization(callback_url, session_id=self._session_id)

    def _auth(self) -> UserAuth:
        oauth = self._config.oauth
        client = None
        if oauth.client_id and self.issuer:
            client = RegisteredClient(
                issuer=self.issuer,
                client_id=oauth.client_id,
                client_secret=oauth.client_secret,
                token_endpoint_auth_method=oauth.token_endpoint_auth_method,
            )
        settings = ServerSettings(
            client=client,
            issuer=oauth.authorization_server_issuer,
            resource=self._config.oauth_resource,
            scopes=self._scopes,
            token_timeout=TOKEN_SECONDS,
            allow_fixed_redirect_uri=True,  # Only one that the user configured lacks the issuer's hash.
        )
        app = OAuthApp(
            "appserver", store=self._store, server_settings={self._url: settings}, http_client_factory=self._http
        )
        return app.auth(self._url, user_id="local", account=self._name)

    def _http(self) -> httpx2.AsyncClient:
        """A gateway in front of the server may want the configured headers. No other origin gets them."""

        async def add_headers(request: httpx2.Request) -> None:
            server = httpx2.URL(self._url)
            if (request.url.scheme, request.url.netloc) == (server.scheme, server.netloc):
                for name, value in fixed_headers(self._config, self._caller).items():
                    if name != "authorization":
                        request.headers.setdefault(name, value)

        return httpx2.AsyncClient(event_hooks={"request": [add_headers]})


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except AuthorizationRequiredError as error:
        raise LoginRequired(str(error)) from None
    except PreRegistrationRequiredError as error:
        advice = "register one there yourself, and set `oauth.client_id` and `oauth.callback_url`"
        raise OSError(f"{error.issuer} did not let us register an OAuth client; {advice}") from None
    except OAuthError as error:
        if error.reason == "insecure_server_url":
            raise OSError("OAuth needs an https URL, unless the server is on this machine") from None
        described = f" ({error.description[:MAX_DESCRIPTION]})" if error.description else ""
        raise OSError(f"{error}{described}") from None
    except (ValueError, httpx2.InvalidURL) as error:
        raise OSError(f"its OAuth settings are not valid: {error}") from None
