"""A connection straight to a server."""

import contextlib
import select
import time
from collections.abc import Awaitable, Callable
from ssl import SSLContext
from typing import Self

import anyio
import h11
from anyio.abc import ByteStream, SocketAttribute

from appserver.support.http.messages import HttpError, HttpRequest, HttpResponse, NeverConnected, ReadTimeout
from appserver.support.tasks import in_worker

KEEP_SECONDS = 60  # Long enough to outlast most tool calls.
_MAX_HEAD = 100 << 10
_BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError)


class DirectConnection:
    """Carries one request at a time."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._socket = stream.extra(SocketAttribute.raw_socket)
        self._protocol = h11.Connection(h11.CLIENT, _MAX_HEAD)
        self._idle_timeout: float | None = None
        self._idle_since = 0.0
        self._damage: HttpError | None = None  # It lies after bytes that are still to be handed on.

    @classmethod
    async def open(cls, request: HttpRequest, certificates: Callable[[], SSLContext]) -> Self:
        url = request.url
        context = await in_worker(certificates) if url.scheme == "https" else None
        try:
            with anyio.fail_after(request.connect_timeout):
                if not context:
                    return cls(await anyio.connect_tcp(url.host, url.port))
                # Many servers close without TLS's own goodbye, and HTTP says for itself where a body ends.
                return cls(
                    await anyio.connect_tcp(url.host, url.port, ssl_context=context, tls_standard_compatible=False)
                )
        except TimeoutError:
            raise NeverConnected("the connection timed out") from None
        except (*_BROKEN, anyio.EndOfStream, UnicodeError) as error:
            raise NeverConnected(str(error) or "the server closed the connection") from None

    async def send(self, request: HttpRequest, keep: Callable[[Self], Awaitable[None]]) -> HttpResponse:
        """`keep` is given the connection once it is ready for another request."""

        async def release() -> None:
            if self._protocol.our_state is not h11.DONE or self._protocol.their_state is not h11.DONE:
                return await self.aclose()
            self._protocol.start_next_cycle()
            self._idle_since = time.monotonic()
            return await keep(self)

        self._idle_timeout = request.idle_timeout
        try:
            await self._write(request)
            while not isinstance(head := await self._next_event(), h11.Response):
                pass  # Such as "100 Continue".
        except BaseException:
            await self.aclose()
            raise
        return HttpResponse(request, head.status_code, head.reason, head.headers, self._receive, release)

    @property
    def is_stale(self) -> bool:
        """An idle socket has something to read only if the server has closed it."""
        if time.monotonic() - self._idle_since > KEEP_SECONDS or self._socket.fileno() < 0:
            return True
        watch = select.poll()
        watch.register(self._socket, select.POLLIN)
        return bool(watch.poll(0))

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await anyio.aclose_forcefully(self._stream)

    async def _write(self, request: HttpRequest) -> None:
        try:
            head = h11.Request(method=request.method, target=request.url.target, headers=request.header_lines())
            events = (head, h11.Data(request.body or b""), h11.EndOfMessage())
            data = b"".join(self._protocol.send(event) or b"" for event in events)
        except h11.LocalProtocolError:  # Its text may quote a key.
            raise HttpError("the request's headers contradict each other") from None
        # A server that refuses a request may hang up before all of it is sent, and its answer can still be read.
        with anyio.move_on_after(self._idle_timeout) as waiting, contextlib.suppress(*_BROKEN):
            await self._stream.send(data)
        if waiting.cancelled_caught:
            raise HttpError("the server stopped reading the request")

    async def _receive(self) -> bytes:
        """All of the body that has arrived, so that a burst of small chunks is handled as one."""
        if self._damage:
            raise self._damage
        if self._protocol.their_state is not h11.SEND_BODY:
            return b""
        parts, event = [], await self._next_event()
        while isinstance(event, h11.Data):
            parts.append(event.data)
            try:
                event = self._protocol.next_event()
            except h11.RemoteProtocolError as error:
                self._damage = HttpError(str(error))
                break
        return b"".join(parts)

    async def _next_event(self) -> object:
        try:
            while (event := self._protocol.next_event()) is h11.NEED_DATA:
                data = await self._read()
                if not data and self._protocol.their_state is h11.SEND_RESPONSE:
                    raise HttpError("the server closed the connection without an answer")
                self._protocol.receive_data(data)
        except h11.RemoteProtocolError as error:
            raise HttpError(str(error)) from None
        return event

    async def _read(self) -> bytes:
        with anyio.move_on_after(self._idle_timeout):
            try:
                return await self._stream.receive()
            except anyio.EndOfStream:
                return b""
            except _BROKEN as error:
                raise HttpError(str(error.__cause__ or error) or "the connection broke") from None
        raise ReadTimeout
