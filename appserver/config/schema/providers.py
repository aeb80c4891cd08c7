"""`[model_providers.<id>]`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from appserver.config.schema.table import Table
from appserver.protocol.base import Count

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Price(Table):
    """What a model costs, in US dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    cache_write: Dollars | None = None

    def of(self, taken: int, cached: int, written: int, given: int) -> float:
        """`taken` includes the tokens read from the cache and those written to it."""
        total = max(taken - cached - written, 0) * self.input + given * self.output
        total += cached * (self.input if self.cached_input is None else self.cached_input)
        total += written * (self.input if self.cache_write is None else self.cache_write)
        return total / 1e6


class AuthCommand(Table):
    """A command that prints the provider's key."""

    command: str
    args: list[str] = []


def _only_extras(fields: dict[str, Any]) -> dict[str, Any]:
    if own := sorted(fields.keys() & {"input", "messages", "stream", "tools"}):
        raise ValueError(f"`{own[0]}` is made for each request, and cannot be set")
    return fields


class ProviderConfig(Table):
    """Where a provider is, which API it speaks, and how to log in to it."""

    name: str = ""
    base_url: str | None = None
    wire_api: Literal["responses", "chat", "anthropic", "scripted"] = "responses"
    script: str | None = None
    env_key: str | None = None
    env_key_instructions: str | None = None
    experimental_bearer_token: str | None = None
    auth: AuthCommand | None = None
    requires_openai_auth: bool = False
    query_params: dict[str, str] = {}
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    request_max_retries: Count = 4
    stream_max_retries: Count = 5
    stream_idle_timeout_ms: Count = 300_000
    capabilities: dict[str, Any] = {}
    extra_body: Annotated[dict[str, Any], AfterValidator(_only_extras)] = {}
    prices: dict[str, Price] = {}  # By model, or for another tier than the standard one by "MODEL@TIER".

    def price_of(self, model: str, tier: str) -> Price | None:
        return self.prices.get(f"{model}@{tier}" if tier else model)
