"""`appserver archive`, `unarchive` and `delete`. They ask the core, which takes sub-agents along."""

import argparse
import contextlib
import os
import sys
from dataclasses import replace

import anyio

from appserver.cli.find_thread import EVERYTHING, thread_id_of, title, with_store
from appserver.cli.startup import config_source, start_serving
from appserver.cli.terminal.screen import Screen
from appserver.client import Client
from appserver.client.client import attached
from appserver.fronts.in_process_server import InProcess
from appserver.protocol.errors import RpcError
from appserver.rollout.summary import summarize


def add_archive_arguments(parser: argparse.ArgumentParser) -> None:
    add_thread(parser)


def archive_command(args: argparse.Namespace) -> int:
    thread_id = set_archived(args, True)
    print(f"Archived session {thread_id}.")
    return 0


def add_unarchive_arguments(parser: argparse.ArgumentParser) -> None:
    add_thread(parser)


def unarchive_command(args: argparse.Namespace) -> int:
    thread_id = set_archived(args, False)
    print(f"Unarchived session {thread_id}.")
    return 0


def add_delete_arguments(parser: argparse.ArgumentParser) -> None:
    add_thread(parser)
    parser.add_argument("--force", action="store_true", help="do not ask; THREAD must be an id or a short id")


def delete_command(args: argparse.Namespace) -> int:
    thread_id = thread_id_of(config_source(args), args.thread)
    if args.force and args.thread.lower() not in thread_id:  # A name may have passed to another thread.
        raise RpcError(f"--force takes an id and not a name; `{args.thread}` is {thread_id}")
    if not args.force and not _confirmed(args, thread_id):
        print("Nothing was deleted.", file=sys.stderr)
        return 1
    request(args, "thread/delete", thread_id)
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


def add_thread(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("thread", metavar="THREAD", help="its id, its short id, or its name")


def core(args: argparse.Namespace) -> contextlib.AbstractAsyncContextManager[Client]:
    return attached(InProcess(start_serving(args)))


def request(args: argparse.Namespace, method: str, thread_id: str) -> None:
    async def ask() -> None:
        async with core(args) as client:
            await client.request(method, {"threadId": thread_id})

    anyio.run(ask)


def set_archived(args: argparse.Namespace, archived: bool) -> str:
    """Returns the thread's id."""
    source = config_source(args)
    thread_id = thread_id_of(source, args.thread)
    # The core would say only that it finds no such thread.
    if with_store(source, lambda store: store.select(replace(EVERYTHING, id_part=thread_id, archived=archived))):
        raise RpcError(f"thread {thread_id} is {'already' if archived else 'not'} archived")
    request(args, "thread/archive" if archived else "thread/unarchive", thread_id)
    return thread_id
