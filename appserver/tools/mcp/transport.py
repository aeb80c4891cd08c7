"""What a way of reaching an MCP server provides, and how it fails."""

from collections.abc import Callable
from typing import Protocol

from appserver.support.jsons import Json
from appserver.support.lines import MAX_LINE

Receive = Callable[[bytes | None], None]  # None stands for a message that was too long to keep.

TOO_LONG = f"its answer is over the size limit of {MAX_LINE >> 20} MiB"


class SessionExpired(OSError):
    """The request was not served, and will be after a new `initialize`."""


class LoginRequired(OSError):
    """The server wants credentials, or better ones. The text says how to supply them."""


class Exited(OSError):
    """The server's process has ended."""


class RequestRejected(OSError):
    """The server answered with an HTTP error that blames the request."""


class McpTransport(Protocol):
    """Carries messages to one server. What comes back goes to the `Receive` that it was connected with."""

    async def send(self, message: Json, headers: dict[str, str], unanswered: Callable[[], bool]) -> None:
        """Raises OSError. Only HTTP has a use for the headers, and for whether an answer is still owed."""

    def agree(self, version: str) -> None:
        """The server has settled on this version of the protocol."""
