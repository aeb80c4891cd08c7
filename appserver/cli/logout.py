"""`appserver logout`."""

import argparse
import sys

from appserver.config.credentials import forget_key
from appserver.config.home import find_home


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    forget_key(find_home())
    print("Logged out", file=sys.stderr)
    return 0
