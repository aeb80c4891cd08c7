"""How much of a tool's output the model is given."""

from appserver.providers.catalog import is_known
from appserver.support.jsons import Json
from appserver.support.text import BYTES_PER_TOKEN, truncated
from appserver.tools.host import Host


def output_budget(host: Host, asked_tokens: int | None = None) -> int:
    """In bytes. A model that we do not know may have a small window."""
    cap = host.config.values.tool_output_token_limit
    if cap is None:
        cap = 10_000 if is_known(host.settings.model) else 2_500
    return BYTES_PER_TOKEN * (cap if asked_tokens is None else max(0, min(cap, asked_tokens)))


def fitted(host: Host, parts: list[Json]) -> str | list[Json]:
    """Text and image parts as one output. The texts share a budget, with a fifth more for their framing."""
    left, kept = output_budget(host) * 6 // 5, []
    for part in parts:
        if "text" in part:
            kept.append({"type": "input_text", "text": truncated(part["text"], left)})
            left = max(0, left - len(part["text"].encode()))
        else:
            kept.append(part)
    return "".join(part["text"] for part in kept) if len(kept) < 2 and all("text" in p for p in kept) else kept
