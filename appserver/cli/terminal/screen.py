"""Styled lines on stdout or stderr. rich is imported only where there is a terminal, or colour was asked for."""

import json
import os
import re
import sys
from functools import cached_property
from typing import TYPE_CHECKING, Literal, TextIO

from appserver.support.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Colour = Literal["always", "never", "auto"]
Span = str | tuple[str, str]  # Text, or text and its rich style.

ERASE_LINE = "\r\x1b[2K"


class Screen:
    """A stream that people read. Control characters in any text are spelled out, so none can drive a terminal."""

    def __init__(self, stream: TextIO, colour: Colour = "auto") -> None:
        self._stream = stream
        self.interactive = stream.isatty() and os.environ.get("TERM", "dumb") != "dumb"
        self._coloured = colour == "always" or (
            colour == "auto" and self.interactive and not os.environ.get("NO_COLOR")
        )
        self._has_status = False

    @cached_property
    def console(self) -> "Console":
        from rich.console import Console

        system: Literal["standard"] | None = "standard" if self._coloured else None
        return Console(file=self._stream, color_system=system, no_color=False, highlight=False)

    def line(self, *spans: Span, end: str = "\n") -> None:
        if self._coloured:
            self.write_styled(self._render(_styled(spans)) + end)
        else:
            self.write_styled(printable("".join(map(text_of_span, spans))) + end)

    def row(self, *spans: Span) -> None:
        """On one line, cut to the terminal's width if there is one."""
        if self.interactive:
            self.write_styled(self.fitted(*spans) + "\n")
        else:
            self.line(*map(flattened, spans))

    def hanging(self, label: Span, text: Span) -> None:
        """The text after the label, wrapped at words into the column where it starts."""
        indent = len(text_of_span(label))
        first, *others = self.wrapped(text, less=indent)
        self.write_styled("\n".join([self.styled(label) + first, *(" " * indent + line for line in others), ""]))

    def status(self, *spans: Span) -> None:
        """A row for a terminal, which whatever is written next replaces."""
        self.write_styled(self.fitted(*spans) + "\r")
        self._has_status = True

    def clear_status(self) -> None:
        if self._has_status:
            self.write_styled("")

    def diff(self, text: str, margin: Span = "") -> None:
        """A unified diff, with added lines in green and removed ones in red."""
        in_hunk = False
        for line in printable(text).removesuffix("\n").split("\n"):
            in_hunk = line.startswith("@@") or (in_hunk and line[:1] in " +-\\")
            styles = {"+": "green", "-": "red", "@": "cyan"}
            self.line(margin, (line, styles.get(line[:1], "") if in_hunk else "bold"))

    def styled(self, *spans: Span) -> str:
        return self._render(_styled(spans))

    def wrapped(self, *spans: Span, less: int = 0) -> list[str]:
        """Styled lines that are `less` narrower than the terminal."""
        lines = _styled(spans).wrap(self.console, max(self.console.width - 1 - less, 10), tab_size=4)
        return [self._render(line) for line in lines]

    def fitted(self, *spans: Span) -> str:
        """One styled line, cut to the terminal's width."""
        text = _styled(tuple(map(flattened, spans)))
        text.truncate(self.console.width - 1, overflow="ellipsis")
        return self._render(text)

    def _render(self, text: "Text") -> str:
        with self.console.capture() as capture:
            self.console.print(text, end="", soft_wrap=True)
        return capture.get()

    def write_styled(self, text: str) -> None:
        """Text that has been made printable already, and may have styles."""
        encoding = self._stream.encoding
        erase, self._has_status = ERASE_LINE if self._has_status else "", False
        self._stream.write(erase + text.encode(encoding, "backslashreplace").decode(encoding))
        self._stream.flush()


def text_of_span(span: Span) -> str:
    return span if isinstance(span, str) else span[0]


def flattened(span: Span) -> tuple[str, str]:
    """Printable, and with no line break or tab."""
    text, style = (span, "") if isinstance(span, str) else span
    return re.sub(r"[\n\t]+", " ", printable(text)), style


def _styled(spans: tuple[Span, ...]) -> "Text":
    from rich.text import Text

    parts = ((span, "") if isinstance(span, str) else span for span in spans)
    return Text.assemble(*((printable(text), style) for text, style in parts))


def say(text: str = "") -> None:
    print(printable(text).encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def say_json(value: object, indent: int | None = 2) -> None:
    print(json_for_terminals(json.dumps(value, ensure_ascii=sys.stdout.encoding != "utf-8", indent=indent)))


def json_for_terminals(text: str) -> str:
    """The same JSON, with escapes for the characters that a terminal acts on or that some readers end a line at."""
    return re.sub("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]", lambda found: f"\\u{ord(found[0]):04x}", text)
