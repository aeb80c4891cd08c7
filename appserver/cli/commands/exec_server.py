"""`appserver exec-server`: run commands and edit files on this machine, for a server that is elsewhere."""

import argparse

from appserver.cli.commands.app_server import STDIO, add_token_arguments, read_token
from appserver.cli.startup import WHILE_SERVING, raise_open_file_limit
from appserver.config.home import find_home
from appserver.protocol.errors import RpcError


def add_exec_server_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen", default="ws://127.0.0.1:0", metavar="URL", help="stdio, or ws://HOST:PORT (default: a free port)"
    )
    add_token_arguments(parser)
    parser.add_argument(
        "--session-secs",
        type=float,
        default=600,
        metavar="N",
        help="how long commands run on after their server has gone, for another to adopt (default 600)",
    )


def exec_server_command(args: argparse.Namespace) -> int:
    import gc

    import anyio

    from appserver.config.caller import Caller
    from appserver.environment.executor import executor
    from appserver.rpc.early_stdio import take_stdio
    from appserver.rpc.sockets import bound

    if not args.session_secs >= 0:
        raise RpcError("--session-secs must not be negative")
    if not (args.listen in ("stdio", STDIO) or args.listen.startswith("ws://")):
        raise RpcError(f"--listen takes stdio or ws://HOST:PORT, not {args.listen}")
    home, caller, token = find_home(), Caller.of_this_process(), read_token(args)
    gc.freeze()
    gc.set_threshold(WHILE_SERVING)
    raise_open_file_limit()
    if args.listen in ("stdio", STDIO):
        anyio.run(executor.serve_stdio, home, caller, take_stdio())
    else:
        with bound(args.listen, authenticated=token is not None) as listening:
            anyio.run(executor.serve_sockets, home, caller, args.session_secs, listening, token)
    return 0
