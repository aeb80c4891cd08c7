"""`appserver delete`: remove a thread and its sub-agents for good."""

import argparse
import os
import sys

from appserver.cli import keeping
from appserver.cli.screen import Screen
from appserver.cli.startup import config_source
from appserver.cli.stored import thread_id_of, title, with_store
from appserver.protocol.errors import RpcError
from appserver.rollout.summary import summarize


def add_arguments(parser: argparse.ArgumentParser) -> None:
    keeping.add_thread(parser)
    parser.add_argument("--force", action="store_true", help="do not ask; THREAD must be an id or a short id")


def run(args: argparse.Namespace) -> int:
    thread_id = thread_id_of(config_source(args), args.thread)
    if args.force and args.thread.lower() not in thread_id:  # A name may have passed to another thread.
        raise RpcError(f"--force takes an id and not a name; `{args.thread}` is {thread_id}")
    if not args.force and not _confirmed(args, thread_id):
        print("Nothing was deleted.", file=sys.stderr)
        return 1
    keeping.request(args, "thread/delete", thread_id)
    print(f"Deleted session {thread_id}.")
    return 0


def _confirmed(args: argparse.Namespace, thread_id: str) -> bool:
    if not os.isatty(0):
        raise RpcError("there is no terminal to confirm at; pass --force to delete without being asked")
    summary = summarize(with_store(config_source(args), lambda store: store.view(thread_id)))
    screen = Screen(sys.stderr)
    screen.row((f"{thread_id}  ", "dim"), title(summary))
    screen.line("Delete it and its sub-agents for good? [y/N] ", end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")
