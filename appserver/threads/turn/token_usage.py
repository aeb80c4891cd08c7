"""Counting the tokens that a turn spends and that its context holds, and telling clients."""

from typing import cast

from appserver.protocol.turns import TokenCounts
from appserver.providers.events import Usage
from appserver.rollout.format.records import event
from appserver.rollout.format.stored_turns import store_counts
from appserver.rollout.rollout import Rollout
from appserver.support.jsons import without_nulls
from appserver.support.prices import priced_tier
from appserver.threads.state.budget import wire_counts
from appserver.threads.state.goals import GOAL_SPENT
from appserver.threads.turn.turn import Turn


def count(turn: Turn, spent: Usage, in_context: bool = True) -> None:
    """Add one response to the turn's and the thread's totals. Unless `in_context`, it was to a request on the side."""
    turn.budget.charge(turn.settings.provider, turn.settings.model, spent)
    # An estimate says nothing of how full the context is that the context's own estimate does not.
    _record(turn, spent, wire_counts(spent) if in_context and not spent.estimated else _unchanged(turn.context))


def count_context(turn: Turn, held: int) -> None:
    """Note that the context now holds so many tokens."""
    _record(turn, Usage(), wire_counts(Usage(total=held)))


def charge_goal(turn: Turn, spent: Usage) -> None:
    if turn.id == turn.state.rollout.running and turn.goals.spend(turn.id, spent):
        turn.brief([GOAL_SPENT])


def announce_usage(turn: Turn) -> None:
    if usage := turn.context.fold.usage:
        turn.publisher.notify("thread/tokenUsage/updated", tokenUsage=usage)


def usable_window(turn: Turn) -> int:
    return window(turn) * 95 // 100


def _record(turn: Turn, spent: Usage, last: TokenCounts) -> None:
    stored = turn.state.rollout
    if turn.state.closing and turn.id != stored.running:  # It was asked outside any turn, and the log may be closed.
        return
    earlier = cast(dict[str, int], stored.fold.usage["total"] if stored.fold.usage else {})
    total = {key: cast(int, value) + earlier.get(key, 0) for key, value in wire_counts(spent).items()}
    # A side question may have gone to another model, whose window is not the thread's.
    kept = stored.fold.usage["modelContextWindow"] if stored.fold.usage and turn.id != stored.running else None
    info = {
        "total_token_usage": store_counts(cast(TokenCounts, total)),
        "model_context_window": kept or usable_window(turn),
    }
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


def window(turn: Turn) -> int:
    return turn.provider.abilities(turn.settings.model).window
