"""`appserver diff`: what a thread's last turn that changed files did to them."""

import argparse
import sys

from appserver.cli import undoing
from appserver.cli.display import print_diff
from appserver.fronts.undoing import Ask, last_diff
from appserver.support.jsons import Json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    undoing.add_thread(parser)
    parser.add_argument("--all", action="store_true", help="show what all of the thread's turns add up to")


def run(args: argparse.Namespace) -> int:
    result = undoing.ask_core(args, _whole_diff if args.all else last_diff)
    if not result or not (result["files"] or result["leftOut"]):
        print("appserver: the thread has changed no file", file=sys.stderr)
        return 0
    print_diff(result["diff"])
    undoing.note_left_out(result)
    if result["truncated"]:
        print("appserver: the diff is too long, and its last files are missing", file=sys.stderr)
    return int(result["truncated"])


async def _whole_diff(ask: Ask, thread_id: str) -> Json:
    return dict(await ask("thread/files/diff", {"threadId": thread_id}))
