"""Counts, costs, sizes and ages, as people read and write them."""

import argparse
import re

from appserver.support.jsons import Json

SECONDS = {"y": 365 * 86400, "w": 7 * 86400, "d": 86400, "h": 3600, "m": 60}


def token_summary(counts: Json) -> str:
    """`counts` are the protocol's."""
    cached = f", {counts['cachedInputTokens']:,} of them cached" if counts["cachedInputTokens"] else ""
    return f"{counts['totalTokens']:,} ({counts['inputTokens']:,} in{cached}; {counts['outputTokens']:,} out)"


def rounded(count: int, units: tuple[str, ...] = ("", "k", "M", "B")) -> str:
    """To three figures, as 12.3k."""
    power = next((power for power in range(len(units)) if count < 999.5 * 1000**power), len(units) - 1)
    return f"{float(f'{count / 1000**power:.3g}'):g}{units[power]}"


def size(count: int) -> str:
    return rounded(count, (" B", " kB", " MB", " GB"))


def dollars(amount: float) -> str:
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def age(seconds: float) -> str:
    return next((f"{int(seconds // length)}{unit} ago" for unit, length in SECONDS.items() if seconds >= length), "now")


def duration(text: str) -> int:
    """An argument such as `30d`, in seconds. Minutes are not taken, since `6m` could be meant as months."""
    if not (found := re.fullmatch(r"([0-9]{1,6})([hdwy])", text)):
        raise argparse.ArgumentTypeError("give a number of hours, days, weeks or years, as 12h, 30d, 8w or 1y")
    return int(found[1]) * SECONDS[found[2]]
