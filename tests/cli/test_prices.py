"""List prices. The figures are those that the vendors publish for these models."""

from genai_prices.data import providers
from genai_prices.types import TieredPrices

from appserver.support.prices import SIZE_STEPS, list_price

MILLION = {"input_tokens": 1_000_000, "output_tokens": 0}


def test_a_price_is_found_by_provider_or_address_and_is_otherwise_unknown():
    assert list_price("openai", "gpt-5", **MILLION) == 1.25
    assert list_price("work", "gpt-5", **MILLION, base_url="https://api.openai.com/v1") == 1.25
    assert list_price("ollama", "gpt-5", **MILLION) is None
    assert list_price("openai", "no-such-model", **MILLION) is None


def test_many_short_requests_are_not_priced_as_one_long_one():
    assert list_price("anthropic", "claude-sonnet-4-5", **MILLION, requests=7) == 3
    cached = {"cached_input_tokens": 999_997, "cache_write_input_tokens": 3}
    assert round(list_price("anthropic", "claude-sonnet-4-5", **MILLION, **cached, requests=7), 3) == 0.3


def test_a_tier_has_its_own_price_or_none():
    prices = [list_price("openai", "gpt-5", **MILLION, tier=tier) for tier in ("priority", "flex", "made-up")]
    assert prices == [2.5, 0.625, None]
    assert list_price("anthropic", "claude-sonnet-4-5", **MILLION, tier="priority") is None


def test_requests_are_kept_apart_at_every_size_at_which_a_price_changes():
    steps = set()
    for model in (model for provider in providers for model in provider.models):
        dated = model.prices if isinstance(model.prices, list) else [model]
        for entry in (*dated, *(model.price_variants or ())):
            tiered = (price for price in vars(entry.prices).values() if isinstance(price, TieredPrices))
            steps.update(tier.start for price in tiered for tier in price.tiers)
    assert steps and steps <= set(SIZE_STEPS)
