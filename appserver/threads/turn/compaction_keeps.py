"""What a compaction keeps of the context. It does no I/O."""

from collections.abc import Sequence

from appserver.protocol.responses_api import OUTPUT_OF, ContextItem, message, text_of
from appserver.rollout.format import tags
from appserver.support.jsons import Json
from appserver.support.text import BYTES_PER_TOKEN, cut_middle
from appserver.threads.prompts import SUMMARY_PREAMBLE

_NOT_PROMPTS = (*tags.REFERENCE_NOTES, *tags.OUR_NOTES, SUMMARY_PREAMBLE)


def is_prompt(item: Json, whole: bool) -> bool:
    if item["type"] != "message" or item["role"] != "user":
        return False
    text = text_of(item["content"])
    return not text.startswith(_NOT_PROMPTS) and (whole or not (text.startswith(tags.HOOK_PROMPT) or not text))


def kept_prompts(context: Sequence[ContextItem], budget: int, whole: bool) -> list[Json]:
    """The newest prompts that fit in so many tokens, oldest first. Unless `whole`, only the user's text is kept."""
    kept = []
    for item in (encoded.decode() for encoded in reversed(context) if encoded.type == "message"):
        if not is_prompt(item, whole):
            continue
        text = "\n".join(part["text"] for part in item["content"] if part.get("text"))
        prompt = item if whole else message("user", text)
        if (cost := ContextItem.of(prompt).tokens) > budget:
            if text and budget:
                kept.append(message("user", cut_middle(text, budget * BYTES_PER_TOKEN)))
            break
        kept.append(prompt)
        budget -= cost
    return kept[::-1]


def with_briefing(history: list[Json], briefing: list[Json]) -> list[Json]:
    """Models look for their standing instructions just before the last prompt."""
    position = max((n for n, item in enumerate(history) if is_prompt(item, whole=True)), default=0)
    return [*history[:position], *briefing, *history[position:]]


def without_oldest(context: Sequence[ContextItem]) -> list[ContextItem]:
    """Drop a fifth of the tokens, and the outputs of the calls among them. An item at a time would take too long."""
    goal = sum(item.tokens for item in context) // 5
    start = 0
    while start < len(context) and goal >= 0:
        goal -= context[start].tokens
        start += 1
    gone = {item.decode()["call_id"] for item in context[:start] if item.type in OUTPUT_OF}
    kept = []
    for item in context[start:]:
        if gone and item.type in OUTPUT_OF.values() and (call_id := item.decode().get("call_id")) in gone:
            gone.remove(call_id)
        else:
            kept.append(item)
    return kept
