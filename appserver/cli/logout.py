"""`appserver logout`."""

import argparse
import sys

from appserver.config.credentials import forget_key, key_in_environment
from appserver.config.home import find_home


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    forget_key(find_home())
    print("Logged out, but OPENAI_API_KEY is still set" if key_in_environment() else "Logged out", file=sys.stderr)
    return 0
