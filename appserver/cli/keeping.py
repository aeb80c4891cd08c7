"""What `archive`, `unarchive`, `delete` and `prune` share. They ask the core, which takes sub-agents along."""

import argparse
import contextlib
from dataclasses import replace

import anyio

from appserver.cli.startup import config_source, start_serving
from appserver.cli.stored import EVERYTHING, thread_id_of, with_store
from appserver.client import Client
from appserver.client.client import attached
from appserver.fronts.core import InProcess
from appserver.protocol.errors import RpcError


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
