"""What `diff`, `undo` and `redo` share: finding the thread, asking the core about it, and reporting a restore."""

import argparse
import os
import sys
from collections.abc import Awaitable, Callable

import anyio

from appserver.cli import stored
from appserver.cli.display import progress
from appserver.cli.screen import Screen
from appserver.cli.startup import start_serving
from appserver.client.client import attached
from appserver.config.layers import ConfigSource
from appserver.fronts.core import InProcess
from appserver.fronts.latest import latest_thread
from appserver.fronts.undoing import RESTORED, Ask
from appserver.protocol.errors import RpcError
from appserver.support.jsons import Json

Question = Callable[[Ask, str], Awaitable[Json | None]]  # Takes a thread's id.

_STYLES = {"add": "green", "update": "yellow", "delete": "red"}


def add_thread(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("thread", metavar="THREAD", nargs="?", help="an id or name; by default this folder's latest")


def ask_core(args: argparse.Namespace, question: Question) -> Json | None:
    source = start_serving(args)
    thread_id = stored.thread_id_of(source, args.thread) if args.thread else None
    with progress("Looking at the files"):
        return anyio.run(_ask, source, thread_id, question)


def report(result: Json, way_on: str, dry_run: bool = False) -> int:
    """Print the result of a restore or a redo, and return the exit status. `way_on` is advice for a conflict."""
    if result["applied"] or dry_run:
        screen = Screen(sys.stdout)
        for file in result["files"]:
            done = f"{'would be ' if dry_run else ''}{RESTORED[file['kind']]}"
            screen.line((f"{done}: ", _STYLES[file["kind"]]), file["path"])
    note_left_out(result)
    if result["applied"] or not result["conflicts"]:
        return 0
    screen = Screen(sys.stderr)
    for path in result["conflicts"]:
        screen.line(("conflict: ", "red"), path)
    screen.line(f"appserver: nothing was changed, as you or another thread have changed those files too. {way_on}")
    return 1


def note_left_out(result: Json) -> None:
    for path in result["leftOut"]:
        Screen(sys.stderr).line(("changed, but not in the snapshots: ", "dim"), path)


async def _ask(source: ConfigSource, thread_id: str | None, question: Question) -> Json | None:
    async with attached(InProcess(source)) as client:
        try:
            return await question(client.request, thread_id or await _latest(client.request))
        except RpcError as error:
            if "active writer" not in error.message:
                raise
            raise RpcError("the thread is open in another program: undo there, or close it first") from None


async def _latest(ask: Ask) -> str:
    folder = os.getcwd()
    if thread_id := await latest_thread(ask, folder):
        return thread_id
    raise RpcError(f"no thread has worked in {folder}; name one, which `appserver threads` lists")
