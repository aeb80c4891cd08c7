"""One WebSocket connection to a server that is already running."""

import contextlib
import math
from collections.abc import Callable
from urllib.parse import urlsplit

import anyio
from anyio.abc import ByteStream
from wsproto import ConnectionType, WSConnection, events
from wsproto.utilities import ProtocolError

HANDSHAKE_SECONDS = 10
QUIET_SECONDS = 20  # A server that is silent so long is pinged. If that stays unanswered as long, the link is dead.
FAREWELL_SECONDS = 1
NORMAL_CLOSURE = 1000

_BROKEN = (OSError, anyio.EndOfStream, anyio.BrokenResourceError, ProtocolError)


class ServerSocket:
    """Carries lines, one in each message, until the link drops or is closed."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._protocol = WSConnection(ConnectionType.CLIENT)
        self._outbox, self._unwritten = anyio.create_memory_object_stream[events.Event](math.inf)
        self._life = anyio.CancelScope()

    @classmethod
    async def dial(cls, url: str, token: str | None) -> "ServerSocket":
        """Raises PermissionError if the server turns us away, and another OSError if it cannot be reached."""
        token = token and token.strip()  # As read from a file, it ends with a newline.
        if token and not token.isprintable():
            raise ValueError("a token cannot hold a line break or another control character")
        headers = [(b"authorization", f"Bearer {token}".encode())] if token else []
        try:
            with anyio.fail_after(HANDSHAKE_SECONDS):
                stream, host, target = await _connect(url)
                socket = cls(stream)
                try:
                    await socket._shake_hands(events.Request(host, target, extra_headers=headers))
                except BaseException:
                    await socket._release()
                    raise
        except PermissionError as error:
            raise PermissionError(f"cannot connect to {url}: {error}") from None
        except _BROKEN as error:
            cause = str(error.__cause__ or error) or "it gave no answer"
            raise ConnectionError(f"cannot connect to {url}: {cause}") from None
        return socket

    def write(self, line: bytes) -> None:
        self._queue(events.TextMessage(line.decode()))

    def close(self) -> None:
        """Say goodbye after what is queued."""
        self._queue(events.CloseConnection(NORMAL_CLOSURE))
        self._outbox.close()
        self._life.deadline = min(self._life.deadline, anyio.current_time() + FAREWELL_SECONDS)

    async def run(self, on_line: Callable[[bytes], None]) -> None:
        try:
            with self._life:
                async with anyio.create_task_group() as pumps:
                    pumps.start_soon(self._write)
                    with contextlib.suppress(*_BROKEN):
                        await self._read(on_line)
                    pumps.cancel_scope.cancel()
        finally:
            await self._release()

    async def _shake_hands(self, request: events.Request) -> None:
        await self._stream.send(self._protocol.send(request))
        while (answer := next(self._protocol.events(), None)) is None:
            self._protocol.receive_data(await self._stream.receive())
        if isinstance(answer, events.RejectConnection):
            if answer.status_code in (401, 403):
                raise PermissionError(f"it answered HTTP {answer.status_code}; check the token")
            raise ConnectionError(f"it answered HTTP {answer.status_code}")

    def _queue(self, event: events.Event) -> None:
        with contextlib.suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            self._outbox.send_nowait(event)

    async def _write(self) -> None:
        with contextlib.suppress(*_BROKEN):  # The reader finds that out too, after what has already come.
            async for event in self._unwritten:
                await self._stream.send(self._protocol.send(event))

    async def _read(self, on_line: Callable[[bytes], None]) -> None:
        parts: list[bytes] = []
        while True:
            for event in self._protocol.events():
                if isinstance(event, events.Message):
                    parts.append(event.data.encode() if isinstance(event.data, str) else bytes(event.data))
                    if event.message_finished:
                        on_line(b"".join(parts))
                        parts.clear()
                elif isinstance(event, events.Ping):
                    self._queue(event.response())
                elif isinstance(event, events.CloseConnection):
                    return
            self._protocol.receive_data(await self._receive())

    async def _receive(self) -> bytes:
        with anyio.move_on_after(QUIET_SECONDS):
            return await self._stream.receive()
        self._queue(events.Ping())
        with anyio.fail_after(QUIET_SECONDS):
            return await self._stream.receive()

    async def _release(self) -> None:
        self._outbox.close()
        self._unwritten.close()
        await anyio.aclose_forcefully(self._stream)


async def _connect(url: str) -> tuple[ByteStream, str, str]:
    """The stream, and the host and target to ask for."""
    if url.startswith("unix://"):
        return await anyio.connect_unix(url.removeprefix("unix://")), "localhost", "/rpc"
    parts = urlsplit(url)
    assert parts.hostname
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    if parts.scheme == "ws":
        return await anyio.connect_tcp(parts.hostname, parts.port or 80), parts.netloc, target
    stream = await anyio.connect_tcp(parts.hostname, parts.port or 443, tls=True, tls_standard_compatible=False)
    return stream, parts.netloc, target


def check_url(url: str) -> None:
    parts = urlsplit(url)
    on_a_socket = url.startswith("unix://") and url != "unix://"
    if not (on_a_socket or (parts.scheme in ("ws", "wss") and parts.hostname)):
        raise ValueError(f"url must be unix://PATH or ws://HOST:PORT or wss://HOST:PORT, not {url!r}")
