"""`appserver app-server`. On stdio, `initialize` is answered before the event loop and the libraries are imported."""

import argparse
import os
import signal
from pathlib import Path

from appserver.cli.startup import start_serving
from appserver.config.home import find_home
from appserver.protocol.errors import RpcError
from appserver.rpc.early_stdio import open_stdio

STDIO = "stdio://"


def add_app_server_arguments(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--listen", default=STDIO, metavar="URL", help="stdio:// (default), unix://PATH or ws://HOST:PORT"
    )
    where.add_argument("--stdio", dest="listen", action="store_const", const=STDIO, help="serve on stdio")
    add_token_arguments(parser)
    parser.add_argument(
        "--strict-config", action="store_true", help="refuse to start if config.toml has an unknown key"
    )
    parser.add_argument("--analytics-default-enabled", action="store_true", help=argparse.SUPPRESS)  # We send none.
    tools = parser.add_subparsers(dest="tool", metavar="[TOOL]")
    daemon = tools.add_parser("daemon", help="start or stop this home's resident server; `run` stays in the foreground")
    daemon.add_argument("verb", choices=["start", "stop", "restart", "version", "run"])
    proxy = tools.add_parser("proxy", help="relay stdio to the daemon's WebSocket")
    proxy.add_argument("--sock", type=Path, metavar="PATH", help="another socket to relay to")
    for tool, what in ("generate-json-schema", "JSON Schemas"), ("generate-ts", "types as TypeScript"):
        generate = tools.add_parser(tool, help=f"write the protocol's {what}")
        generate.add_argument("-o", "--out", type=Path, required=True, metavar="DIR")
        generate.add_argument(
            "--experimental", action="store_true", help="accepted; experimental parts are always included"
        )
        if tool == "generate-ts":
            generate.add_argument("-p", "--prettier", metavar="PROGRAM", help="format the files with this Prettier")


def add_token_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ws-auth", choices=["capability-token"], help="require a bearer token on sockets")
    parser.add_argument("--ws-token-file", type=Path, metavar="PATH", help="the file that holds the token")


def app_server_command(args: argparse.Namespace) -> int:
    if args.tool in ("daemon", "proxy"):
        from appserver.cli.commands.daemon import daemon_command, proxy_command

        return daemon_command(args) if args.tool == "daemon" else proxy_command(args)
    if args.tool:
        return _generate(args.tool, args.out, getattr(args, "prettier", None))
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # Until the server takes it over, there is nothing to lose.
    signal.signal(signal.SIGUSR1, lambda *_: None)
    home = find_home()
    handover = open_stdio(home) if args.listen == STDIO and not args.strict_config else None
    source = start_serving(args)

    import anyio

    from appserver.methods import server_lifecycle

    if args.strict_config and (unknown := source.load().unknown_keys):
        raise RpcError(unknown[0])
    if args.listen == STDIO:
        anyio.run(server_lifecycle.serve_stdio, source, handover or open_stdio(home))
    else:
        from appserver.rpc.sockets import bound

        token = read_token(args)
        with bound(args.listen, authenticated=token is not None) as listening:
            anyio.run(server_lifecycle.serve_sockets, source, listening, token)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Clients close stdin and signal at once, and all is stored by now.
    return 0


def read_token(args: argparse.Namespace) -> bytes | None:
    if bool(args.ws_auth) != bool(args.ws_token_file):
        raise RpcError("--ws-auth capability-token and --ws-token-file PATH go together")
    if not args.ws_auth:
        return None
    from appserver.support.private_files import read_text

    try:
        token = read_text(args.ws_token_file).strip()
    except OSError as error:
        raise RpcError(f"cannot read the token from {args.ws_token_file}: {error.strerror}") from error
    if not token:
        raise RpcError(f"{args.ws_token_file} is empty, so it cannot be the token")
    return token.encode()


def _generate(tool: str, folder: Path, prettier: str | None) -> int:
    import subprocess

    import orjson

    from appserver.methods.schemas import schemas, typescript

    if tool == "generate-ts":
        files = {name: source.encode() for name, source in typescript().items()}
    else:
        layout = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
        files = {name: orjson.dumps(schema, option=layout) for name, schema in schemas().items()}
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return subprocess.call([prettier, "--write", *(folder.absolute() / name for name in files)]) if prettier else 0
