"""Requests, responses and failures."""

import re
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from typing import NamedTuple

import anyio

from appserver.support.http.url import Url

_NAME = re.compile(r"[0-9a-z_!#$%&'*+.^`|~-]+")
_NOT_IN_VALUE = re.compile(r"[\x00-\x08\n-\x1f\x7f\ud800-\udfff]")


class HttpError(Exception):
    """The exchange broke. A status such as 500 is a response, and no error."""


class NeverConnected(HttpError):
    """The server has seen nothing of the request."""


class ReadTimeout(HttpError):
    """The server was silent for too long."""


class BadHeader(HttpError):
    """The message names the header, and leaves out its value, which may be a key."""


class HttpRequest(NamedTuple):
    """Header names are in lower case. The time-outs are in seconds."""

    method: str
    url: Url
    headers: dict[str, str]
    body: bytes | None = None
    connect_timeout: float | None = None
    idle_timeout: float | None = None

    def header_lines(self) -> list[tuple[bytes, bytes]]:
        """All that are sent. Raises BadHeader."""
        headers = {"host": self.url.authority, "accept-encoding": "identity"} | self.headers
        if credentials := self.url.basic_credentials:
            headers["authorization"] = credentials
        if self.body is not None:
            headers["content-length"] = str(len(self.body))
        for name, value in headers.items():
            if not _NAME.fullmatch(name) or _NOT_IN_VALUE.search(value):
                raise BadHeader(f"The header {name!r} cannot be sent: its name or value holds a forbidden character.")
        return [(name.encode(), value.strip().encode()) for name, value in headers.items()]


class HttpResponse:
    """A response whose body is yet to be read. `receive` gives its next bytes, or none at its end."""

    def __init__(
        self,
        request: HttpRequest,
        status: int,
        reason: bytes,
        headers: Iterable[tuple[bytes, bytes]],
        receive: Callable[[], Awaitable[bytes]],
        release: Callable[[], Awaitable[None]],
    ) -> None:
        self.request = request
        self.status = status
        self.reason = reason.decode("latin-1")
        self.headers: dict[str, str] = {}
        for raw_name, raw_value in headers:
            name, value = raw_name.decode().lower(), raw_value.decode(errors="replace")
            self.headers[name] = f"{self.headers[name]}, {value}" if name in self.headers else value
        self._receive = receive
        self._release: Callable[[], Awaitable[None]] | None = release

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        """Raises HttpError. Some gateways compress though they were asked not to."""
        compressed = self.headers.get("content-encoding", "").lower() in ("gzip", "deflate")
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32) if compressed else None  # Either kind of header.
        while data := await self._receive():
            try:
                data = inflater.decompress(data) if inflater else data
            except zlib.error as error:
                raise HttpError(f"the body cannot be decompressed: {error}") from None
            if data:
                yield data

    async def aclose(self) -> None:
        """Keeps the connection for another request, if the body has been read to its end."""
        if release := self._release:
            self._release = None
            with anyio.CancelScope(shield=True):
                await release()
