"""Building Responses items and their events, for the APIs that stream only pieces."""

import os

from appserver.protocol.responses import message
from appserver.support.jsons import Json

# Starts the id of a reasoning item that we built, which no Responses service could look up.
OWN_REASONING = "rs_own"
# Starts it instead if the item is the first of its reply. Nothing else in a context shows where a retry began.
OPENING_REASONING = f"{OWN_REASONING}_opening"


def fresh_id(prefix: str) -> str:
    """Responses takes an item back only if its id starts as its own do: `msg` for a message, `rs` for reasoning."""
    return f"{prefix}_{os.urandom(12).hex()}"


def assistant_message(item_id: str, *texts: str) -> Json:
    return message("assistant", *texts) | {"id": item_id}
