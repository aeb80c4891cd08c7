"""How much of a tool's output the model is given."""

from typing import NamedTuple

from appserver.providers.models.catalog import is_known
from appserver.support.jsons import Json
from appserver.support.text import BYTES_PER_TOKEN, cut_middle, tokens, truncated, truncation_notice
from appserver.tools.call import Configured
from appserver.tools.fit import is_short


class Budget(NamedTuple):
    """The most output that the model gets from one call."""

    size: int  # In bytes.
    in_chars: bool = False  # How what is cut is counted.
    terse: bool = False  # Whether a command's report does without the lines that a small model has no use for.

    def fit(self, text: str, size: int, lines: int) -> str:
        """`size` and `lines` are those of the whole output, of which `text` may hold only the ends."""
        if len(text.encode()) <= self.size:
            return text
        cut = max(size, len(text)) - self.size
        marker = f"…{cut} chars truncated…" if self.in_chars else f"…{tokens(cut)} tokens truncated…"
        return truncation_notice(size, lines) + cut_middle(text, self.size, marker)


def output_budget(host: Configured, asked_tokens: int | None = None) -> Budget:
    """No one output may take much of the window."""
    known = is_known(host.settings.model)
    cap = host.config.values.tool_output_token_limit
    if cap is None:
        cap = min(10_000 if known else 2_500, host.provider.abilities(host.settings.model).window // 6)
    if asked_tokens is not None and asked_tokens < cap:
        return Budget(BYTES_PER_TOKEN * max(0, asked_tokens), terse=is_short(host))
    return Budget(BYTES_PER_TOKEN * cap, in_chars=not known, terse=is_short(host))


def fitted(host: Configured, parts: list[Json]) -> str | list[Json]:
    """Text and image parts as one output. The texts share a budget, with a fifth more for their framing."""
    left = output_budget(host).size * 6 // 5
    kept = []
    for part in parts:
        if "text" in part:
            kept.append({"type": "input_text", "text": truncated(part["text"], left)})
            left = max(0, left - len(part["text"].encode()))
        else:
            kept.append(part)
    return "".join(part["text"] for part in kept) if len(kept) < 2 and all("text" in p for p in kept) else kept
