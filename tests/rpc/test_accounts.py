"""A loopback listener with no token admits only its own account."""

import os
import socket
import subprocess

import pytest
from anyio.abc import SocketStream

from appserver.rpc import sockets
from tests.harness.sockets import Listening

LOOPBACK = "ws://127.0.0.1:0"
NOBODY = 65534
HANDSHAKE = (
    "GET {} HTTP/1.1\r\nHost: 127.0.0.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)


def status(server, uid, path="/"):
    script = f'exec 3<>/dev/tcp/127.0.0.1/{server.url.rpartition(":")[2]} && printf %s "$0" >&3 && head -n 1 <&3'
    argv = ["/bin/bash", "-c", script, HANDSHAKE.format(path)]
    return subprocess.run(argv, user=uid, cwd="/", capture_output=True, text=True, timeout=20).stdout.split()[1]


def test_another_account_cannot_use_a_loopback_listener(rig):
    server = Listening(rig, LOOPBACK)
    try:
        assert status(server, None) == "101"
        if os.geteuid() == 0:  # Only root can act as a second account. The next test needs none.
            assert (status(server, NOBODY), status(server, NOBODY, "/healthz")) == ("403", "200")
    finally:
        server.stop()


@pytest.mark.anyio
async def test_a_connection_is_its_accounts_only_while_a_process_holds_it(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listening, socket.create_connection(listening.getsockname()) as peer:
        async with await SocketStream.from_socket(listening.accept()[0]) as stream:
            assert await sockets._is_own_account(stream, admits=lambda _: True)
            with monkeypatch.context() as patched:
                patched.setattr(os, "geteuid", lambda: os.getuid() + 1)
                assert not await sockets._is_own_account(stream, admits=lambda _: True)
            peer.close()
            assert not await sockets._is_own_account(stream, admits=lambda _: True)


def test_a_system_that_does_not_tell_accounts_apart_needs_a_token(rig):
    server = Listening(rig, LOOPBACK, prefix=["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/proc"])
    assert server.process.wait(20) == 1 and "--ws-token-file" in server.first_line
