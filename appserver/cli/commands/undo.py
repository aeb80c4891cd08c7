"""`appserver diff`, `undo` and `redo`: show or take back what a thread did to the files. The conversation stays."""

import argparse
import os
import sys
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

import anyio

from appserver.cli import find_thread
from appserver.cli.startup import start_serving
from appserver.cli.terminal.formatting import print_diff, progress
from appserver.cli.terminal.screen import Screen
from appserver.client.client import attached
from appserver.client.errors import ThreadBusy
from appserver.client.pages import Ask
from appserver.config.layers import ConfigSource
from appserver.fronts.in_process_server import InProcess
from appserver.fronts.last_change import (
    OnConflict,
    beyond_the_text,
    last_diff,
    not_taken_back,
    restored,
    undo_last,
    why_nothing,
)
from appserver.fronts.last_thread import latest_thread
from appserver.protocol.errors import RpcError
from appserver.support.jsons import Json

Question = Callable[[Ask, str], Awaitable[Json | None]]  # Takes a thread's id.

_STYLES = {"add": "green", "update": "yellow", "delete": "red"}


def add_undo_arguments(parser: argparse.ArgumentParser) -> None:
    add_thread(parser)
    parser.add_argument("-n", "--dry-run", action="store_true", help="say what would change, and change nothing")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("-f", "--force", action="store_true", help="overwrite later changes; `redo` brings them back")
    choice.add_argument("--skip", action="store_true", help="leave the files that conflict, and take back the rest")


def undo_command(args: argparse.Namespace) -> int:
    choice: OnConflict = "force" if args.force else "skipConflicts" if args.skip else None
    if not (result := ask_core(args, partial(undo_last, on_conflict=choice, dry_run=args.dry_run))):
        raise RpcError("nothing to undo: no turn of the thread has changes left in the files")
    forcing = (
        "--skip leaves them and takes back the rest. --force overwrites them, and `appserver redo` brings them back."
    )
    status = report(
        result, "Move them out of the way, or use --skip." if args.force else forcing, args.dry_run, args.skip
    )
    if reason := why_nothing(result):
        passed = "The next undo takes the turn before it." if choice else "--skip passes over that turn."
        Screen(sys.stderr).line(
            f"appserver: nothing was changed, as {reason}. {'' if args.dry_run else passed}".strip()
        )
        return int(not choice)
    return status


def add_redo_arguments(parser: argparse.ArgumentParser) -> None:
    add_thread(parser)
    parser.add_argument("-f", "--force", action="store_true", help="overwrite later changes; `undo` brings them back")


def redo_command(args: argparse.Namespace) -> int:
    result = ask_core(args, partial(_redo, force=args.force))
    assert result
    forcing = "--force overwrites them, and `appserver undo` brings them back."
    return report(result, "Move them out of the way, and try again." if args.force else forcing)


async def _redo(ask: Ask, thread_id: str, force: bool) -> Json:
    return dict(await ask("thread/files/redo", {"threadId": thread_id, "force": force}))


def add_diff_arguments(parser: argparse.ArgumentParser) -> None:
    add_thread(parser)
    parser.add_argument("--all", action="store_true", help="show what all of the thread's turns add up to")


def diff_command(args: argparse.Namespace) -> int:
    result = ask_core(args, _whole_diff if args.all else last_diff)
    if not result or not (result["files"] or any(beyond_the_text(result))):
        print("appserver: the thread has changed no file, or all that it did has been undone", file=sys.stderr)
        return 0
    print_diff(result["diff"])
    _note(beyond_the_text(result))
    if result["truncated"]:
        print("appserver: the diff is too long, and its last files are missing", file=sys.stderr)
    return int(result["truncated"])


async def _whole_diff(ask: Ask, thread_id: str) -> Json:
    return dict(await ask("thread/files/diff", {"threadId": thread_id}))


def add_thread(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("thread", metavar="THREAD", nargs="?", help="an id or name; by default this folder's latest")


def ask_core(args: argparse.Namespace, question: Question) -> Json | None:
    source = start_serving(args)
    thread_id = find_thread.thread_id_of(source, args.thread) if args.thread else None
    with progress("Looking at the files"):
        return anyio.run(_ask, source, thread_id, question)


def report(result: Json, way_on: str, dry_run: bool = False, skipping: bool = False) -> int:
    """Print the result of a restore or a redo, and return the exit status. `way_on` is advice for a conflict."""
    if result["applied"] or dry_run:
        screen = Screen(sys.stdout)
        for kind, done, path in restored(result):
            screen.line((f"{'would be ' if dry_run else ''}{done}: ", _STYLES[kind]), path)
    _note(not_taken_back(result))
    if skipping:
        _note(("left as it is", path) for path in result["conflicts"])
    if result["applied"] or skipping or not result["conflicts"]:
        return 0
    screen = Screen(sys.stderr)
    for path in result["conflicts"]:
        screen.line(("conflict: ", "red"), path)
    screen.line(f"appserver: nothing was changed, as those may hold your work, or another thread's. {way_on}")
    return 1


def _note(notes: Iterable[tuple[str, str]]) -> None:
    screen = Screen(sys.stderr)
    for words, path in notes:
        screen.line((f"{words}: ", "dim"), path)


async def _ask(source: ConfigSource, thread_id: str | None, question: Question) -> Json | None:
    async with attached(InProcess(source)) as client:
        try:
            return await question(client.request, thread_id or await _latest(client.request))
        except ThreadBusy:
            raise RpcError("the thread is open in another program: undo there, or close it first") from None


async def _latest(ask: Ask) -> str:
    folder = os.getcwd()
    if thread_id := await latest_thread(ask, folder):
        return thread_id
    raise RpcError(f"no thread has worked in {folder}; name one, which `appserver threads` lists")
