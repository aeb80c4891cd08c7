"""Messages as WebSocket frames, one message each."""

import codecs
import contextlib
import hmac
import re
from collections.abc import Awaitable, Callable, Iterator
from urllib.parse import SplitResult

import anyio
from anyio.abc import ByteStream
from wsproto import ConnectionType, WSConnection, events
from wsproto.utilities import ProtocolError

from appserver.rpc.trace import tap
from appserver.support.lines import MAX_LINE

HANDSHAKE_TIMEOUT = 10
FAREWELL_TIMEOUT = 0.25
GOING_AWAY = 1001
MAX_HEAD = 64 << 10

Probe = Callable[[], Awaitable[bool]]


class WebSocket:
    """The transport of one client of a socket, or of our own connection to an executor."""

    def __init__(self, stream: ByteStream, side: ConnectionType = ConnectionType.SERVER) -> None:
        self._stream = stream
        self._protocol = WSConnection(side)
        self._sending = anyio.Lock(fast_acquire=True)
        self._message: bytearray | None = bytearray()  # None once it is over the limit.
        self._closed = False
        self._tap = tap("socket") if side is ConnectionType.SERVER else None
        self._mid_frame = False  # Stays true if a write is cancelled.

    @classmethod
    async def request(cls, stream: ByteStream, url: SplitResult, headers: dict[str, str]) -> "WebSocket":
        """As the client. Raises PermissionError if the server turns us away, and another OSError for other faults."""
        socket = cls(stream, ConnectionType.CLIENT)
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        extra = [(name.encode(), value.encode()) for name, value in headers.items()]
        await socket._write([events.Request(url.netloc, target, extra_headers=extra)])
        try:
            while (answer := next(await socket._read(), None)) is None:
                pass
        except ProtocolError:
            raise ConnectionError("it does not speak WebSocket") from None
        if not isinstance(answer, events.RejectConnection):
            return socket
        if answer.status_code in (401, 403):
            raise PermissionError(f"it answered HTTP {answer.status_code}; check the token")
        raise ConnectionError(f"it answered HTTP {answer.status_code}")

    @property
    def overflowing(self) -> bool:
        """The message that is arriving is over the limit."""
        return self._message is None

    async def accept(self, token: bytes | None, is_ready: Probe, is_own_account: Probe) -> bool:
        """Answer the HTTP request, and say whether it was a handshake from a client who is let in.

        Without a token, only a client of the server's own account is.
        """
        with anyio.move_on_after(HANDSHAKE_TIMEOUT), contextlib.suppress(anyio.EndOfStream, anyio.BrokenResourceError):
            status = await self._plain_answer(token, is_ready)
            if not status and token is None and not await is_own_account():
                status = "403 Forbidden"
            if status:
                await self._stream.send(f"HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n".encode())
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
        if self._tap:
            self._tap("in", messages)
        return messages

    async def send(self, messages: list[bytes]) -> None:
        if self._tap:
            self._tap("out", messages)
        await self._write([events.TextMessage(message.decode()) for message in messages])

    async def close(self) -> None:
        """Tell a client that is still reading that the connection ends on purpose."""
        with anyio.move_on_after(FAREWELL_TIMEOUT, shield=True), contextlib.suppress(anyio.BrokenResourceError):
            await self._write([events.CloseConnection(GOING_AWAY)])

    async def _plain_answer(self, token: bytes | None, is_ready: Probe) -> str | None:
        """The status for a health check, which needs no token, or for a handshake that is refused."""
        head = b""
        while not re.search(rb"\n\r?\n", head) and len(head) < MAX_HEAD and head[:1] in (b"", b"G", b"H"):
            head += await self._stream.receive()
        if check := re.match(rb"(?:GET|HEAD) /(healthz|readyz)[ ?]", head):
            return "200 OK" if check[1] == b"healthz" or await is_ready() else "503 Service Unavailable"
        with contextlib.suppress(ProtocolError, UnicodeError):
            self._protocol.receive_data(head)
            if isinstance(request := next(self._protocol.events(), None), events.Request):
                return _refusal(dict(request.extra_headers), token)
        return "400 Bad Request"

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
