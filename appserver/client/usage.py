"""What turns spent, in tokens and in dollars."""

from dataclasses import dataclass, field

from appserver.support.jsons import Json
from appserver.support.prices import list_price, priced_tier


@dataclass(frozen=True, slots=True)
class TurnUsage:
    """What a turn spent, with its sub-agents, reviews and compactions. Add two to get their total."""

    requests: int = 0
    input_tokens: int = 0  # The cached ones included.
    cached_input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    estimated_requests: int = 0  # Their provider did not say how many tokens they took.
    _rows: tuple[Json, ...] = field(default=(), repr=False, compare=False)

    @classmethod
    def of(cls, rows: list[Json], at: float | None = None) -> "TurnUsage":
        """`rows` are the protocol's, one for each model. Some prices depend on the time `at` which they were spent."""
        keys = ("requests", "inputTokens", "cachedInputTokens", "outputTokens", "totalTokens", "estimatedRequests")
        requests, taken, cached, given, total, estimated = (sum(row.get(key, 0) for row in rows) for key in keys)
        return cls(requests, taken, cached, given, total, estimated, tuple({"at": at} | row for row in rows))

    def __add__(self, other: "TurnUsage") -> "TurnUsage":
        return TurnUsage.of([*self._rows, *other._rows])

    @property
    def cost_usd(self) -> float | None:
        """What the server reports, or else the list price. None if the price of any part is not known."""
        costs = [cost for row in self._rows for cost in _costs(row)]
        known = [cost for cost in costs if cost is not None]
        return round(sum(known), 9) if known and len(known) == len(costs) else None


def _costs(row: Json) -> list[float | None]:
    if row.get("costUsd") is not None:
        return [float(row["costUsd"])]
    return [
        list_price(
            row["provider"],
            row["model"],
            input_tokens=rate.get("inputTokens", 0),
            output_tokens=rate.get("outputTokens", 0),
            cached_input_tokens=rate.get("cachedInputTokens", 0),
            cache_write_input_tokens=rate.get("cacheWriteInputTokens", 0),
            requests=rate["requests"],
            tier=priced_tier(rate.get("serviceTier")),
            at=row["at"],
        )
        for rate in row.get("rates") or [row]
        if rate.get("totalTokens")
    ]
