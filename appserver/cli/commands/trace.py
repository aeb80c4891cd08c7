"""`appserver trace`: the file of `APPSERVER_TRACE`, a line for each message."""

import argparse
import itertools
import json
import sys
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from appserver.cli.terminal.screen import Screen
from appserver.support.jsons import Json, loads, to_text

WIDTH = 200  # Of a message's body, unless it is shown whole.


class Entry(NamedTuple):
    """One line of a trace. A line of the wire that was no JSON object has `unparsed` in its `message`."""

    at: datetime
    connection: str
    direction: str
    message: Json

    @property
    def stream(self) -> object:
        """What a delta has in common with the others of its stream. It is unique for any other message."""
        params = self.message.get("params")
        if isinstance(params, dict) and isinstance(params.get("delta"), str):
            return self.connection, self.message.get("method"), params | {"delta": None}
        return object()


def add_trace_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="what a server wrote with APPSERVER_TRACE=FILE")
    parser.add_argument("--full", action="store_true", help="show each message whole, and each delta by itself")


def trace_command(args: argparse.Namespace) -> int:
    screen = Screen(sys.stdout)
    asked: dict[tuple[str, str, str], tuple[str, datetime]] = {}  # Open requests, by connection, direction and id.
    connection, began, damaged = None, None, list[int]()
    with open(args.file, "rb") as file:
        entries = _entries(file, damaged)
        for at, name, direction, message in entries if args.full else _with_deltas_joined(entries):
            began = began or at
            if name != connection:
                screen.line((f"{(connection := name)}, at {at.astimezone():%Y-%m-%d %H:%M:%S}", "bold"))
            request_id = to_text(message["id"]) if "id" in message else None
            label = str(message.get("method", ""))
            if request_id and label:
                asked[name, direction, request_id] = label, at
            elif request := asked.pop((name, "out" if direction == "in" else "in", request_id or ""), None):
                label = f"({request[0]}, {(at - request[1]).total_seconds() * 1000:.0f} ms)"
            screen.line(
                (f"{(at - began).total_seconds():9.3f} ", "dim"),
                ("→ ", "cyan") if direction == "in" else ("← ", "green"),
                (f"#{request_id} " if request_id else "") + label + " ",
                (json.dumps(message, indent=2, ensure_ascii=False), "") if args.full else _body(message),
            )
    if damaged:
        print(f"appserver: {args.file}:{damaged[0]}: not a line of a trace ({len(damaged)} in all)", file=sys.stderr)
    return 1 if damaged else 0


def _entries(lines: Iterable[bytes], damaged: list[int]) -> Iterator[Entry]:
    for number, line in enumerate(lines, 1):
        if line := line.removeprefix(b"\xef\xbb\xbf").strip():
            try:
                fields = loads(line)
                message = fields["message"] if isinstance(fields["message"], dict) else {"unparsed": fields["message"]}
                at = datetime.fromisoformat(fields["at"]).astimezone()
                yield Entry(at, str(fields["connection"]), str(fields["direction"]), message)
            except (ValueError, TypeError, LookupError):
                damaged.append(number)


def _with_deltas_joined(entries: Iterator[Entry]) -> Iterator[Entry]:
    for _, run in itertools.groupby(entries, lambda entry: entry.stream):
        first, *rest = run
        if rest:
            first.message["params"]["delta"] += "".join(entry.message["params"]["delta"] for entry in rest)
        yield first


def _body(message: Json) -> tuple[str, str]:
    member = next((name for name in ("error", "unparsed", "result", "params") if name in message), None)
    text = to_text(_abridged(message[member])) if member else ""
    faulty = member in ("error", "unparsed")
    return (f"{member} " if faulty else "") + text[:WIDTH] + "…" * (len(text) > WIDTH), "red" if faulty else "dim"


def _abridged(value: Any, member: str = "") -> Any:
    """Without what is empty, and with only the end of each id, so that the start of a message says more."""
    if isinstance(value, dict):
        shown = (
            key for key, inner in value.items() if inner not in (None, [], {}) and not key.endswith(("At", "AtMs"))
        )
        return {key: _abridged(value[key], key) for key in shown}
    if isinstance(value, list):
        return list(map(_abridged, value))
    is_long_id = member.endswith(("Id", "id")) and isinstance(value, str) and len(value) > 20
    return f"…{value[-6:]}" if is_long_id else value
