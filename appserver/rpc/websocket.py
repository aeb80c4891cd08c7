"""Messages as WebSocket frames, one message each."""

import codecs
import contextlib
import hmac
from collections.abc import Iterator

import anyio
from anyio.abc import ByteStream
from wsproto import ConnectionType, WSConnection, events
from wsproto.utilities import ProtocolError

from appserver.support.lines import MAX_LINE

HANDSHAKE_TIMEOUT = 10
FAREWELL_TIMEOUT = 0.1
GOING_AWAY = 1001


class WebSocket:
    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._protocol = WSConnection(ConnectionType.SERVER)
        self._sending = anyio.Lock(fast_acquire=True)
        self._message: bytearray | None = bytearray()  # None once it is over the limit.
        self._closed = False
        self._mid_frame = False  # Stays true if a write is cancelled.

    async def accept(self, token: bytes | None) -> bool:
        """Answer the HTTP handshake, and say whether the client is let in."""
        with anyio.move_on_after(HANDSHAKE_TIMEOUT), contextlib.suppress(anyio.EndOfStream, anyio.BrokenResourceError):
            refusal = None
            try:
                while (request := next(await self._read(), None)) is None:
                    pass
                assert isinstance(request, events.Request)
                refusal = _refusal(dict(request.extra_headers), token)
            except (ProtocolError, UnicodeError):
                refusal = "400 Bad Request"
            if refusal:
                await self._stream.send(
                    f"HTTP/1.1 {refusal}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n".encode()
                )
                return False
            await self._write([events.AcceptConnection()])
            return True
        return False

    async def receive(self) -> list[bytes | None]:
        if self._closed:
            raise anyio.EndOfStream
        messages: list[bytes | None] = []
        try:
            for event in await self._read():
                if isinstance(event, events.Message):
                    messages += self._gather(event.data, event.message_finished)
                elif isinstance(event, events.Ping):
                    await self._write([event.response()])
                elif isinstance(event, events.CloseConnection):
                    self._closed = True
                    await self._write([event.response()])
        except (ProtocolError, anyio.BrokenResourceError):
            self._closed = True
        return messages

    async def send(self, messages: list[bytes]) -> None:
        await self._write([events.TextMessage(message.decode()) for message in messages])

    async def close(self) -> None:
        """Tell a client that is still reading that the connection ends on purpose."""
        with anyio.move_on_after(FAREWELL_TIMEOUT, shield=True), contextlib.suppress(anyio.BrokenResourceError):
            await self._write([events.CloseConnection(GOING_AWAY)])

    def _gather(self, data: str | bytes, last: bool) -> list[bytes | None]:
        if self._message is not None:
            self._message += data.encode() if isinstance(data, str) else data
            if len(self._message) > MAX_LINE:
                self._message = None
        if not last:
            return []
        whole = self._message
        self._message = bytearray()
        if whole is None:
            return [None]
        message = bytes(whole).removeprefix(codecs.BOM_UTF8)
        return [message] if message.strip() else []

    async def _read(self) -> Iterator[events.Event]:
        self._protocol.receive_data(await self._stream.receive())
        return self._protocol.events()

    async def _write(self, outgoing: list[events.Event]) -> None:
        async with self._sending:
            if self._mid_frame:
                raise anyio.BrokenResourceError
            try:
                data = b"".join(map(self._protocol.send, outgoing))
            except ProtocolError as error:
                raise anyio.BrokenResourceError from error
            self._mid_frame = True
            await self._stream.send(data)
            self._mid_frame = False


def _refusal(headers: dict[bytes, bytes], token: bytes | None) -> str | None:
    if b"origin" in headers:  # Only browsers send one, and no web page may drive the agent.
        return "403 Forbidden"
    scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
    if token is not None and not (scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token)):
        return "401 Unauthorized"
    return None
