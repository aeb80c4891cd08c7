"""Listening on `unix://PATH` and `ws://HOST:PORT`."""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from anyio.abc import SocketListener, SocketStream

from appserver.protocol.errors import RpcError
from appserver.rpc.connection import Connection
from appserver.rpc.websocket import WebSocket
from appserver.support.log import log

PATIENCE = 10


@contextlib.contextmanager
def bound(address: str, authenticated: bool) -> Iterator[socket.socket]:
    if address.startswith("unix://") and (path := address.removeprefix("unix://")):
        with _bind_unix(Path(path)) as listening:
            try:
                yield listening
            finally:
                Path(path).unlink(missing_ok=True)
    else:
        with _bind_tcp(address, authenticated) as listening:
            yield listening


async def accept(listening: socket.socket, token: bytes | None, serve: Callable[[Connection], Awaitable[None]]) -> None:
    """Serve every client until cancelled."""

    async def greet(stream: SocketStream) -> None:
        try:
            async with stream:
                if await (transport := WebSocket(stream)).accept(token):
                    await serve(Connection(transport, patience=PATIENCE))
        except Exception:  # One client's fault must not end the others.
            log("error", "connection failed", exc_info=True)

    async with await SocketListener.from_socket(listening) as listener:
        await listener.serve(greet)


def _bind_unix(path: Path) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == 0:
                raise RpcError(f"another server is already listening on {path}")
        path.unlink()
    usual = os.umask(0o177)  # The socket is its owner's alone from its first instant.
    try:
        return socket.create_server(str(path), family=socket.AF_UNIX)
    finally:
        os.umask(usual)


def _bind_tcp(address: str, authenticated: bool) -> socket.socket:
    try:
        url = urlsplit(address)
        if url.scheme != "ws" or not url.hostname or url.port is None:
            raise ValueError
    except ValueError:
        raise RpcError(f"--listen takes stdio://, unix://PATH or ws://HOST:PORT, not {address}") from None
    family, _, _, _, where = socket.getaddrinfo(url.hostname, url.port, type=socket.SOCK_STREAM)[0]
    if not authenticated and not ipaddress.ip_address(where[0]).is_loopback:
        raise RpcError(f"{address} is beyond loopback, so it needs --ws-auth capability-token --ws-token-file PATH")
    return socket.create_server(where, family=family)
