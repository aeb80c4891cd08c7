"""What a turn says to a provider and hears back, whichever API is behind it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from appserver.protocol.responses_api import ContextItem
from appserver.support.jsons import Json


@dataclass(slots=True)
class Request:
    """What a model is asked, whichever API carries it."""

    model: str
    instructions: str
    context: Sequence[ContextItem]
    tools: Sequence[Json] = ()  # In the Responses forms: function, custom, namespace and web_search.
    effort: str | None = None
    summary: str | None = None
    service_tier: str | None = None
    output_schema: Json | None = None
    originator: str = "appserver"
    # thread_id, session_id, turn_id, root_turn_id and perhaps parent_turn_id, with whatever the client added.
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class ItemAdded:
    """A message or reasoning item has begun. Deltas belong to the newest item of their type."""

    item: Json


@dataclass(slots=True)
class Delta:
    """More of the text of the item that is being streamed."""

    kind: Literal["text", "summary", "reasoning"]
    text: str
    index: int = 0


@dataclass(slots=True)
class SummaryPartAdded:
    """The start of another part of a reasoning summary."""

    index: int


@dataclass(slots=True)
class ItemDone:
    """A whole Responses item, which is the authority over the deltas before it."""

    item: Json


@dataclass(slots=True)
class Usage:
    """The tokens and the cost of one response."""

    input: int = 0  # Cached tokens included.
    cached: int = 0
    cache_write: int = 0
    output: int = 0  # Reasoning tokens included.
    reasoning: int = 0
    total: int = 0
    cost: float | None = None  # US dollars, or None if the price is unknown.
    tier: str = ""  # The service tier that it was served at. The standard one is empty.
    estimated: bool = False  # The provider did not report the tokens, or not all of them.


@dataclass(slots=True)
class Completed:
    """The last event of a response."""

    usage: Usage | None = None
    end_turn: bool = True  # False if the model is to be asked again even without a tool call.


@dataclass(slots=True)
class Abandoned:
    """The last event of a response that its caller has cancelled. The listener must note it before it first waits."""

    usage: Usage


@dataclass(slots=True)
class Notice:
    """Something the user should know although the request goes on. The turn shows it as a warning."""

    text: str


Event = ItemAdded | Delta | SummaryPartAdded | ItemDone | Completed | Abandoned | Notice

# Called once for each network read. While it waits, the stream is not read.
Listener = Callable[[list[Event]], Awaitable[None]]


class ModelError(Exception):
    """A failed request. `info` is the protocol's `codexErrorInfo`, and the message is safe to show and store."""

    def __init__(
        self,
        message: str,
        info: str | Json = "other",
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        status: int | None = None,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.info = info
        self.retryable = retryable
        self.retry_after = retry_after
        self.status = status
        self.usage = usage  # What the response had spent when it failed.

    @property
    def context_full(self) -> bool:
        return self.info == "contextWindowExceeded"
