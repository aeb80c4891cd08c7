"""`appserver login` and `logout`: store or remove an OpenAI API key, or say whether there is one."""

import argparse
import getpass
import sys
from pathlib import Path

from appserver.cli.startup import config_source
from appserver.config.auth_json import (
    MAX_KEY,
    forget_key,
    key_in_environment,
    refuse_if_forbidden,
    store_key,
    stored_key,
)
from appserver.config.caller import Caller
from appserver.config.home import find_home
from appserver.protocol.errors import RpcError


def add_login_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["status"], help="exit with 0 if there is a key, and 1 if not")
    parser.add_argument("--with-api-key", action="store_true", help="read the key from stdin; this is the default")


def login_command(args: argparse.Namespace) -> int:
    home = find_home()
    if args.action == "status":
        return _status(home)
    values = config_source(args).load().values
    refuse_if_forbidden(values.forced_login_method)
    if values.cli_auth_credentials_store == "ephemeral":
        raise RpcError('with `cli_auth_credentials_store = "ephemeral"` the key would end with this command')
    store_key(home, _read_key(), values.cli_auth_credentials_store)
    print("Successfully logged in", file=sys.stderr)
    return 0


def _status(home: Path) -> int:
    if not (stored_key(home) or key_in_environment(Caller.of_this_process())):
        print("Not logged in", file=sys.stderr)
        return 1
    source = "auth.json" if stored_key(home) else "OPENAI_API_KEY"
    print(f"Logged in using an API key - from {source}", file=sys.stderr)  # OpenClaw matches this as far as the dash.
    return 0


def _read_key() -> str:
    if not sys.stdin.isatty():
        return sys.stdin.buffer.read(4 * MAX_KEY).decode("utf-8-sig", "replace")
    try:
        return getpass.getpass("API key: ")
    except EOFError:
        return ""


def add_logout_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def logout_command(args: argparse.Namespace) -> int:
    forget_key(find_home())
    print(
        "Logged out, but OPENAI_API_KEY is still set" if key_in_environment(Caller.of_this_process()) else "Logged out",
        file=sys.stderr,
    )
    return 0
