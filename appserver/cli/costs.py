"""Adding up what threads have spent."""

import argparse
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from appserver.cli.startup import config_source
from appserver.cli.terminal.formatting import dollars
from appserver.config.schema.providers import ProviderConfig
from appserver.protocol.errors import RpcError
from appserver.rollout.fold.spending import Spent
from appserver.rollout.summary import Summary
from appserver.support.jsons import Json
from appserver.support.prices import list_price


@dataclass
class Bill:
    """The sum of some requests."""

    requests: int = 0
    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0
    estimated_requests: int = 0  # Their provider did not say how many tokens they took.
    priced_requests: int = 0
    priced_usd: float = 0

    def add(self, spent: Spent, cost: float | None) -> None:
        self.requests += spent.requests
        self.input_tokens += spent.input_tokens
        self.cached_input_tokens += spent.cached_input_tokens
        self.output_tokens += spent.output_tokens
        self.estimated_requests += spent.requests * spent.estimated
        if cost is not None:
            self.priced_requests += spent.requests
            self.priced_usd += cost

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost_text(self) -> str:
        """`?` if no price is known, `+` after the sum if some are not, and `~` before it if it rests on estimates."""
        if not self.priced_requests:
            return "?" if self.requests else "-"
        about = "~" if self.estimated_requests else ""
        return about + dollars(self.priced_usd) + ("+" if self.priced_requests < self.requests else "")

    @property
    def cached_text(self) -> str:
        return f"{self.cached_input_tokens / self.input_tokens:.0%}" if self.input_tokens else "-"

    def to_json(self) -> Json:
        priced = round(self.priced_usd, 9) if self.priced_requests else None
        return {
            "requests": self.requests,
            "estimatedRequests": self.estimated_requests,
            "inputTokens": self.input_tokens,
            "cachedInputTokens": self.cached_input_tokens,
            "outputTokens": self.output_tokens,
            "totalTokens": self.tokens,
            "costUsd": priced if self.priced_requests == self.requests else None,
            "knownCostUsd": priced,
        }


class Pricer:
    """Takes the cost that was stored with a request, or else the price in the config, or else the list price."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args

    def cost(self, spent: Spent) -> float | None:
        if spent.cost_usd is not None:
            return spent.cost_usd
        provider = self._providers.get(spent.provider)
        if provider and (price := provider.price_of(spent.model, spent.tier)):
            cached, written = spent.cached_input_tokens, spent.cache_write_input_tokens
            return price.of(spent.input_tokens, cached, written, spent.output_tokens)
        return list_price(
            spent.provider,
            spent.model,
            input_tokens=spent.input_tokens,
            output_tokens=spent.output_tokens,
            cached_input_tokens=spent.cached_input_tokens,
            cache_write_input_tokens=spent.cache_write_input_tokens,
            requests=spent.requests,
            tier=spent.tier,
            at=spent.since,
            base_url=provider.base_url if provider else None,
        )

    def bill(self, summaries: Iterable[Summary]) -> Bill:
        bill = Bill()
        for summary in summaries:
            for spent in summary.spending:
                bill.add(spent, self.cost(spent))
        return bill

    @cached_property
    def _providers(self) -> dict[str, ProviderConfig]:
        with contextlib.suppress(RpcError):  # Threads can be read while the config is broken.
            return config_source(self._args).load("/").values.model_providers
        return {}
