"""Reading and checking the arguments of `appserver run`, before a turn is spent on them."""

import argparse
import codecs
import os
from pathlib import Path

from appserver.cli.prompts import from_argument
from appserver.client.transcript import Transcript
from appserver.config.layers import ConfigSource
from appserver.support.jsons import Json, loads


def thread_id(source: ConfigSource, given: str) -> str:
    """One that matches nothing is left for the server to refuse. Raises RpcError if several match."""
    from appserver.cli.stored import matching_id, with_store

    return with_store(source, lambda store: matching_id(store, given)) or given


def prompt(word: str) -> str:
    if not word.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return from_argument(word)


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
