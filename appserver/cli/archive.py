"""`appserver archive`: hide a thread from lists, and keep it."""

import argparse

from appserver.cli import keeping


def add_arguments(parser: argparse.ArgumentParser) -> None:
    keeping.add_thread(parser)


def run(args: argparse.Namespace) -> int:
    thread_id = keeping.set_archived(args, True)
    print(f"Archived session {thread_id}.")
    return 0
