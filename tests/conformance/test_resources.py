"""A server that is short of what the system gives it: open files, or room on stderr."""

import contextlib
import fcntl
import subprocess
import sys
import termios

import psutil
import pytest

from tests.harness.rig import RpcError
from tests.harness.sockets import Listening
from tests.harness.steps import shell, soon

beyond = pytest.mark.beyond


def test_the_server_outlives_a_command_while_silent_connections_hold_its_files(rig):
    server = Listening(rig, "ws://127.0.0.1:0", prefix=["bash", "-c", 'ulimit -n 256; exec "$@"', "-"])
    process = psutil.Process(server.process.pid)
    try:
        client = server.connect()
        client.turn(thread := client.thread(), "go")
        with contextlib.ExitStack() as crowd:
            for _ in range(256):
                crowd.enter_context(server.dial())
            soon(lambda: process.num_fds() >= 256)
            rig.model.will(shell("echo hi", login=False))
            with contextlib.suppress(RpcError):
                client.turn(thread, "go")
        assert soon(lambda: process.num_fds() < 50, rig.timeout)
        assert client.turn(thread, "go")["status"] == "completed"
    finally:
        server.stop()


@beyond
def test_sigterm_is_heard_while_nobody_reads_stderr(rig):
    pipe, env = subprocess.PIPE, rig.env | {"APPSERVER_LOG": "debug"}
    with subprocess.Popen([rig.binary, "app-server"], env=env, stdin=pipe, stdout=pipe, stderr=pipe) as server:
        try:
            for number in range(900):  # Each is logged, and the pipe holds about 600 lines.
                server.stdin.write(b'{"id": %d, "method": "no/such"}\n' % number)
                server.stdin.flush()
                assert b"error" in server.stdout.readline()
            assert int.from_bytes(fcntl.ioctl(server.stderr, termios.FIONREAD, bytes(4)), sys.byteorder) > 55_000
            server.terminate()
            assert server.wait(rig.timeout) == 0
        finally:
            server.kill()
