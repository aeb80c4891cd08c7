"""What turns spent, in tokens and in dollars."""

from dataclasses import dataclass, field

from appserver.support.jsons import Json


@dataclass(frozen=True, slots=True)
class TurnUsage:
    """What a turn spent, with its sub-agents, reviews and compactions. Add two to get their total."""

    requests: int = 0
    input_tokens: int = 0  # The cached ones included.
    cached_input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    _rows: tuple[Json, ...] = field(default=(), repr=False, compare=False)

    @classmethod
    def of(cls, rows: list[Json], at: float | None = None) -> "TurnUsage":
        """`rows` are the protocol's, one for each model. Some prices depend on the time `at` which they were spent."""
        keys = ("requests", "inputTokens", "cachedInputTokens", "outputTokens", "totalTokens")
        requests, taken, cached, given, total = (sum(row.get(key, 0) for row in rows) for key in keys)
        return cls(requests, taken, cached, given, total, tuple({"at": at} | row for row in rows))

    def __add__(self, other: "TurnUsage") -> "TurnUsage":
        return TurnUsage.of([*self._rows, *other._rows])

    @property
    def cost_usd(self) -> float | None:
        """What the server reports, or else the list price. None if the price of any part is not known."""
        costs = [_cost(row) for row in self._rows if row.get("totalTokens") or row.get("costUsd") is not None]
        known = [cost for cost in costs if cost is not None]
        return round(sum(known), 9) if known and len(known) == len(costs) else None


def _cost(row: Json) -> float | None:
    if row.get("costUsd") is not None:
        return float(row["costUsd"])
    from appserver.support.prices import list_price

    return list_price(
        row["provider"],
        row["model"],
        input_tokens=row.get("inputTokens", 0),
        output_tokens=row.get("outputTokens", 0),
        cached_input_tokens=row.get("cachedInputTokens", 0),
        cache_write_input_tokens=row.get("cacheWriteInputTokens", 0),
        requests=row["requests"],
        at=row["at"],
    )
