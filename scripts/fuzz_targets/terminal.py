"""What a model's text becomes at a terminal."""

import io
import re

from rich.console import Console

from appserver.cli.terminal.markdown import MarkdownStream
from scripts.fuzz_targets.inputs import target


@target("\x10# a\n\n- b `c`\n  1. *d* &#27;[0m\n\n| a |\n|-|\n| b |\n\n```py\nx\n```\n> [a](b) <c:d> ~~e~~\n")
def markdown(data):
    """Any text can be drawn, as it arrives, and none of it acts on the terminal."""
    size, text = data[0] % 40 + 1 if data else 1, data[1:].decode(errors="replace")
    stream, lines = MarkdownStream(Console(file=io.StringIO(), width=40, color_system=None)), []
    for at in range(0, len(text), size):
        stream.add(text[at : at + size])
        lines += stream.settled() + stream.unsettled
    assert not re.search("[\0-\x08\x0a-\x1f\x7f-\x9f]", "".join(lines + stream.finish()))
