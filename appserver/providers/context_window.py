"""Keeping requests within the model's window, learning its size from failures, and noticing when history is cut."""

from collections.abc import Iterator

from appserver.providers.events import ModelError, Request, Usage
from appserver.providers.failures import Refusal
from appserver.providers.model_at_provider import Target
from appserver.providers.models.abilities import SMALL_WINDOW
from appserver.providers.models.token_estimate import estimate

HISTORY_DROPPED = (
    "The server seems to have dropped part of the conversation to fit its context window. "
    "Give the model a larger window, and set `model_context_window` to its size."
)

_FULL = 0.98
_FAR_FEWER = 0.55  # A tokenizer does not beat our estimate by this much.
_FEWEST_KEPT = 512  # Even a cut prompt keeps the instructions and tools, so a lower count is no real one.
_LEAST_GUESSED_CEILING = 8000


def require_room(target: Target, request: Request) -> None:
    """Refuse what the server would cut in silence, so that the turn compacts it instead."""
    if _cuts_in_silence(target):
        expected, window = target.gauge.expected(request), target.abilities.window
        if expected > window:
            raise ModelError(
                f"The conversation, of about {expected:,} tokens, does not fit the model's context window of "
                f"{window:,}. {_advice(target)}",
                "contextWindowExceeded",
            )


def misgivings(target: Target, request: Request) -> Iterator[str]:
    """What the user should know about the window, before a thread's first answer."""
    window = target.abilities.window
    if _cuts_in_silence(target) and window < SMALL_WINDOW:
        problem = f"The model's context window is only {window:,} tokens, so the thread will often be compacted."
        yield f"{problem} {_advice(target)}"
    elif _opening_tokens(request) > window // 2:
        yield (
            f"The instructions and tools take over half of the model's context window of {window:,} tokens. "
            "Shorten AGENTS.md, turn off skills or MCP servers, or use a larger window."
        )


def was_cut(target: Target, request: Request, usage: Usage) -> bool:
    """A server that cuts a prompt counts only what it kept: a full window, or far less than it was sent."""
    if not target.quirks.drops_history or usage.input < _FEWEST_KEPT:
        return False
    if _cuts_in_silence(target) and usage.input >= target.abilities.window * _FULL:
        return True
    # Images are left aside, as their cost differs too much between models.
    if any(b'"input_image"' in item.data for item in target.gauge.added(request)):
        return False
    return usage.input < target.gauge.expected(request) * _FAR_FEWER


def stopped_the_answer(target: Target, usage: Usage | None) -> bool:
    """Whether an answer that was cut off ran into the end of the window, and not into its output limit."""
    abilities = target.abilities
    if not usage or usage.output >= (abilities.max_output or abilities.window):
        return False
    # A window that nobody has named still shows, as an exchange that ends on a round number of tokens.
    nearest = round(usage.total / 1024) * 1024
    if abilities.guessed and nearest and abs(usage.total - nearest) <= 2 and usage.output % 1024:
        target.study.note(ceiling=min(nearest, abilities.window))
        return True
    return usage.total >= abilities.window * _FULL


def learn_from(target: Target, request: Request, refusal: Refusal) -> None:
    """Lower the window to what a refusal names. If it names none, the request itself was too much."""
    if refusal.status == 413:  # That limit is on bytes, or on tokens a minute.
        return
    window = refusal.window
    if not window and target.abilities.guessed:
        refused = estimate(request, request.context)
        window = refused if refused >= _LEAST_GUESSED_CEILING else None
    if window and window < target.abilities.window:
        target.study.note(ceiling=window)


def _cuts_in_silence(target: Target) -> bool:
    return target.quirks.drops_history and not target.native


def _opening_tokens(request: Request) -> int:
    """What comes before the user's first prompt. Of a thread that has history, only the instructions and tools."""
    first = all(item.type == "message" and b'"output_text"' not in item.data for item in request.context)
    return estimate(request, request.context[:-1] if first else ())


def _advice(target: Target) -> str:
    if target.quirks.server == "ollama":
        return "Start Ollama with OLLAMA_CONTEXT_LENGTH=32768, and then restart appserver."
    return "Load the model with a larger window, and then restart appserver."
