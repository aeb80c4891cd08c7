"""The process's one HTTP client. Importing this module is slow, so do it on first use."""

import contextlib
import ipaddress
import os
import ssl
import urllib.request
from collections import defaultdict
from collections.abc import AsyncIterator
from functools import cache

import anyio
import httpx2

_IDLE_PER_ORIGIN = 64
_LIMITS = httpx2.Limits(keepalive_expiry=60)  # Long enough to outlast most tool calls.


@cache
def client() -> httpx2.AsyncClient:
    """It has no time-out of its own, follows no redirect, and never makes a request wait for a connection."""
    return httpx2.AsyncClient(transport=_Connections(), timeout=None)


class _Connections(httpx2.AsyncBaseTransport):
    """A stack of idle connections for each origin.

    httpcore's pool polls every idle socket twice a request, and httpx loads the certificates before it has seen a
    URL. So each connection gets a transport of its own, made when its origin is known.
    """

    def __init__(self) -> None:
        self._idle: defaultdict[tuple[str, bytes], list[httpx2.AsyncHTTPTransport]] = defaultdict(list)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        idle = self._idle[request.url.scheme, request.url.netloc]
        connection = idle.pop() if idle else _connection(request.url)
        response = await connection.handle_async_request(request)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Lease(response.stream, connection, idle)
        return response

    async def aclose(self) -> None:
        for idle in self._idle.values():
            while idle:
                await idle.pop().aclose()


class _Lease(httpx2.AsyncByteStream):
    """A response body that hands its connection back when it is closed."""

    def __init__(
        self, body: httpx2.AsyncByteStream, connection: httpx2.AsyncHTTPTransport, idle: list[httpx2.AsyncHTTPTransport]
    ) -> None:
        self._body = body
        self._connection = connection
        self._idle = idle

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._body.__aiter__()

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._body.aclose()
            self._idle.append(self._connection)
            if len(self._idle) > _IDLE_PER_ORIGIN:
                await self._idle.pop(0).aclose()


def _connection(url: httpx2.URL) -> httpx2.AsyncHTTPTransport:
    try:
        # A plain-HTTP origin has nothing to verify. A TLS proxy on the way is verified with a context of its own.
        verify = _certificates() if url.scheme == "https" else False
        return httpx2.AsyncHTTPTransport(verify=verify, proxy=_proxy(url), limits=_LIMITS)
    except OSError as error:
        raise httpx2.ConnectError(
            f"cannot load the certificates; check CODEX_CA_CERTIFICATE and SSL_CERT_FILE: {error}"
        ) from None
    except (ValueError, ImportError, httpx2.InvalidURL):
        # The cause is left out because it quotes the proxy's URL, which may hold a password.
        advice = "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not a usable proxy URL (SOCKS needs the socksio package)"
        raise httpx2.ConnectError(advice) from None


@cache
def _certificates() -> ssl.SSLContext:
    context = httpx2.create_ssl_context()
    if extra := os.environ.get("CODEX_CA_CERTIFICATE"):
        context.load_verify_locations(extra)
    return context


def _proxy(url: httpx2.URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port or (443 if url.scheme == 'https' else 80)}"):
        return None
    if _in_ranges(url.host, proxies.get("no", "")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _in_ranges(host: str, exempt: str) -> bool:
    """The standard library knows names in NO_PROXY, but not ranges such as 10.0.0.0/8."""
    for entry in exempt.split(","):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False
