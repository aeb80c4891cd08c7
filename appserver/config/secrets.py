"""Keeping the store's password out of whatever is shown."""

import re

from appserver.support.jsons import Json

MASK = "***"


def without_password(url: str) -> str:
    """A libpq URL has its password after the user's name or in the query. A malformed one is masked generously."""
    url = re.sub(r"(?i)(password=)[^&]*", rf"\1{MASK}", url)
    return re.sub(r"(?s)^((?:[\w+]+://)?+[^:]*:).*@", rf"\1{MASK}@", url)


def shown(table: Json) -> Json:
    """A config table as a client may see it."""
    store = table.get("store")
    return table | {"store": without_password(store)} if isinstance(store, str) else table
