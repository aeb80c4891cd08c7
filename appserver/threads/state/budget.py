"""What a turn has spent on models, and the most that it may."""

from collections import defaultdict
from collections.abc import Iterator
from typing import cast

from appserver.protocol.turns import ModelUsage, RateUsage, TokenCounts
from appserver.providers.events import ModelError, Usage
from appserver.support.jsons import Json
from appserver.support.prices import size_band


def wire_counts(usage: Usage) -> TokenCounts:
    return {
        "totalTokens": usage.total,
        "inputTokens": usage.input,
        "cachedInputTokens": usage.cached,
        "cacheWriteInputTokens": usage.cache_write,
        "outputTokens": usage.output,
        "reasoningOutputTokens": usage.reasoning,
    }


class Budget:
    """One turn's requests and tokens. They are charged to its payers too: the turns that set it to work."""

    def __init__(
        self, turn_id: str, max_requests: int | None, max_tokens: int | None, payer: "Budget | None" = None
    ) -> None:
        self.turn_id = turn_id
        self._max_requests = max_requests
        self._max_tokens = max_tokens
        self._payers = [payer] if payer else []
        self._rows: dict[tuple[str, str], ModelUsage] = {}
        # Each row's tokens again, by tier and band of sizes.
        self._rates: defaultdict[tuple[str, str], dict[tuple[str, int], RateUsage]] = defaultdict(dict)

    @property
    def usage(self) -> list[ModelUsage]:
        rows = [row.copy() for row in self._rows.values()]
        for row in rows:
            rates = self._rates[row["provider"], row["model"]]
            if any(tier or band for tier, band in rates):
                row["rates"] = [rate.copy() for rate in rates.values()]
        return rows

    @property
    def allowance(self) -> dict[str, int]:
        """How many more `requests` and `tokens` it may spend. What has no limit is left out."""
        left: dict[str, int] = {}
        for noun, most, spent in self._limits():
            left[noun] = max(0, min(most - spent, left.get(noun, most)))
        return left

    @property
    def limits(self) -> dict[str, int]:
        """The most `requests` and `tokens` that it may spend in all, by its own limits and its payers'."""
        rows = self._rows.values()
        spent = {"requests": sum(row["requests"] for row in rows), "tokens": sum(row["totalTokens"] for row in rows)}
        return {noun: left + spent[noun] for noun, left in self.allowance.items()}

    @property
    def payer_ids(self) -> list[str]:
        """The other turns that are charged for what it spends."""
        return [budget.turn_id for budget in self._lineage()[1:]]

    def restore(self, usage: list[ModelUsage]) -> None:
        """What it spent before it was cut off."""
        self._rows = {(row["provider"], row["model"]): row for row in usage}
        for key, row in self._rows.items():
            counts = cast(TokenCounts, {name: cast(Json, row)[name] for name in TokenCounts.__annotations__})
            short: RateUsage = {"serviceTier": None, "requests": row["requests"], **counts}
            for rate in row.pop("rates", [short] if row["totalTokens"] else []):
                band = size_band(rate["inputTokens"] / max(rate["requests"], 1))
                self._rates[key][rate["serviceTier"] or "", band] = rate

    def tighten(self, max_requests: int | None, max_tokens: int | None, payer: "Budget | None") -> None:
        """The turn has been steered by someone with limits of their own."""
        if payer and payer not in self._payers:
            self._payers.append(payer)
        self._max_requests = min(filter(None, (self._max_requests, max_requests)), default=None)
        self._max_tokens = min(filter(None, (self._max_tokens, max_tokens)), default=None)

    def check(self) -> None:
        """Raises ModelError if this turn, or one that it works for, may make no more requests."""
        for noun, most, spent in self._limits():
            if spent >= most:
                raise ModelError(f"The turn has reached its limit of {most} {noun}.", "sessionBudgetExceeded")

    def begin_request(self, provider: str, model: str) -> None:
        self.check()
        for budget in self._lineage():
            budget._row(provider, model)["requests"] += 1

    def charge(self, provider: str, model: str, usage: Usage) -> None:
        for budget in self._lineage():
            row = budget._row(provider, model)
            priced = usage.cost is not None and (row["costUsd"] is not None or not row["totalTokens"])
            row["costUsd"] = (row["costUsd"] or 0) + (usage.cost or 0) if priced else None
            if usage.estimated:
                row["estimatedRequests"] = row.get("estimatedRequests", 0) + 1
            empty: RateUsage = {"serviceTier": usage.tier or None, "requests": 0, **wire_counts(Usage())}
            rate = budget._rates[provider, model].setdefault((usage.tier, size_band(usage.input)), empty)
            rate["requests"] += 1
            for key, count in cast(dict[str, int], wire_counts(usage)).items():
                cast(dict[str, int], row)[key] += count
                cast(dict[str, int], rate)[key] += count

    def _row(self, provider: str, model: str) -> ModelUsage:
        if (provider, model) not in self._rows:
            empty = {"provider": provider, "model": model, "requests": 0, "costUsd": None, **wire_counts(Usage())}
            self._rows[provider, model] = cast(ModelUsage, empty)
        return self._rows[provider, model]

    def _limits(self) -> Iterator[tuple[str, int, int]]:
        """Each limit that binds it: of what, how many, and how many are spent."""
        for budget in self._lineage():
            rows = budget._rows.values()
            if budget._max_requests is not None:
                yield "requests", budget._max_requests, sum(row["requests"] for row in rows)
            if budget._max_tokens is not None:
                yield "tokens", budget._max_tokens, sum(row["totalTokens"] for row in rows)

    def _lineage(self) -> list["Budget"]:
        """This one, its payers and theirs, each once."""
        found = [self]
        for budget in found:
            found += [payer for payer in budget._payers if payer not in found]
        return found
