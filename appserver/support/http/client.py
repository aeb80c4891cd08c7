"""Sending a request on a connection that is idle, or else on a new one."""

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING

from appserver.support.commons import Commons
from appserver.support.http.direct import DirectConnection
from appserver.support.http.messages import HttpRequest, HttpResponse
from appserver.support.http.network import load_certificates, network_variables, proxy_for

if TYPE_CHECKING:
    from appserver.support.http.proxied import Proxy

_IDLE_PER_ORIGIN = 64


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


def client_for(commons: Commons, variables: Mapping[str, str]) -> HttpClient:
    own = network_variables(variables)
    return commons.get(HttpClient, frozenset(own.items()), own)
