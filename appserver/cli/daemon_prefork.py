"""The daemon's second process. It has imported everything, and forks a copy of itself for each command line.

So a command runs its usual code with its caller's variables, folder and stdio, and reaches the core as any front does.
"""

import argparse
import contextlib
import marshal
import os
import select
import signal
import socket
import sys
import threading
from typing import NoReturn

from appserver.cli.parser import parse
from appserver.cli.startup import config_source, run_command, with_key_variable
from appserver.config.caller import NO_PLUGINS
from appserver.config.home import find_home, with_env_file
from appserver.fronts.daemon_link import Guest, knock, server_wide
from appserver.protocol.errors import RpcError
from appserver.rpc import daemon_socket
from appserver.support.socket_peer import is_confined_alike


def serve_commands(listening: socket.socket, daemon_alive: int) -> NoReturn:
    """Until the pipe `daemon_alive` closes. Call it in a process that has started no thread."""
    own = daemon_socket.installation(), server_wide(os.environ)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # No zombies: each child tells its caller how it ended.
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    while daemon_alive not in select.select([listening.fileno(), daemon_alive], [], [])[0]:
        with contextlib.suppress(OSError), listening.accept()[0] as door:
            if not os.fork():
                try:
                    listening.close()
                    _serve(door, own)
                finally:
                    os._exit(0)  # A caller that has heard nothing runs its command itself.
    os._exit(0)


def _serve(door: socket.socket, own: object) -> None:
    if not is_confined_alike(door):
        return
    request, files = daemon_socket.receive(door)
    version, words, variables, cwd, umask, streams = marshal.loads(request)
    os.environ.clear()
    os.environ.update(variables | {NO_PLUGINS: "__all__"})
    os.umask(umask)
    os.chdir(cwd)
    variables = with_env_file(find_home(), os.environ)
    if (version, server_wide(variables)) != own or len(files) != 3:
        return
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere), contextlib.redirect_stderr(nowhere):
        args = parse(words)  # If it exits, the caller prints the help or the error.
    if args.command in ("exec", "e", "review"):
        _take_stdio(files, streams)
        _run(args, door)
    elif _serves_on_stdio(args):
        os.environ.update(variables)
        with contextlib.suppress(RpcError):
            source = config_source(args)
            guest = Guest(args.command, with_key_variable(source) if args.command == "acp" else source)
            if core := knock(guest, [*files[:2], door.fileno()]):
                core.recv(1)  # The core looks at this process first. From then on it answers the caller itself.


def _serves_on_stdio(args: argparse.Namespace) -> bool:
    if args.command == "acp":
        return not args.login
    return args.command == "app-server" and args.listen == "stdio://" and not (args.tool or args.strict_config)


def _take_stdio(files: list[int], streams: list[tuple[str, str]]) -> None:
    for number, (name, (encoding, errors)) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        os.dup2(files[number], number)
        os.close(files[number])
        by_line = 1 if number == 2 or os.isatty(number) else -1
        stream = open(number, "w" if number else "r", by_line, encoding, errors, closefd=False)  # noqa: SIM115
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def _run(args: argparse.Namespace, door: socket.socket) -> None:
    def pass_on_signals() -> None:
        with contextlib.suppress(OSError):
            while number := door.recv(1):
                os.kill(os.getpid(), number[0])
        os.kill(os.getpid(), signal.SIGKILL)  # Its caller has been killed.

    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD:
        signal.signal(number, signal.SIG_DFL)
    door.sendall(daemon_socket.TAKEN)
    threading.Thread(target=pass_on_signals, daemon=True).start()
    try:
        status = run_command(args)
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(bool(leaving.code))
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        status = 1
    door.sendall(bytes([status % 256]))
