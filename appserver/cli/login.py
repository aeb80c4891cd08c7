"""`appserver login`: store an OpenAI API key, or say whether there is one."""

import argparse
import getpass
import sys
from pathlib import Path

from appserver.config.credentials import MAX_KEY, key_in_environment, refuse_if_forbidden, store_key, stored_key
from appserver.config.home import find_home


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["status"], help="exit with 0 if there is a key, and 1 if not")
    parser.add_argument("--with-api-key", action="store_true", help="read the key from stdin; this is the default")


def run(args: argparse.Namespace) -> int:
    home = find_home()
    if args.action == "status":
        return _status(home)
    from appserver.config.layers import ConfigSource, parse_flags  # Slow, and clients ask for the status often.

    refuse_if_forbidden(ConfigSource(home, parse_flags(args.overrides)).load().values.forced_login_method)
    store_key(home, _read_key())
    print("Successfully logged in", file=sys.stderr)
    return 0


def _status(home: Path) -> int:
    if not (stored_key(home) or key_in_environment()):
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
