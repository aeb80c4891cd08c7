"""A prompt, from an argument, from stdin, or from both."""

import os
import select
import stat
import sys

from appserver.config.text_files import decoded
from appserver.protocol.errors import RpcError
from appserver.support.lines import MAX_LINE
from appserver.support.text import legible

STDIN = 0
SILENT_SOCKET = 2.0  # Seconds. Node leaves its children a socket that it may never write to or close.
SILENT_PIPE = 5.0


def read_prompt(word: str | None) -> str:
    """The argument, or stdin if that is `-` or missing."""
    if word is None and os.isatty(STDIN):
        raise RpcError("there is no prompt; give it as an argument, or pipe it in")
    text = _read_stdin() if word in (None, "-") else legible(word or "")
    if not text.strip():
        raise RpcError("there is no prompt: stdin is empty" if word in (None, "-") else "the prompt is empty")
    return text


def with_stdin(prompt: str) -> str:
    """The prompt, and after it whatever was piped in."""
    if not sys.stdin or os.isatty(STDIN):
        return prompt
    if stat.S_ISSOCK(os.fstat(STDIN).st_mode) and _silent_for(SILENT_SOCKET):
        print(f"appserver: stdin has been silent for {SILENT_SOCKET:g} s, so it is left out", file=sys.stderr)
        return prompt
    if _silent_for(SILENT_PIPE):
        print("appserver: waiting for stdin to end; if nothing is piped in, add </dev/null", file=sys.stderr)
    piped = _read_stdin()
    if not piped.strip():
        return prompt
    piped = piped.removesuffix("\n")
    return f"{prompt}\n\n<stdin>\n{piped}\n</stdin>"


def _silent_for(seconds: float | None) -> bool:
    return not select.select([STDIN], [], [], seconds)[0]


def _read_stdin() -> str:
    data = bytearray()
    while sys.stdin and not _silent_for(None) and (piece := os.read(STDIN, 1 << 16)):  # It may be non-blocking.
        data += piece
        if len(data) > MAX_LINE:
            raise RpcError(f"stdin is over {MAX_LINE >> 20} MiB, which is too long for a prompt")
    return decoded(bytes(data))
