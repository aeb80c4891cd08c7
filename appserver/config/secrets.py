"""Keeping the store's password out of whatever is shown."""

import itertools
import re

from appserver.support.jsons import Json

MASK = "***"
_PLACES = (r"(?i)password=([^&]*)", r"(?s)^(?:[\w+]+://)?+[^:]*:(.*)@")


def without_password(url: str) -> str:
    """A libpq URL has its password after the user's name or in the query. A malformed one is masked generously."""
    # Both are sought before either is masked, since one may hold the mark that the other is found by.
    found = [match for place in _PLACES for match in re.finditer(place, url)]
    hidden = {index for match in found for index in range(*match.span(1))}
    runs = itertools.groupby(range(len(url)), hidden.__contains__)
    return "".join(MASK if is_hidden else "".join(url[index] for index in run) for is_hidden, run in runs)


def shown(table: Json) -> Json:
    """A config table as a client may see it."""
    store = table.get("store")
    return table | {"store": without_password(store)} if isinstance(store, str) else table
