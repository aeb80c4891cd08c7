"""Building Responses items and their events, for the APIs that stream only pieces."""

import os

from appserver.protocol.responses import message
from appserver.support.jsons import Json

# Starts the id of a reasoning item that we built, which no Responses service could look up.
OWN_REASONING = "rs_own"


def fresh_id(prefix: str) -> str:
    """Responses takes an item back only if its id starts as its own do: `msg` for a message, `rs` for reasoning."""
    return f"{prefix}_{os.urandom(12).hex()}"


def assistant_message(item_id: str, *texts: str) -> Json:
    return message("assistant", *texts) | {"id": item_id}
