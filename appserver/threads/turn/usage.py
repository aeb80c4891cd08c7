"""Counting tokens, and telling when the context is too full."""

from typing import TYPE_CHECKING, cast

from appserver.protocol.turns import TokenCounts
from appserver.providers.catalog import context_window
from appserver.providers.events import Usage
from appserver.rollout.format.records import Record, event
from appserver.rollout.format.stored_turns import store_counts

if TYPE_CHECKING:
    from appserver.threads.turn.turn import Turn


def wire_counts(usage: Usage) -> TokenCounts:
    return {
        "totalTokens": usage.total,
        "inputTokens": usage.input,
        "cachedInputTokens": usage.cached,
        "cacheWriteInputTokens": usage.cache_write,
        "outputTokens": usage.output,
        "reasoningOutputTokens": usage.reasoning,
    }


def count(turn: "Turn", spent: Usage, last: Usage | None = None) -> None:
    """Add to the thread's total. `last` is what the context now holds, if that is not what was just spent."""
    stored = turn.thread.rollout
    earlier = cast(dict[str, int], stored.fold.usage["total"] if stored.fold.usage else {})
    total = {key: cast(int, value) + earlier.get(key, 0) for key, value in wire_counts(spent).items()}

    def record(held: Usage) -> Record:
        counts = {"total_token_usage": cast(TokenCounts, total), "last_token_usage": wire_counts(held)}
        info = {name: store_counts(value) for name, value in counts.items()}
        return event("token_count", info={**info, "model_context_window": usable_window(turn)})

    turn.context_rollout.append(record(last or spent))
    if turn.context_rollout is not stored:  # A review costs the thread tokens, but takes up none of its context.
        stored.append(record(Usage(total=stored.fold.context.used)))


def announce_usage(turn: "Turn") -> None:
    if usage := turn.context_rollout.fold.usage:
        turn.stage.notify("thread/tokenUsage/updated", tokenUsage=usage)


def usable_window(turn: "Turn") -> int:
    return _window(turn) * 95 // 100


def token_limit(turn: "Turn") -> int:
    given = turn.config.values.model_auto_compact_token_limit
    return min(_window(turn) * 9 // 10, _window(turn) if given is None else given)


def is_full(turn: "Turn") -> bool:
    context = turn.context_rollout.fold.context
    skipped = context.prefix if turn.config.values.model_auto_compact_token_limit_scope == "body_after_prefix" else 0
    return context.used > 0 and (context.used - skipped >= token_limit(turn) or context.used >= usable_window(turn))


def is_nearly_full(turn: "Turn") -> bool:
    """Whether to compact once the turn's work is done, so that the next prompt need not wait for it."""
    percent = turn.config.values.model_post_turn_compact_threshold_percent
    used = turn.context_rollout.fold.context.used
    return percent > 0 and (is_full(turn) or used * 100 >= usable_window(turn) * percent)


def _window(turn: "Turn") -> int:
    return turn.config.values.model_context_window or context_window(turn.settings.model)
