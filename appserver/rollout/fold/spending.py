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
    # The model, its tier and whether the tokens are estimated, between tabs. They share a member, because this is
    # stored as a list, and other releases on the same database take it only at this length.
    label: str
    requests: int
    input_tokens: int  # The cached ones, read and written, included.
    cached_input_tokens: int
    cache_write_input_tokens: int
    output_tokens: int
    cost_usd: float | None  # None unless each request's was known when it was made.

    @property
    def model(self) -> str:
        return self.label.partition("\t")[0]

    @property
    def tier(self) -> str:
        """Empty for the standard one."""
        return f"{self.label}\t".split("\t")[1]

    @property
    def estimated(self) -> bool:
        return self.label.endswith("\testimated")


def add_spent(
    spending: list[Spent], before: TokenCounts, after: TokenCounts, ms: int, settings: Json, request: Json
) -> None:
    """Add what lies between two totals. The reference repeats a total, which is then no request.

    `request` has what is known of the request, where that differs from the thread's `settings`.
    """
    if after["totalTokens"] <= before["totalTokens"]:
        return
    model = text_or_none(request.get("model")) or settings.get("model", "")
    tier = priced_tier(text_or_none(request.get("tier", settings.get("service_tier"))))
    price = float(cost) if isinstance(cost := request.get("cost"), int | float) else None
    new = Spent(
        since=ms // 1000 // PERIOD * PERIOD,
        provider=settings.get("provider", ""),
        label=f"{model}\t{tier}\t{'estimated' if request.get('estimated') else ''}".rstrip("\t"),
        requests=1,
        input_tokens=max(0, after["inputTokens"] - before["inputTokens"]),
        cached_input_tokens=max(0, after["cachedInputTokens"] - before["cachedInputTokens"]),
        cache_write_input_tokens=max(0, after["cacheWriteInputTokens"] - before["cacheWriteInputTokens"]),
        output_tokens=max(0, after["outputTokens"] - before["outputTokens"]),
        cost_usd=price,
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
    return spent.provider, spent.label, size_band(spent.input_tokens / spent.requests), spent.cost_usd is None
