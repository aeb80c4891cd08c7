"""`appserver unarchive`: bring an archived thread back."""

import argparse

from appserver.cli import keeping


def add_arguments(parser: argparse.ArgumentParser) -> None:
    keeping.add_thread(parser)


def run(args: argparse.Namespace) -> int:
    thread_id = keeping.set_archived(args, False)
    print(f"Unarchived session {thread_id}.")
    return 0
