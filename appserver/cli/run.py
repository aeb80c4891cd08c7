"""`appserver run`: one turn through the client library."""

import argparse
import contextlib
import json
import signal
from collections.abc import AsyncIterator

import anyio

from appserver.cli import run_arguments as checked
from appserver.cli.terminal import Terminal, write_out
from appserver.client import Client, ServerExited, Thread, TurnFailed, TurnResult, mirror_transcript
from appserver.client.client import attached
from appserver.client.items import text_of
from appserver.config.home import find_home
from appserver.config.layers import ConfigSource, parse_flags
from appserver.fronts.core import InProcess
from appserver.support.jsons import Json
from appserver.support.tasks import task_group

EXIT_STATUS = {"completed": 0, "failed": 1, "interrupted": 130}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", type=checked.prompt, help="what to ask")
    parser.add_argument(
        "--resume", metavar="THREAD", type=checked.thread_id, help="continue it, or start afresh if refused"
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_argument(
        "--history",
        metavar="FILE",
        type=checked.history,
        default=[],
        help="chat messages to seed a fresh thread with",
    )
    parser.add_argument("--transcript", metavar="FILE", type=checked.transcript, help="mirror the turn into this file")


def run(args: argparse.Namespace) -> int:
    return anyio.run(_run, args)


async def _run(args: argparse.Namespace) -> int:
    terminal = Terminal(streaming=not args.json)
    core = InProcess(ConfigSource(find_home(), parse_flags(args.overrides)))
    async with attached(core, terminal.ask) as client, _showing_warnings(client, terminal):
        thread = await client.resume_or_start(args.resume, history=_ending_with(args.prompt, args.history))
        if thread.resume_error:
            terminal.note(f"cannot resume {args.resume}, so starting afresh: {thread.resume_error}")
        terminal.note(f"thread {thread.id}")
        result = await _turn(thread, args.prompt, terminal)
        mirrored = not args.transcript or _mirror(args.transcript, thread, result, terminal)
    if args.json:
        write_out(json.dumps(_summary(thread, result)) + "\n")  # ASCII, so that none of it acts on a terminal.
    if result.error:
        terminal.note(f"the turn failed: {result.error['message']}")
    elif result.status != "completed":
        terminal.note(f"the turn was {result.status}")
    return EXIT_STATUS[result.status] if mirrored else 1


@contextlib.asynccontextmanager
async def _showing_warnings(client: Client, terminal: Terminal) -> AsyncIterator[None]:
    with client.events() as events:
        async with task_group() as tasks:
            tasks.start_soon(terminal.show_warnings, events)
            yield
            tasks.cancel_scope.cancel()


async def _turn(thread: Thread, prompt: str, terminal: Terminal) -> TurnResult:
    with anyio.open_signal_receiver(signal.SIGINT) as ctrl_c:
        async with task_group() as tasks:
            tasks.start_soon(_interrupt_on, ctrl_c, thread)
            try:
                result = await thread.run(prompt, on_event=terminal.show)
            except TurnFailed as failure:
                result = failure.result
            tasks.cancel_scope.cancel()
    return result


async def _interrupt_on(ctrl_c: AsyncIterator[signal.Signals], thread: Thread) -> None:
    """The turn still comes to its end, so what it did is reported. A second Ctrl-C does not wait for that."""
    await anext(ctrl_c)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with contextlib.suppress(ServerExited):  # The turn's own call raises it too.
        await thread.interrupt()


def _mirror(path: str, thread: Thread, result: TurnResult, terminal: Terminal) -> bool:
    """A failure is reported and not raised, so that the turn's result is still printed."""
    try:
        mirror_transcript(path, result.messages, scope=thread.id)
    except (OSError, ValueError) as error:
        terminal.note(f"the turn is in its thread, but cannot be mirrored into {path}: {error}")
        return False
    return True


def _summary(thread: Thread, result: TurnResult) -> Json:
    return {
        "threadId": thread.id,
        "resumed": thread.resumed,
        "turnId": result.turn_id,
        "status": result.status,
        "error": result.error,
        "text": result.text,
        "messages": result.messages,
    }


def _ending_with(prompt: str, history: list[Json]) -> list[Json]:
    """The file may end with the prompt already, as the library expects, or stop short of it."""
    if history and history[-1].get("role") == "user" and text_of(history[-1].get("content")).strip() == prompt.strip():
        return history
    return [*history, {"role": "user", "content": prompt}]
