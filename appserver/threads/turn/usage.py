"""Counting tokens, and telling when the context is too full."""

from typing import cast

from appserver.protocol.turns import TokenCounts
from appserver.providers.events import Usage
from appserver.rollout.format.records import event
from appserver.rollout.format.stored_turns import store_counts
from appserver.rollout.rollout import Rollout
from appserver.support.jsons import without_nulls
from appserver.support.prices import priced_tier
from appserver.threads.state import prompts
from appserver.threads.state.account import wire_counts
from appserver.threads.turn.turn import Turn

LEAST_GROWTH = 500  # Tokens that a context must have gained, to be compacted again after that did little good.


def count(turn: Turn, spent: Usage, in_context: bool = True) -> None:
    """Add one response to the turn's and the thread's totals. Unless `in_context`, it was to a request on the side."""
    turn.account.charge(turn.settings.provider, turn.settings.model, spent)
    # An estimate says nothing of how full the context is that the context's own estimate does not.
    _record(turn, spent, wire_counts(spent) if in_context and not spent.estimated else _unchanged(turn.context))


def count_context(turn: Turn, held: int) -> None:
    """Note that the context now holds so many tokens."""
    _record(turn, Usage(), wire_counts(Usage(total=held)))


def charge_goal(turn: Turn, spent: Usage) -> None:
    if turn.id == turn.state.rollout.running and turn.goals.spend(turn.id, spent):
        turn.brief([prompts.GOAL_SPENT])


def announce_usage(turn: Turn) -> None:
    if usage := turn.context.fold.usage:
        turn.stage.notify("thread/tokenUsage/updated", tokenUsage=usage)


def usable_window(turn: Turn) -> int:
    return _window(turn) * 95 // 100


def token_limit(turn: Turn) -> int:
    given = turn.config.values.model_auto_compact_token_limit
    return min(_window(turn) * 9 // 10, _window(turn) if given is None else given)


def is_full(turn: Turn) -> bool:
    context = turn.context.fold.context
    skipped = context.prefix if turn.config.values.model_auto_compact_token_limit_scope == "body_after_prefix" else 0
    full = context.used > 0 and (context.used - skipped >= token_limit(turn) or context.used >= usable_window(turn))
    return full and _worth_compacting(turn)


def is_nearly_full(turn: Turn) -> bool:
    """Whether to compact once the turn's work is done, so that the next prompt need not wait for it."""
    percent = turn.config.values.model_post_turn_compact_threshold_percent
    past_threshold = turn.context.fold.context.used * 100 >= usable_window(turn) * percent
    return percent > 0 and (is_full(turn) or (past_threshold and _worth_compacting(turn)))


def _worth_compacting(turn: Turn) -> bool:
    """What one compaction could not free the next cannot either, so that waits until there is more."""
    context = turn.context.fold.context
    growth = context.used - context.prefix if context.prefix else 0
    return not turn.state.cramped or growth >= max(LEAST_GROWTH, token_limit(turn) // 8)


def _record(turn: Turn, spent: Usage, last: TokenCounts) -> None:
    stored = turn.state.rollout
    if turn.state.closing and turn.id != stored.running:  # It was asked outside any turn, and the log may be closed.
        return
    earlier = cast(dict[str, int], stored.fold.usage["total"] if stored.fold.usage else {})
    total = {key: cast(int, value) + earlier.get(key, 0) for key, value in wire_counts(spent).items()}
    # A side question may have gone to another model, whose window is not the thread's.
    kept = stored.fold.usage["modelContextWindow"] if stored.fold.usage and turn.id != stored.running else None
    window = kept or usable_window(turn)
    info = {"total_token_usage": store_counts(cast(TokenCounts, total)), "model_context_window": window}
    other_model = turn.settings.model if turn.settings.model != stored.fold.settings.get("model") else None
    other_tier = spent.tier if spent.tier != priced_tier(stored.fold.settings.get("service_tier")) else None
    known = {"model": other_model, "tier": other_tier, "cost": spent.cost, "estimated": spent.estimated or None}
    request = without_nulls(known)

    def note(rollout: Rollout, held: TokenCounts) -> None:
        counts = info | {"last_token_usage": store_counts(held)}
        rollout.append(event("token_count", info=counts, **{"request": request} if request else {}))

    note(turn.context, last)
    if turn.context is not stored:  # A context of the turn's own costs the thread tokens, but none of its room.
        note(stored, _unchanged(stored))


def _unchanged(rollout: Rollout) -> TokenCounts:
    fold = rollout.fold
    return {**(fold.usage["last"] if fold.usage else wire_counts(Usage())), "totalTokens": fold.context.used}


def _window(turn: Turn) -> int:
    return turn.provider.abilities(turn.settings.model).window
