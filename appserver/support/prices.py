"""What tokens cost at list prices, from the tables that ship in genai-prices. Nothing is fetched."""

import contextlib
from bisect import bisect_left

from appserver.support.jsons import Json

# Past each of these sizes of prompt, some model costs more for every token. A test holds them to the library's tables.
SIZE_STEPS = (32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288)
_STANDARD_TIERS = (None, "default", "auto", "standard", "on_demand")


def size_band(input_tokens: float) -> int:
    """Requests of one band cost the same for each token, so they can be added up before they are priced."""
    return bisect_left(SIZE_STEPS, input_tokens)


def priced_tier(service_tier: str | None) -> str:
    """One name for each tier, and an empty one for the standard tier."""
    if service_tier in _STANDARD_TIERS:
        return ""
    return "priority" if service_tier == "fast" else str(service_tier)


def list_price(
    provider: str,
    model: str,
    *,
    input_tokens: int,
    output_tokens: int,
    cached_input_tokens: int = 0,
    cache_write_input_tokens: int = 0,
    requests: int = 1,
    tier: str = "",
    at: float | None = None,
    base_url: str | None = None,
) -> float | None:
    """In US dollars, or None if the price of this model and tier is not known. The first call imports a library.

    The counts are totals over `requests` requests of one `size_band`, and `input_tokens` includes the cached and
    cache-written ones. `at` is when they were made, in seconds since the epoch. `base_url` identifies a provider
    whose name does not.
    """
    from datetime import UTC, datetime
    from decimal import Decimal

    from genai_prices import Usage, calc_price

    def each(tokens: int) -> Decimal:
        """Rounded down, so that the parts of the input never add up to more than the whole."""
        return Decimal(tokens * 10**9 // requests) / 10**9

    # Some models cost more past a size of prompt, and a total must not be taken for that size.
    requests = max(requests, 1)
    when = None if at is None else datetime.fromtimestamp(at, UTC)
    average = Usage(
        input_tokens=each(input_tokens),
        cache_read_tokens=each(cached_input_tokens),
        cache_write_tokens=each(cache_write_input_tokens),
        output_tokens=each(output_tokens),
    )
    context = {"service_tier": tier or "default"}
    ways: list[Json] = [{"provider_id": provider}, *([{"provider_api_url": base_url}] if base_url else [])]
    for way in ways:
        with contextlib.suppress(LookupError, ValueError):  # ValueError: the counts contradict each other.
            price = calc_price(average, model, **way, genai_request_timestamp=when, price_context=context)
            # The library gives the standard price for a tier that it does not know, or that is another provider's.
            own = any(price.model is listed for listed in price.provider.models)
            if tier and not (own and any(variant.when == context for variant in price.model.price_variants or ())):
                return None
            return round(float(price.total_price * requests), 9)
    return None
