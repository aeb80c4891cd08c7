"""`appserver app-server`. On stdio, `initialize` is answered before the event loop and the libraries are imported."""

import argparse
import contextlib
import gc
import importlib
import os
import resource
import signal
import sys
from pathlib import Path

from appserver.config.home import find_home
from appserver.protocol.errors import RpcError
from appserver.rpc.handover import open_stdio

STDIO = "stdio://"
OPEN_FILES = 1 << 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen", default=STDIO, metavar="URL", help="stdio:// (default), unix://PATH or ws://HOST:PORT"
    )
    parser.add_argument("--ws-auth", choices=["capability-token"], help="require a bearer token on sockets")
    parser.add_argument("--ws-token-file", type=Path, metavar="PATH", help="the file that holds the token")
    parser.add_argument(
        "--strict-config", action="store_true", help="refuse to start if config.toml has an unknown key"
    )
    parser.add_argument("--analytics-default-enabled", action="store_true", help=argparse.SUPPRESS)  # We send none.
    tools = parser.add_subparsers(dest="tool", metavar="[TOOL]")
    generate = tools.add_parser("generate-json-schema", help="write the protocol's JSON Schemas")
    generate.add_argument("-o", "--out", type=Path, required=True, metavar="DIR")
    generate.add_argument(
        "--experimental", action="store_true", help="accepted; experimental parts are always included"
    )


def run(args: argparse.Namespace) -> int:
    if args.tool:
        return _write_schemas(args.out)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # Until the server takes it over, there is nothing to lose.
    signal.signal(signal.SIGUSR1, lambda *_: None)
    gc.disable()  # Imports make no garbage, only work for the collector. The server turns it on again.
    home = find_home()
    handover = open_stdio(home) if args.listen == STDIO and not args.strict_config else None

    import anyio

    from appserver.config.layers import ConfigSource, parse_flags
    from appserver.methods import server

    source = ConfigSource(home, parse_flags(args.overrides))
    if args.strict_config and (unknown := source.load().unknown_keys):
        raise RpcError(unknown[0])
    _tune()
    if args.listen == STDIO:
        anyio.run(server.serve_stdio, source, handover or open_stdio(home))
    else:
        from appserver.rpc.sockets import bound

        token = _token(args)
        with bound(args.listen, authenticated=token is not None) as listening:
            anyio.run(server.serve_sockets, source, listening, token)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Clients close stdin and signal at once, and all is stored by now.
    return 0


def _tune() -> None:
    gc.freeze()
    gc.set_threshold(10_000)
    # Other packages' pydantic plugins would see prompts and keys, and looking for them is slow. The documented switch
    # is a variable, which every command would inherit.
    with contextlib.suppress(ImportError):
        vars(importlib.import_module("pydantic.plugin._loader"))["_plugins"] = {}
    sys.setswitchinterval(0.001)  # A worker that is reading a long rollout must not hold up streams.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # Each loaded thread holds a file and a lock.
    if 0 <= soft < OPEN_FILES and sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES if hard < 0 else min(hard, OPEN_FILES), hard))


def _token(args: argparse.Namespace) -> bytes | None:
    if bool(args.ws_auth) != bool(args.ws_token_file):
        raise RpcError("--ws-auth capability-token and --ws-token-file PATH go together")
    if not args.ws_auth:
        return None
    from appserver.support.files import read_text

    if not (token := read_text(args.ws_token_file).strip()):
        raise RpcError(f"{args.ws_token_file} is empty, so it cannot be the token")
    return token.encode()


def _write_schemas(folder: Path) -> int:
    import orjson

    from appserver.methods.schemas import schemas

    folder.mkdir(parents=True, exist_ok=True)
    for name, schema in schemas().items():
        (folder / name).write_bytes(orjson.dumps(schema, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
    return 0
