"""What a turn has spent on models, and the most that it may."""

from collections.abc import Iterator
from typing import cast

from appserver.protocol.turns import ModelUsage, TokenCounts
from appserver.providers.events import ModelError, Usage


def wire_counts(usage: Usage) -> TokenCounts:
    return {
        "totalTokens": usage.total,
        "inputTokens": usage.input,
        "cachedInputTokens": usage.cached,
        "cacheWriteInputTokens": usage.cache_write,
        "outputTokens": usage.output,
        "reasoningOutputTokens": usage.reasoning,
    }


class Account:
    """One turn's requests and tokens. A sub-agent's are charged to the turn that set it to work as well."""

    def __init__(self, max_requests: int | None, max_tokens: int | None, parent: "Account | None") -> None:
        self._max_requests = max_requests
        self._max_tokens = max_tokens
        self._parent = parent
        self._rows: dict[tuple[str, str], ModelUsage] = {}

    @property
    def usage(self) -> list[ModelUsage]:
        return [row.copy() for row in self._rows.values()]

    def tighten(self, max_requests: int | None, max_tokens: int | None) -> None:
        self._max_requests = min(filter(None, (self._max_requests, max_requests)), default=None)
        self._max_tokens = min(filter(None, (self._max_tokens, max_tokens)), default=None)

    def check(self) -> None:
        """Raises ModelError if this turn, or one that it works for, may make no more requests."""
        for account in self._lineage():
            rows = account._rows.values()
            limits = (
                ("requests", account._max_requests, sum(row["requests"] for row in rows)),
                ("tokens", account._max_tokens, sum(row["totalTokens"] for row in rows)),
            )
            for noun, most, spent in limits:
                if most and spent >= most:
                    raise ModelError(f"The turn has reached its limit of {most} {noun}.", "sessionBudgetExceeded")

    def begin_request(self, provider: str, model: str) -> None:
        self.check()
        for account in self._lineage():
            account._row(provider, model)["requests"] += 1

    def charge(self, provider: str, model: str, usage: Usage) -> None:
        for account in self._lineage():
            row = account._row(provider, model)
            priced = usage.cost is not None and (row["costUsd"] is not None or not row["totalTokens"])
            row["costUsd"] = (row["costUsd"] or 0) + (usage.cost or 0) if priced else None
            for key, count in cast(dict[str, int], wire_counts(usage)).items():
                cast(dict[str, int], row)[key] += count

    def _row(self, provider: str, model: str) -> ModelUsage:
        if (provider, model) not in self._rows:
            empty = wire_counts(Usage())
            self._rows[provider, model] = {
                "provider": provider,
                "model": model,
                "requests": 0,
                "costUsd": None,
                **empty,
            }
        return self._rows[provider, model]

    def _lineage(self) -> Iterator["Account"]:
        yield self
        if self._parent:
            yield from self._parent._lineage()
