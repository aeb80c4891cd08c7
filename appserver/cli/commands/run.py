"""`appserver run`: one turn through the client library."""

import argparse
import codecs
import json
import os
from functools import partial
from pathlib import Path

import anyio

from appserver.cli import config_flags
from appserver.cli.prompt_argument import read_prompt
from appserver.cli.startup import chosen_by_flags, start_serving
from appserver.cli.terminal.queued_output import QueuedOutput
from appserver.cli.terminal.run_view import RunTerminal
from appserver.client import Client, Thread, TurnFailed, TurnResult, mirror_transcript
from appserver.client.client import HELLO, linked
from appserver.client.items import text_of
from appserver.client.transcript import Transcript
from appserver.config.layers import ConfigSource
from appserver.fronts.in_process_server import InProcess, interrupt
from appserver.fronts.signals import WindDown, die_if_terminated
from appserver.protocol.errors import RpcError
from appserver.support.jsons import Json, loads
from appserver.support.tasks import task_group
from appserver.support.text import legible, printable

EXIT_STATUS = {"completed": 0, "failed": 1, "interrupted": 130}


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", type=prompt, help="what to ask; `-` reads it from stdin")
    parser.add_argument("--resume", metavar="THREAD", help="continue it, or start afresh if refused")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_argument(
        "--history",
        metavar="FILE",
        type=history,
        default=[],
        help="chat messages to seed a fresh thread with",
    )
    parser.add_argument("--transcript", metavar="FILE", type=transcript, help="mirror the turn into this file")
    config_flags.add_settings(parser)
    parser.set_defaults(misuse=parser.error)


def run_command(args: argparse.Namespace) -> int:
    source = start_serving(args)
    config_flags.check_features(args)
    if args.resume:
        try:
            args.resume = thread_id(source, args.resume)
        except RpcError as error:
            args.misuse(printable(error.message))
    if args.prompt == "-":
        args.prompt = read_prompt("-")
    queue = QueuedOutput()
    with queue.installed():
        status, received = anyio.run(_run, args, source, queue)
    die_if_terminated(received)
    return status


async def _run(args: argparse.Namespace, source: ConfigSource, queue: QueuedOutput) -> tuple[int, int | None]:
    """The exit status, and any signal that came."""
    terminal = RunTerminal(streaming=not args.json)
    core = InProcess(source, room=queue.room, one_shot=True)
    wind_down = WindDown(core, queue.hurry)
    status = EXIT_STATUS["interrupted"]
    async with task_group() as tasks:
        tasks.start_soon(queue.watch)
        tasks.start_soon(terminal.view.animate)
        async with wind_down.listening(), linked(core, HELLO, terminal.ask) as threads:
            threads.link.watchers.append(terminal.show_warning)
            thread = await _open(Client(threads), args, source, terminal)
            wind_down.interrupt = partial(interrupt, threads.link, thread.id)
            result = await _turn(thread, args.prompt, terminal)
            wind_down.interrupt = None
            status = _report(args, thread, result, terminal)
        tasks.cancel_scope.cancel()
    return status, wind_down.received


async def _open(client: Client, args: argparse.Namespace, source: ConfigSource, terminal: RunTerminal) -> Thread:
    history = _ending_with(args.prompt, args.history)
    thread = await client.resume_or_start(args.resume, history=history, **chosen_by_flags(args, source))
    if thread.resume_error:
        terminal.view.line(f"cannot resume {args.resume}, so starting afresh: {thread.resume_error}")
    terminal.view.line(("thread ", "dim"), thread.id)
    return thread


async def _turn(thread: Thread, prompt: str, terminal: RunTerminal) -> TurnResult:
    try:
        return await thread.run(prompt, on_event=terminal.show)
    except TurnFailed as failure:
        return failure.result


def _report(args: argparse.Namespace, thread: Thread, result: TurnResult, terminal: RunTerminal) -> int:
    view = terminal.view
    mirrored = not args.transcript or _mirror(args.transcript, thread, result, terminal)
    if result.error:
        view.fail(f"the turn failed: {result.error['message']}")
    elif result.status != "completed":
        view.fail(f"the turn was {result.status}")
    if terminal.tokens:
        view.tokens(terminal.tokens)
    view.stop()
    if args.json:
        summary = _summary(thread, result) | {"usage": terminal.tokens}
        print(json.dumps(summary))  # ASCII, so that none of it acts on a terminal.
    return EXIT_STATUS[result.status] if mirrored else 1


def _mirror(path: str, thread: Thread, result: TurnResult, terminal: RunTerminal) -> bool:
    """A failure is reported and not raised, so that the turn's result is still printed."""
    try:
        mirror_transcript(path, result.messages, scope=thread.id)
    except (OSError, ValueError) as error:
        terminal.view.fail(f"the turn is in its thread, but cannot be mirrored into {path}: {error}")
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


def thread_id(source: ConfigSource, given: str) -> str:
    """One that matches nothing is left for the server to refuse. Raises RpcError if several match."""
    from appserver.cli.find_thread import matching_id, with_store

    return with_store(source, lambda store: matching_id(store, given)) or given


def prompt(word: str) -> str:
    if not word.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return legible(word)


def history(name: str) -> list[Json]:
    try:
        messages = _messages(Path(name))
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {name}: {error}") from None
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise argparse.ArgumentTypeError(f"entry {number} of {name} is not a message with a role")
    return messages


def _messages(path: Path) -> list[Json]:
    """A JSON array of messages, one message a line, or a transcript."""
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if data.lstrip().startswith(b"["):
        return list(loads(data))
    messages = []
    for number, line in enumerate(data.splitlines(), 1):
        try:
            record = loads(line) if line.strip() else None
        except ValueError:
            raise ValueError(f"line {number} is not JSON") from None
        if isinstance(record, dict) and record.get("type") == "session":
            return Transcript(data, path).messages
        if record is not None:
            messages.append(record)
    return messages


def transcript(name: str) -> str:
    """A file that is not one, or cannot be written, is refused now, before a turn is spent."""
    path = Path(name).absolute()
    try:
        if path.exists():
            Transcript(path.read_bytes(), path)
        nearest = next(place for place in (path, *path.parents) if place.exists())
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if nearest != path and not nearest.is_dir():
        raise argparse.ArgumentTypeError(f"cannot make {name}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise argparse.ArgumentTypeError(f"{nearest} is not writable")
    return name
