"""Printing. What comes from a thread or a config file must not be able to drive the terminal."""

import json
import re
import sys

from appserver.support.text import printable


def say(text: str = "") -> None:
    print(printable(text).encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def say_json(value: object, indent: int | None = 2) -> None:
    print(json_for_terminals(json.dumps(value, ensure_ascii=sys.stdout.encoding != "utf-8", indent=indent)))


def json_for_terminals(text: str) -> str:
    """The same JSON, with escapes for the characters that a terminal acts on or that some readers end a line at."""
    return re.sub("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]", lambda found: f"\\u{ord(found[0]):04x}", text)
