"""`appserver prune`: show the threads that have not been used for a while, and delete them if told to."""

import argparse
import contextlib
import os
import sys
import time
from dataclasses import replace
from typing import NamedTuple

import anyio

from appserver.cli.commands import archive_delete
from appserver.cli.find_thread import EVERYTHING, every_thread, families, short_ids, title, with_store
from appserver.cli.startup import config_source
from appserver.cli.terminal import formatting
from appserver.cli.terminal.formatting import print_table, progress
from appserver.cli.terminal.screen import say
from appserver.protocol.errors import RpcError
from appserver.rollout.summary import Summary
from appserver.store.store import NotStored, Store
from appserver.support.text import printable


class OldThread(NamedTuple):
    """One to delete. Its time and size cover its sub-agents, which go with it."""

    id: str
    short_id: str
    title: str
    updated_at: int
    size: int


def add_prune_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--older-than",
        type=formatting.duration,
        required=True,
        metavar="AGE",
        help="unused for this long, as 30d or 1y",
    )
    parser.add_argument("--archived", action="store_true", help="only archived threads")
    parser.add_argument("--force", action="store_true", help="delete them; without this they are only listed")


def prune_command(args: argparse.Namespace) -> int:
    old = with_store(config_source(args), lambda store: _find(store, args))
    if not old:
        say("No thread is that old.")
        return 0
    if args.force:
        refusals = anyio.run(_delete, args, old)
        for thread_id, reason in refusals.items():
            print(f"appserver: {thread_id} is kept: {printable(reason)}", file=sys.stderr)
        say("Deleted {}, and freed {}.".format(*_totals([thread for thread in old if thread.id not in refusals])))
        return 1 if refusals else 0
    rows = [
        [
            thread.short_id,
            time.strftime("%Y-%m-%d", time.localtime(thread.updated_at)),
            formatting.size(thread.size),
            thread.title,
        ]
        for thread in old
    ]
    print_table(["ID", "LAST USED", "SIZE", "TITLE"], rows, right=["SIZE"])
    say("\nDeleting {} would free {}. Add --force to do it.".format(*_totals(old)))
    return 0


async def _find(store: Store, args: argparse.Namespace) -> list[OldThread]:
    """Newest first, since a fork may need the older thread that it was made from."""
    summaries = await every_thread(store)
    short = short_ids(summary.thread["id"] for summary in summaries)
    wanted = await store.select(replace(EVERYTHING, archived=True)) if args.archived else summaries
    grouped = families(summaries)
    candidates = []
    for summary in sorted(wanted, key=lambda summary: summary.created_at, reverse=True):
        if family := grouped.get(summary.thread["id"]):
            updated_at = max(member.thread["updatedAt"] for member in family)
            if updated_at < time.time() - args.older_than:
                candidates.append((family, updated_at))
    old = []
    with progress("Measuring the threads", len(candidates)) as advance:
        for family, updated_at in candidates:
            thread_id = family[0].thread["id"]
            size = sum([await _size(store, member) for member in family])
            old.append(OldThread(thread_id, short[thread_id], title(family[0]), updated_at, size))
            advance()
    return old


async def _size(store: Store, summary: Summary) -> int:
    """That of its file, if the store keeps it in one. Otherwise the thread has to be read."""
    with contextlib.suppress(NotStored, FileNotFoundError):  # Another process has just deleted it.
        if path := summary.thread["path"]:
            return os.path.getsize(path)
        return (await store.view(summary.thread["id"])).log.size
    return 0


async def _delete(args: argparse.Namespace, old: list[OldThread]) -> dict[str, str]:
    """Returns the reason for each thread that stays, such as one that a server has open."""
    refusals = {}
    async with archive_delete.core(args) as client:
        with progress("Deleting", len(old)) as advance:
            for thread in old:
                try:
                    await client.request("thread/delete", {"threadId": thread.id})
                except RpcError as error:
                    refusals[thread.id] = error.message
                advance()
    return refusals


def _totals(threads: list[OldThread]) -> tuple[str, str]:
    return formatting.counted(len(threads), "thread"), formatting.size(sum(thread.size for thread in threads))
