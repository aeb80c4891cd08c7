"""`appserver app-server daemon` and `proxy`: one resident server for a home."""

import argparse
import contextlib
import fcntl
import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO

from appserver import __version__
from appserver.cli.startup import start_serving
from appserver.config.home import find_home
from appserver.protocol.errors import RpcError
from appserver.rpc import daemon_socket

CONTROL = "app-server-control/app-server-control.sock"  # In the home, where the reference's daemon has it.
FOLDER = "appserver/daemon"
# What commands and first turns would otherwise import, beside the handlers.
_WARM = """
    cli.commands.acp cli.commands.exec cli.commands.exec_job cli.commands.exec_output cli.find_thread
    cli.terminal.queued_output fronts.exec.runner providers.http_requests providers.apis.responses
    tools.builtin.command_attempts
"""


def daemon_command(args: argparse.Namespace) -> int:
    home = find_home()
    if args.verb == "run":
        return _run(args, home)
    if args.verb in ("stop", "restart"):
        _stop(home)
    if args.verb in ("start", "restart"):
        (home / FOLDER).mkdir(0o700, parents=True, exist_ok=True)
        with open(home / FOLDER / "starting", "a") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)  # Of two that start it together, the second finds it running.
            if not running_daemon(home):
                _start(args, home)
    state = running_daemon(home)
    print(json.dumps({"status": "running" if state else "notRunning", "cliVersion": __version__, **(state or {})}))
    return int(args.verb == "version" and not state)


def proxy_command(args: argparse.Namespace) -> int:
    """Relay bytes between stdio and the daemon's WebSocket, as over `ssh HOST appserver app-server proxy`."""
    path = args.sock or find_home() / CONTROL
    daemon = socket.socket(socket.AF_UNIX)
    try:
        daemon.connect(str(path))
    except OSError as error:
        raise RpcError(f"no daemon listens on {path} ({error}); run `appserver app-server daemon start`") from None

    def send_stdin() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, 1 << 16):
                daemon.sendall(data)
            daemon.shutdown(socket.SHUT_WR)

    threading.Thread(target=send_stdin, daemon=True).start()
    while data := daemon.recv(1 << 16):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    return 0


def running_daemon(home: Path) -> dict[str, object] | None:
    """Its `pid` and `version`. It holds a lock on the file that has them, so a stale file says nothing."""
    with contextlib.suppress(FileNotFoundError), open(home / FOLDER / "state") as state:
        try:
            fcntl.flock(state, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            with contextlib.suppress(ValueError):  # It has yet to write them.
                return dict(json.load(state))
    return None


def _start(args: argparse.Namespace, home: Path) -> None:
    flags = [word for override in args.overrides for word in ("-c", override)]
    command = [sys.executable, "-P", "-m", "appserver", "app-server", *flags, "daemon", "run"]
    with open(home / FOLDER / "log", "w+", errors="replace") as log:
        daemon = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd="/",
            env=os.environ | {"CODEX_HOME": str(home)} if "CODEX_HOME" in os.environ else None,
            start_new_session=True,
        )
        assert daemon.stdout
        if not daemon.stdout.readline():
            daemon.wait()
            log.seek(0)
            raise RpcError(f"the daemon did not start: {log.read().strip().removeprefix('appserver: ')}")


def _stop(home: Path) -> None:
    if found := running_daemon(home):
        with open(home / FOLDER / "state") as state:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(str(found["pid"])), signal.SIGTERM)
            fcntl.flock(state, fcntl.LOCK_SH)  # It is granted once the daemon has exited.


def _run(args: argparse.Namespace, home: Path) -> int:
    import anyio

    from appserver.cli.daemon_prefork import serve_commands
    from appserver.fronts.daemon import serve_daemon
    from appserver.rpc.sockets import bound
    from appserver.support.socket_peer import can_be_told

    if not can_be_told():
        raise RpcError("a daemon would serve nobody here, as this system does not show how a caller is confined")
    os.environ.pop("APPSERVER_TRACE", None)  # It could not be redacted for every caller.
    source = start_serving(args)
    _warm_up()
    source.load("/")
    for path in home / FOLDER, (home / CONTROL).parent:
        path.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        state = _lock(home)
        commands = stack.enter_context(bound(f"unix://{home / daemon_socket.COMMANDS}", authenticated=False))
        daemon_alive, held = os.pipe()
        if not os.fork():
            for file in held, state.fileno():
                os.close(file)
            os.dup2(2, 1)
            serve_commands(commands, daemon_alive)
        commands.close()
        core, control = (
            stack.enter_context(bound(f"unix://{home / path}", authenticated=False))
            for path in (daemon_socket.CORE, CONTROL)
        )

        def announce() -> None:
            state.write(json.dumps({"pid": os.getpid(), "version": __version__}))
            state.flush()
            print("The daemon is ready.", flush=True)
            os.dup2(2, 1)

        anyio.run(serve_daemon, source, core, control, announce)
        state.truncate(0)
    os._exit(0)  # The lock goes only with the process, which is what `stop` waits for.


def _lock(home: Path) -> IO[str]:
    from appserver.support.private_files import private

    state = open(home / FOLDER / "state", "a", opener=private)  # noqa: SIM115  Held until the process ends.
    for _ in range(20):  # Whoever asks whether one is running holds the lock for an instant.
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(state, fcntl.LOCK_EX | fcntl.LOCK_NB)
            state.truncate(0)
            return state
        time.sleep(0.01)
    raise RpcError(f"a daemon is already running for {home}")


def _warm_up() -> None:
    from appserver.methods.table import resolve

    for name in _WARM.split():
        importlib.import_module(f"appserver.{name}")
    for method in "thread/start", "thread/resume", "turn/start":
        resolve(method).params.model_rebuild()
    gc.freeze()
