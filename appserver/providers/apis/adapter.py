"""What every API's adapter has in common. An adapter does no I/O."""

import os
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from appserver.protocol.responses_api import message
from appserver.providers import failures
from appserver.providers.events import Completed, Event, Request, Usage
from appserver.providers.lenient_json import as_text
from appserver.providers.models.catalog import sent_effort
from appserver.providers.quirks import Quirks
from appserver.providers.sse import EventSplitter
from appserver.support.jsons import Json, dumps, loads, without_nulls

# Starts the id of a reasoning item that we built, which no Responses service could look up.
OWN_REASONING = "rs_own"
# Starts it instead if the item is the first of its reply. Nothing else in a context shows where a retry began.
OPENING_REASONING = f"{OWN_REASONING}_opening"


class Terms(NamedTuple):
    """What the settings, and what is known of the model, add to a request."""

    provider_id: str
    quirks: Quirks
    window: int
    max_output: int | None  # The user's limit.
    listed_max_output: int | None  # The model's.
    temperature: float | None
    verbosity: str | None
    extra_body: Json
    insist_on_call: bool = False  # This was just asked, and the server dropped the call that answered it.
    memo: dict[str, Any] | None = None  # What the adapter keeps from one of a thread's requests to the next.
    guided: bool = False  # See `guided.py`.


class Adapter(ABC):
    """One request and its answer: it encodes the first, and turns the second into events."""

    path: ClassVar[str]
    at_root: ClassVar[bool] = False  # Whether `path` replaces the `/v1` of the base URL, instead of following it.
    splitter: ClassVar[type[EventSplitter]] = EventSplitter
    counts_early: ClassVar[bool] = False  # Whether the API gives a count of tokens before the answer is over.
    models_query: ClassVar[dict[str, str]] = {}

    def __init__(self, request: Request, terms: Terms) -> None:
        self.request = request
        self.terms = terms
        self.events: list[Event] = []  # Decoded, and not yet delivered.
        self.stop_reason = ""  # Once the API has given one, only usage and the closing marker are still to come.
        self.completed = False
        self.lost_call = False  # Whether the model made a call that the server could not read, and dropped.
        self.slipped = False  # Whether it wrote a call as text, so badly that it could not be run.
        self.served_tier = ""  # The service tier that was asked for, until the answer names one.
        self._size = 0

    @property
    def effort(self) -> str | None:
        return sent_effort(self.request.model, self.request.effort)

    @property
    def service_tier(self) -> str | None:
        """Clients say "default" when the user chose nothing, and a server that has no tiers may refuse the field."""
        tier = self.request.service_tier
        if tier == "default":
            return None
        return "priority" if tier == "fast" else tier

    @property
    def has_heard(self) -> bool:
        """Whether any of the answer has come, which shows that the provider has begun to work, and so to charge."""
        return self._size > 0

    @staticmethod
    def authorize(key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def headers(self) -> dict[str, str]:
        return {"accept": "text/event-stream"}

    @abstractmethod
    def encode(self) -> bytes: ...

    @abstractmethod
    def decode(self, event: Json) -> None:
        """Add to `events`, or raise ModelError."""

    @abstractmethod
    def end(self) -> None:
        """The stream is over, and has not completed. Complete it if the API allows that."""

    @abstractmethod
    def usage(self) -> Usage | None:
        """The tokens reported so far, even if the answer has failed."""

    def encoded(self, body: Json) -> bytes:
        whole = _merged(without_nulls(body), self.terms.extra_body)
        self.served_tier = as_text(whole.get("service_tier"))
        return dumps(whole)

    def feed(self, payloads: list[bytes]) -> None:
        for payload in payloads:
            if self.completed:
                return
            try:
                event = loads(payload)
            except ValueError:
                event = None
            if type(event) is dict:
                self.count(self.weight(event, len(payload)))
                self.decode(event)
            elif payload.strip() == b"[DONE]":
                self.closed()
            else:
                self.count(len(payload) + 1)

    def weight(self, event: Json, size: int) -> int:
        """How much of an event's size counts toward the limit on a response."""
        return size

    def count(self, size: int) -> None:
        self._size += size
        if self._size > failures.MAX_RESPONSE:
            raise failures.too_large()

    def closed(self) -> None:
        """The closing marker came."""
        self.end()

    def complete(self, end_turn: bool = True) -> None:
        self.events.append(Completed(self.usage(), end_turn))
        self.completed = True


def _merged(body: Json, extra: Json) -> Json:
    for key, value in extra.items():
        own = body.get(key)
        body = body | {key: _merged(own, value) if isinstance(own, dict) and isinstance(value, dict) else value}
    return body


def fresh_id(prefix: str) -> str:
    """Responses takes an item back only if its id starts as its own do: `msg` for a message, `rs` for reasoning."""
    return f"{prefix}_{os.urandom(12).hex()}"


def assistant_message(item_id: str, *texts: str) -> Json:
    return message("assistant", *texts) | {"id": item_id}
