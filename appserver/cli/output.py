"""Printing. What comes from a thread or a config file must not be able to drive the terminal."""

import json
import re
import shutil
import sys

from appserver.support.text import printable


def say(text: str = "") -> None:
    _print(printable(text))


def say_line(text: str) -> None:
    """On one line, cut to the terminal's width if there is one."""
    line = re.sub(r"[\n\t]+", " ", printable(text))
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 400
    _print(line if len(line) <= width else line[: width - 1] + "…")


def say_json(value: object, indent: int | None = 2) -> None:
    print(json_for_terminals(json.dumps(value, ensure_ascii=sys.stdout.encoding != "utf-8", indent=indent)))


def json_for_terminals(text: str) -> str:
    """The same JSON, with escapes for the characters that a terminal acts on or that some readers end a line at."""
    return re.sub("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _print(text: str) -> None:
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))
