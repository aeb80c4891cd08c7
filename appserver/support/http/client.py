"""Sending a request on a connection that is idle, or else on a new one."""

import contextlib
import ipaddress
import ssl
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from appserver.support.http.direct import DirectConnection
from appserver.support.http.messages import HttpRequest, HttpResponse, NeverConnected
from appserver.support.http.url import Url
from appserver.support.server_resources import ServerResources

if TYPE_CHECKING:
    from appserver.support.http.proxied import Proxy

_IDLE_PER_ORIGIN = 64

CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "CODEX_CA_CERTIFICATE")


class HttpClient:
    """Keeps a stack of idle connections for each origin. The variables choose its proxies and certificates."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.certificates = cache(partial(load_certificates, variables))
        self._variables = variables
        self._idle: defaultdict[str, list[DirectConnection]] = defaultdict(list)
        self._proxies: dict[str, Proxy] = {}

    async def send(self, request: HttpRequest) -> HttpResponse:
        """The caller closes the response. Raises HttpError."""
        idle = self._idle[request.url.origin]

        async def keep(connection: DirectConnection) -> None:
            idle.append(connection)
            if len(idle) > _IDLE_PER_ORIGIN:
                await idle.pop(0).aclose()

        while idle:
            if not (connection := idle.pop()).is_stale:
                return await connection.send(request, keep)
            await connection.aclose()
        request.header_lines()  # A bad header is a better thing to report than a server that is down.
        if proxy := proxy_for(request.url, self._variables):
            from appserver.support.http.proxied import Proxy

            return await self._proxies.setdefault(proxy, Proxy(proxy, self.certificates)).send(request)
        connection = await DirectConnection.open(request, self.certificates)
        return await connection.send(request, keep)

    @contextlib.asynccontextmanager
    async def exchange(self, request: HttpRequest) -> AsyncIterator[HttpResponse]:
        async with contextlib.aclosing(await self.send(request)) as response:
            yield response

    async def aclose(self) -> None:
        for proxy in self._proxies.values():
            await proxy.aclose()
        for idle in self._idle.values():
            while idle:
                await idle.pop().aclose()


def client_for(resources: ServerResources, variables: Mapping[str, str]) -> HttpClient:
    own = network_variables(variables)
    return resources.get(HttpClient, frozenset(own.items()), own)


def network_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Callers who agree on these can share connections."""
    return {
        name: text for name, text in variables.items() if name in CERTIFICATE_VARIABLES or name[-6:].lower() == "_proxy"
    }


def load_certificates(variables: Mapping[str, str]) -> ssl.SSLContext:
    """It is slow, so call it in a worker."""
    import httpcore2

    file, folder, extra = (variables.get(name) or None for name in CERTIFICATE_VARIABLES)
    try:
        if file or folder:
            context = ssl.create_default_context(cafile=file, capath=None if file else folder)
        else:
            context = httpcore2.default_ssl_context(_trust_env=False)
        if extra:
            context.load_verify_locations(extra)
    except OSError as error:
        advice = "check CODEX_CA_CERTIFICATE and SSL_CERT_FILE"
        raise NeverConnected(f"cannot load the certificates; {advice}: {error}") from None
    return context


def proxy_for(url: Url, variables: Mapping[str, str]) -> str | None:
    # The standard library reads only this process's variables. As there, a name in lower case wins.
    given = {name.lower()[:-6]: text for name, text in sorted(variables.items()) if name[-6:].lower() == "_proxy"}
    named = given.keys() & {url.scheme, "all"}
    if not named and sys.platform != "darwin":  # A Mac also has proxies in its system settings.
        return None
    import urllib.request

    library: Any = urllib.request  # Its stubs lack the functions for each source of settings.
    proxies = given if named else library.getproxies_macosx_sysconf()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy:
        return None
    if named:
        exempt = library.proxy_bypass_environment(f"{url.host}:{url.port}", given) or _in_ranges(
            url, proxies.get("no", "")
        )
    else:
        # A Mac's own programs never send loopback to its proxy. Its exceptions are names, which match with no port.
        loopback = url.host.rpartition(".")[2] == "localhost" or _in_ranges(url, "127.0.0.0/8,::1")
        exempt = loopback or library.proxy_bypass_macosx_sysconf(url.host)
    if exempt:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _in_ranges(url: Url, exempt: str) -> bool:
    """The standard library knows names in NO_PROXY, but not ranges such as 10.0.0.0/8."""
    for entry in exempt.split(","):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False
