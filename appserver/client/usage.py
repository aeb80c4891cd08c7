"""What turns spent, in tokens and in dollars, and the most that one `run` may spend."""

from dataclasses import dataclass, field
from typing import NamedTuple

from appserver.support.jsons import Json, without_nulls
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


class RunLimits(NamedTuple):
    """Requests to the model, and tokens in all. None is no limit."""

    requests: int | None = None
    tokens: int | None = None

    @classmethod
    def of(cls, max_requests: int | None, max_tokens: int | None, raw: Json | None) -> "RunLimits":
        """`raw` is the protocol's own `limits`. Where both give a limit, the lower holds."""
        raw = raw or {}
        if unknown := raw.keys() - set(cls._fields):
            raise ValueError(f"`limits` takes requests and tokens, not {', '.join(sorted(unknown))}")
        return cls(_lowest("requests", max_requests, raw), _lowest("tokens", max_tokens, raw))

    def to_wire(self) -> Json:
        return without_nulls(self._asdict())

    def reached(self, usage: TurnUsage) -> str | None:
        """If no further request may be made, the message that says why."""
        for noun, most, spent in zip(self._fields, self, (usage.requests, usage.total_tokens), strict=True):
            if most and spent >= most:
                return f"The turn has reached its limit of {most} {noun}."
        return None

    def after(self, usage: TurnUsage) -> "RunLimits":
        """What is left of limits that have not been reached."""
        requests = self.requests and self.requests - usage.requests
        return RunLimits(requests, self.tokens and self.tokens - usage.total_tokens)


def _lowest(noun: str, keyword: int | None, raw: Json) -> int | None:
    given = [value for value in (keyword, raw.get(noun)) if value is not None]
    for value in given:
        if type(value) is not int or value < 1:
            raise ValueError(f"max_{noun} must be a whole number of at least 1, not {value!r}")
    return min(given, default=None)
