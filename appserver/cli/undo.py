"""`appserver undo`: take back the changes of a thread's last turn that changed files. The conversation stays."""

import argparse
from functools import partial

from appserver.cli import undoing
from appserver.fronts.undoing import undo_last
from appserver.protocol.errors import RpcError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    undoing.add_thread(parser)
    parser.add_argument("-n", "--dry-run", action="store_true", help="say what would change, and change nothing")
    parser.add_argument("-f", "--force", action="store_true", help="overwrite later changes; `redo` brings them back")


def run(args: argparse.Namespace) -> int:
    if not (result := undoing.ask_core(args, partial(undo_last, force=args.force, dry_run=args.dry_run))):
        raise RpcError("nothing to undo: no turn of the thread has changes left in the files")
    forcing = "--force overwrites them, and `appserver redo` would bring them back."
    return undoing.report(result, "Move them out of the way, and try again." if args.force else forcing, args.dry_run)
