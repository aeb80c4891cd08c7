"""Requests through a proxy. Importing this module is slow, so do it on first use."""

import contextlib
from collections.abc import Callable, Iterator
from ssl import SSLContext
from urllib.parse import unquote, urlsplit

import httpcore2

from appserver.support.http.direct import KEEP_SECONDS
from appserver.support.http.messages import HttpError, HttpRequest, HttpResponse, NeverConnected, ReadTimeout
from appserver.support.tasks import in_worker

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
# The cause is left out because it quotes the proxy's URL, which may hold a password.
_UNUSABLE = "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not a usable proxy URL (SOCKS needs the socksio package)"


class Proxy:
    """The connections through one proxy."""

    def __init__(self, url: str, certificates: Callable[[], SSLContext]) -> None:
        self._certificates = certificates
        self._url = url
        self._pools: dict[str, httpcore2.AsyncConnectionPool] = {}  # By scheme, as plain HTTP needs no certificates.

    async def send(self, request: HttpRequest) -> HttpResponse:
        url, idle = request.url, request.idle_timeout
        made = httpcore2.Request(
            request.method,
            httpcore2.URL(scheme=url.scheme, host=url.host, port=url.port, target=url.target),
            headers=request.header_lines(),
            content=request.body,
            extensions={"timeout": {"connect": request.connect_timeout, "read": idle, "write": idle}},
        )
        pool = await self._pool(url.scheme)
        with _translating():
            response = await pool.handle_async_request(made)
        body = response.aiter_stream()

        async def receive() -> bytes:
            with _translating():
                return await anext(body, b"")

        reason = response.extensions.get("reason_phrase", b"")
        return HttpResponse(request, response.status, reason, response.headers, receive, response.aclose)

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()

    async def _pool(self, scheme: str) -> httpcore2.AsyncConnectionPool:
        context = await in_worker(self._certificates) if scheme == "https" else None
        if scheme not in self._pools:
            self._pools[scheme] = httpcore2.AsyncConnectionPool(
                context, _described(self._url), max_connections=None, keepalive_expiry=KEEP_SECONDS
            )
        return self._pools[scheme]


def _described(url: str) -> httpcore2.Proxy:
    try:
        parts = urlsplit(url)
        port = parts.port or _PORTS[parts.scheme]
        if parts.scheme not in _PORTS or not parts.hostname:
            raise ValueError
        if parts.scheme.startswith("socks"):
            import socksio  # type: ignore[import-not-found,unused-ignore]  # noqa: F401
        address = httpcore2.URL(scheme=parts.scheme, host=parts.hostname, port=port, target="/")
    except (ValueError, KeyError, TypeError, ImportError):
        raise NeverConnected(_UNUSABLE) from None
    credentials = unquote(parts.username or "").encode(), unquote(parts.password or "").encode()
    return httpcore2.Proxy(address, auth=credentials if any(credentials) else None)


@contextlib.contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except httpcore2.ReadTimeout:
        raise ReadTimeout from None
    except (httpcore2.ConnectError, httpcore2.ConnectTimeout, httpcore2.ProxyError) as error:
        raise NeverConnected(str(error) or type(error).__name__) from None
    except (httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.TimeoutException, OSError) as error:
        raise HttpError(str(error) or type(error).__name__) from None
