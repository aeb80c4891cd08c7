"""What a way of reaching an MCP server provides."""

from collections.abc import Callable
from typing import Protocol

from appserver.support.jsons import Json

Receive = Callable[[bytes], None]


class SessionExpired(OSError):
    """The request was not served, and will be after a new `initialize`."""


class Transport(Protocol):
    async def send(self, message: Json) -> None:
        """Raises OSError."""

    def agree(self, version: str) -> None:
        """`initialize` has been answered, with this version of the protocol."""
