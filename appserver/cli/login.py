"""`appserver login`: store an OpenAI API key, or say whether there is one."""

import argparse
import getpass
import os
import sys

from appserver.config.credentials import store_key, stored_key
from appserver.config.home import find_home


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["status"], help="exit with 0 if there is a key, and 1 if not")
    parser.add_argument("--with-api-key", action="store_true", help="read the key from stdin; this is the default")


def run(args: argparse.Namespace) -> int:
    """Clients read these words on stderr."""
    if args.action == "status":
        source = (
            "" if stored_key(find_home()) else " (from OPENAI_API_KEY)" if os.environ.get("OPENAI_API_KEY") else None
        )
        print("Not logged in" if source is None else f"Logged in using an API key{source}", file=sys.stderr)
        return int(source is None)
    typed = (
        getpass.getpass("API key: ")
        if sys.stdin.isatty()
        else sys.stdin.buffer.read(1 << 16).decode("utf-8-sig", "replace")
    )
    store_key(find_home(), typed)
    print("Successfully logged in", file=sys.stderr)
    return 0
