"""What a thread has spent, as a fold over its `token_count` records. The reference writes those too."""

from typing import NamedTuple

from appserver.protocol.turns import TokenCounts
from appserver.rollout.format.shapes import text_or_none
from appserver.support.jsons import Json
from appserver.support.prices import priced_tier, size_band

PERIOD = 15 * 60  # Seconds. Every time zone's days begin on a quarter of an hour.


class Spent(NamedTuple):
    """The requests of one period that are priced alike: to one model, at one tier, and of one band of sizes."""

    since: int  # Seconds since 1970.
    provider: str
    model: str
    requests: int
    input_tokens: int  # The cached ones, read and written, included.
    cached_input_tokens: int
    cache_write_input_tokens: int
    output_tokens: int
    cost_usd: float | None  # None unless each request's was known when it was made.
    # A summary that the last release stored lacks these.
    tier: str = ""  # Empty for the standard one.
    estimated: bool = False  # The provider did not report the tokens.


def add_spent(
    spending: list[Spent], before: TokenCounts, after: TokenCounts, ms: int, settings: Json, request: Json
) -> None:
    """Add what lies between two totals. The reference repeats a total, which is then no request.

    `request` has what is known of the request, where that differs from the thread's `settings`.
    """
    if after["totalTokens"] <= before["totalTokens"]:
        return
    price = float(cost) if isinstance(cost := request.get("cost"), int | float) else None
    new = Spent(
        since=ms // 1000 // PERIOD * PERIOD,
        provider=settings.get("provider", ""),
        model=text_or_none(request.get("model")) or settings.get("model", ""),
        requests=1,
        input_tokens=max(0, after["inputTokens"] - before["inputTokens"]),
        cached_input_tokens=max(0, after["cachedInputTokens"] - before["cachedInputTokens"]),
        cache_write_input_tokens=max(0, after["cacheWriteInputTokens"] - before["cacheWriteInputTokens"]),
        output_tokens=max(0, after["outputTokens"] - before["outputTokens"]),
        cost_usd=price,
        tier=priced_tier(text_or_none(request.get("tier", settings.get("service_tier")))),
        estimated=request.get("estimated") is True,
    )
    for position in reversed(range(len(spending))):
        like = spending[position]
        if like.since != new.since:
            break
        if _terms(like) == _terms(new):
            spending[position] = like._replace(
                requests=like.requests + 1,
                input_tokens=like.input_tokens + new.input_tokens,
                cached_input_tokens=like.cached_input_tokens + new.cached_input_tokens,
                cache_write_input_tokens=like.cache_write_input_tokens + new.cache_write_input_tokens,
                output_tokens=like.output_tokens + new.output_tokens,
                cost_usd=None if price is None else price + (like.cost_usd or 0),
            )
            return
    spending.append(new)


def _terms(spent: Spent) -> tuple[object, ...]:
    band = size_band(spent.input_tokens / spent.requests)
    return spent.provider, spent.model, spent.tier, band, spent.estimated, spent.cost_usd is None
