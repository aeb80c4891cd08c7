"""`appserver redo`: take back a thread's last undo."""

import argparse

from appserver.cli import undoing
from appserver.fronts.undoing import Ask
from appserver.support.jsons import Json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    undoing.add_thread(parser)


def run(args: argparse.Namespace) -> int:
    result = undoing.ask_core(args, _redo)
    assert result
    return undoing.report(result, "Take those changes out, and try again.")


async def _redo(ask: Ask, thread_id: str) -> Json:
    return dict(await ask("thread/files/redo", {"threadId": thread_id}))
