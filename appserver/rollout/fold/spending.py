"""What a thread has spent, as a fold over its `token_count` records. The reference writes those too."""

from typing import NamedTuple

from appserver.protocol.turns import TokenCounts

PERIOD = 15 * 60  # Seconds. Every time zone's days begin on a quarter of an hour.


class Spent(NamedTuple):
    """The requests to one model in one period."""

    since: int  # Seconds since 1970.
    provider: str
    model: str
    requests: int
    input_tokens: int  # The cached ones, read and written, included.
    cached_input_tokens: int
    cache_write_input_tokens: int
    output_tokens: int
    cost_usd: float | None  # None unless each request's was known when it was made.


def add_spent(
    spending: list[Spent], before: TokenCounts, after: TokenCounts, ms: int, provider: str, model: str, cost: object
) -> None:
    """Add what lies between two totals. The reference repeats a total, which is then no request."""
    if after["totalTokens"] <= before["totalTokens"]:
        return
    price = float(cost) if isinstance(cost, int | float) else None
    new = Spent(
        since=ms // 1000 // PERIOD * PERIOD,
        provider=provider,
        model=model,
        requests=1,
        input_tokens=max(0, after["inputTokens"] - before["inputTokens"]),
        cached_input_tokens=max(0, after["cachedInputTokens"] - before["cachedInputTokens"]),
        cache_write_input_tokens=max(0, after["cacheWriteInputTokens"] - before["cacheWriteInputTokens"]),
        output_tokens=max(0, after["outputTokens"] - before["outputTokens"]),
        cost_usd=price,
    )
    last = spending[-1] if spending else None
    if not last or last[:3] != new[:3] or (last.cost_usd is None) != (price is None):
        spending.append(new)
        return
    spending[-1] = last._replace(
        requests=last.requests + 1,
        input_tokens=last.input_tokens + new.input_tokens,
        cached_input_tokens=last.cached_input_tokens + new.cached_input_tokens,
        cache_write_input_tokens=last.cache_write_input_tokens + new.cache_write_input_tokens,
        output_tokens=last.output_tokens + new.output_tokens,
        cost_usd=None if price is None else price + (last.cost_usd or 0),
    )
