"""How much of a tool's output the model is given."""

import os
from typing import NamedTuple

from appserver.environment.environment import MAX_FILE, Environment
from appserver.providers.models.catalog import is_known
from appserver.support.jsons import Json
from appserver.support.text import BYTES_PER_TOKEN, tokens, truncation_notice
from appserver.tools.call import Configured
from appserver.tools.tools_for_model import is_short

USUAL_TOKENS = 12_250  # With the lines around it, 50 KB.


class Budget(NamedTuple):
    """The most output that the model gets from one call."""

    size: int  # In bytes.
    in_chars: bool = False  # How what is cut is counted.
    terse: bool = False  # Whether a command's report does without the lines that a small model has no use for.

    def holds(self, text: str) -> bool:
        return len(text.encode()) <= self.size

    def fit(self, text: str, size: int, lines: int, file: str | None = None, first_line: int = 1) -> str:
        """`size` and `lines` are those of the whole output, of which `text` may hold only the ends.

        `file` says where the model can find the rest. `first_line` is the line there at which this output starts.
        """
        if self.holds(text):
            return text
        head, tail = _ends(text, self.size)
        cut = max(size, len(text)) - len(head.encode()) - len(tail.encode())
        marker = f"…{cut} chars truncated…" if self.in_chars else f"…{tokens(cut)} tokens truncated…"
        notice = truncation_notice(size, lines)
        if file:
            start = first_line + head.count("\n")
            end = max(start, first_line + lines - 1 - tail.count("\n") - (tail[-1:] not in "\n"))
            notice = f"{notice.rstrip()}\n{file} Lines {start} to {end} of it are left out here.\n\n"
        return notice + head + marker + ("\n" if head.endswith("\n") else "") + tail


def output_budget(host: Configured, asked_tokens: int | None = None) -> Budget:
    """No one output may take much of the window."""
    window = host.provider.abilities(host.settings.model).window
    limit = host.config.values.tool_output_token_limit
    usual, most = (min(USUAL_TOKENS, window // 8), window // 4) if limit is None else (limit, limit)
    if asked_tokens is None:
        return Budget(BYTES_PER_TOKEN * usual, in_chars=not is_known(host.settings.model), terse=is_short(host))
    return Budget(BYTES_PER_TOKEN * max(0, min(asked_tokens, most)), terse=is_short(host))


async def fitted_and_kept(host: Configured, environment: Environment, parts: list[Json]) -> str | list[Json]:
    """`fitted`. What it cuts is kept in a file, if the thread has tools that could read one."""
    texts = [part["text"].encode() for part in parts if "text" in part]
    if sum(map(len, texts)) <= _shared_room(host) or not host.settings.has_environment:
        return fitted(host, parts)
    whole = b"\n".join(texts)
    try:
        path = await environment.keep_output(os.urandom(6).hex(), whole[:MAX_FILE])
    except OSError:
        return fitted(host, parts)
    return fitted(host, parts, whereabouts(path, len(whole)))


def whereabouts(path: str, size: int) -> str:
    """What the model is told of the file that keeps an output of this size."""
    extent = "The whole output is" if size <= MAX_FILE else f"The first {MAX_FILE >> 20} MiB of output are"
    return f"{extent} in `{path}`."


def fitted(host: Configured, parts: list[Json], file: str | None = None) -> str | list[Json]:
    """Text and image parts as one output. The texts share a budget."""
    left, line = _shared_room(host), 1
    kept = []
    for part in parts:
        if "text" in part:
            text, size = part["text"], len(part["text"].encode())
            lines = text.count("\n") + (not text.endswith("\n"))
            kept.append({"type": "input_text", "text": Budget(left).fit(text, size, lines, file, line)})
            left, line = max(0, left - size), line + text.count("\n") + 1
        else:
            kept.append(part)
    return "".join(part["text"] for part in kept) if len(kept) < 2 and all("text" in p for p in kept) else kept


def _shared_room(host: Configured) -> int:
    return output_budget(host).size * 6 // 5  # A fifth more, for the framing of the parts.


def _ends(text: str, size: int) -> tuple[str, str]:
    """Half of the size from each end, in whole lines unless that would give up most of the half."""
    data, half = text.encode(), size // 2
    head_end, tail_start = half, len(data) - half
    if (line_end := data.rfind(b"\n", half // 2, half)) >= 0:
        head_end = line_end + 1
    if (line_end := data.find(b"\n", tail_start - 1, tail_start + half // 2)) >= 0:
        tail_start = line_end + 1
    return data[:head_end].decode(errors="ignore"), data[tail_start:].decode(errors="ignore")
