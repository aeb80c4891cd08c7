"""`appserver review`: short for `appserver exec review`."""

import argparse

from appserver.cli import exec as exec_command
from appserver.cli import exec_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FLAGS] (--uncommitted | --base BRANCH | --commit SHA | PROMPT)"
    exec_arguments.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    return exec_command.run(args, "review")
