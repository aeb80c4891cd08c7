"""Listening on `unix://PATH` and `ws://HOST:PORT`."""

import asyncio
import contextlib
import errno
import ipaddress
import os
import socket
import sys
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio.to_thread
from anyio.abc import SocketAttribute, SocketListener, SocketStream

from appserver.protocol.errors import RpcError
from appserver.rpc.connection import Connection
from appserver.rpc.websocket import Probe, WebSocket
from appserver.support.log import log

STALL_SECONDS = 10  # How long a client's outbox may stay full before the client is dropped.
ACCEPT_PAUSE_SECONDS = 0.5
TOKEN_FLAGS = "--ws-auth capability-token --ws-token-file PATH"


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


async def accept(
    listening: socket.socket,
    token: bytes | None,
    serve: Callable[[Connection], Awaitable[None]],
    is_ready: Probe,
    admits: Callable[[socket.socket], bool],
) -> None:
    """Serve every client until cancelled. `admits` judges those of a Unix socket."""

    async def greet(stream: SocketStream) -> None:
        try:
            async with stream:
                if await (transport := WebSocket(stream)).accept(
                    token, is_ready, partial(_is_own_account, stream, admits)
                ):
                    try:
                        await serve(Connection(transport, patience=STALL_SECONDS))
                    finally:
                        await transport.close()
        except Exception:  # One client's fault must not end the others.
            log("error", "connection failed", exc_info=True)

    asyncio.get_running_loop().set_exception_handler(_report)
    # The listener gets a copy, so the address stays ours until every thread is closed and a successor can have them.
    async with await SocketListener.from_socket(listening.dup()) as listener, anyio.create_task_group() as clients:
        print(f"listening on: {_url(listening)}", file=sys.stderr, flush=True)
        while True:
            try:
                clients.start_soon(greet, await listener.accept())
            except (OSError, anyio.BrokenResourceError) as error:
                # Such as too many open files, which passes when clients leave. The logger would need some to load.
                print(f"cannot accept a connection: {error.__cause__ or error}", file=sys.stderr)
                await anyio.sleep(ACCEPT_PAUSE_SECONDS)


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """anyio wakes a wait on a unix socket even if that has just been cancelled, which is harmless but noisy."""
    if not isinstance(context.get("exception"), asyncio.InvalidStateError):
        loop.default_exception_handler(context)


def _url(listening: socket.socket) -> str:
    if listening.family == socket.AF_UNIX:
        return f"unix://{listening.getsockname()}"
    host, port = listening.getsockname()[:2]
    return f"ws://[{host}]:{port}" if ":" in host else f"ws://{host}:{port}"


def _bind_unix(path: Path) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(str(path)) != errno.ECONNREFUSED:  # Only that shows that its server is dead.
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
    try:
        family, _, _, _, where = socket.getaddrinfo(url.hostname, url.port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise RpcError(f"cannot listen on {address}: {error}") from None
    if not authenticated and not ipaddress.ip_address(where[0]).is_loopback:
        raise RpcError(f"{address} is beyond loopback, so it needs {TOKEN_FLAGS}")
    listening = socket.create_server(where, family=family)
    nobody = ("::" if family == socket.AF_INET6 else "0.0.0.0", 0)
    if not authenticated and _owner(listening.getsockname()[:2], nobody) != os.geteuid():
        listening.close()
        raise RpcError(f"this system cannot say which account connects to {address}; use unix://PATH or {TOKEN_FLAGS}")
    return listening


async def _is_own_account(stream: SocketStream, admits: Callable[[socket.socket], bool]) -> bool:
    own = stream.extra(SocketAttribute.raw_socket)
    if own.family == socket.AF_UNIX:  # Its file's mode has seen to that.
        return admits(own)
    try:
        ends = own.getpeername()[:2], own.getsockname()[:2]
    except OSError:
        return False
    return await anyio.to_thread.run_sync(_owner, *ends) == os.geteuid()


def _owner(local: tuple[str, int], remote: tuple[str, int]) -> int | None:
    """The account that holds the TCP socket with these ends, by Linux's tables. None if they do not say."""
    wanted = [(_as_listed(*local, mapped), _as_listed(*remote, mapped)) for mapped in (False, True)]
    for table in ("tcp", "tcp6") * 3:  # A table that changes while it is read may skip a row.
        with contextlib.suppress(OSError), open(f"/proc/net/{table}") as rows:
            for row in map(str.split, rows):
                # A socket that its process has closed has no inode, and is listed as root's whoever made it.
                if (row[1], row[2]) in wanted and row[9] != "0":
                    return int(row[7])
    return None


def _as_listed(host: str, port: int, mapped: bool) -> str:
    """With `mapped`, an IPv4 address is written as an IPv6 socket would hold it."""
    packed = ipaddress.ip_address(f"::ffff:{host}" if mapped and ":" not in host else host).packed
    return "".join(f"{word:08X}" for word in memoryview(packed).cast("I")) + f":{port:04X}"
