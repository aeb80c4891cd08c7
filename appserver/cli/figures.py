"""Counts, costs and sizes, in words for people."""

from appserver.support.jsons import Json


def token_summary(counts: Json) -> str:
    """`counts` are the protocol's."""
    cached = f", {counts['cachedInputTokens']:,} of them cached" if counts["cachedInputTokens"] else ""
    return f"{counts['totalTokens']:,} ({counts['inputTokens']:,} in{cached}; {counts['outputTokens']:,} out)"
