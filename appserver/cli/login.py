"""`appserver login`: store an OpenAI API key, or say whether there is one."""

import argparse
import getpass
import sys
from pathlib import Path

from appserver.config.credentials import MAX_KEY, key_in_environment, store_key, stored_key
from appserver.config.home import find_home


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["status"], help="exit with 0 if there is a key, and 1 if not")
    parser.add_argument("--with-api-key", action="store_true", help="read the key from stdin; this is the default")


def run(args: argparse.Namespace) -> int:
    if args.action == "status":
        return _status(find_home())
    store_key(find_home(), _read_key())
    print("Successfully logged in", file=sys.stderr)
    return 0


def _status(home: Path) -> int:
    source = "auth.json" if stored_key(home) else "OPENAI_API_KEY" if key_in_environment() else None
    # OpenClaw matches these words, up to and with the dash.
    print(f"Logged in using an API key - from {source}" if source else "Not logged in", file=sys.stderr)
    return 0 if source else 1


def _read_key() -> str:
    if not sys.stdin.isatty():
        return sys.stdin.buffer.read(4 * MAX_KEY).decode("utf-8-sig", "replace")
    try:
        return getpass.getpass("API key: ")
    except EOFError:
        return ""
