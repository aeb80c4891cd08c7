"""What tokens cost at list prices, from the tables that ship in genai-prices. Nothing is fetched."""

import contextlib
from datetime import UTC, datetime
from decimal import Decimal


def list_price(
    provider: str,
    model: str,
    *,
    input_tokens: int,
    output_tokens: int,
    cached_input_tokens: int = 0,
    cache_write_input_tokens: int = 0,
    requests: int = 1,
    at: float | None = None,
    base_url: str | None = None,
) -> float | None:
    """In US dollars, or None if this provider's price for the model is not known. The first call imports a library.

    The counts are totals over `requests` requests, and `input_tokens` includes the cached and cache-written ones.
    `at` is when they were made, in seconds since the epoch. `base_url` identifies a provider whose name does not.
    """
    from genai_prices import Usage, calc_price

    # Some models cost more past a size of prompt, and a total must not be taken for that size.
    requests = max(requests, 1)
    when = None if at is None else datetime.fromtimestamp(at, UTC)
    average = Usage(
        input_tokens=_each(input_tokens, requests),
        cache_read_tokens=_each(cached_input_tokens, requests),
        cache_write_tokens=_each(cache_write_input_tokens, requests),
        output_tokens=_each(output_tokens, requests),
    )
    with contextlib.suppress(LookupError, ValueError):  # ValueError: the counts contradict each other.
        price = calc_price(average, model, provider_id=provider, genai_request_timestamp=when)
        return round(float(price.total_price * requests), 9)
    if base_url:
        with contextlib.suppress(LookupError, ValueError):
            price = calc_price(average, model, provider_api_url=base_url, genai_request_timestamp=when)
            return round(float(price.total_price * requests), 9)
    return None


def _each(tokens: int, requests: int) -> Decimal:
    """Rounded down, so that the parts of the input never add up to more than the whole."""
    return Decimal(tokens * 10**9 // requests) / 10**9
