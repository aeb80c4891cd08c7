"""What every API's adapter has in common. An adapter does no I/O."""

from abc import ABC, abstractmethod
from typing import ClassVar

from appserver.config.schema.values import ConfigValues
from appserver.providers.events import Completed, Event, Request, Usage
from appserver.support.jsons import Json, loads


class Adapter(ABC):
    """One request and its answer: it encodes the first, and turns the second into events."""

    path: ClassVar[str]
    models_query: ClassVar[dict[str, str]] = {}

    def __init__(self, request: Request, values: ConfigValues) -> None:
        self.request = request
        self.values = values
        self.events: list[Event] = []  # Decoded, and not yet delivered.
        self.stop_reason = ""  # Once the API has given one, only usage and the closing marker are still to come.
        self.completed = False

    @property
    def effort(self) -> str | None:
        """The reference offers "ultra", which no API takes."""
        return "max" if self.request.effort == "ultra" else self.request.effort

    @property
    def service_tier(self) -> str | None:
        """Clients say "default" when the user chose nothing, and a server that has no tiers may refuse the field."""
        tier = self.request.service_tier
        if tier == "default":
            return None
        return "priority" if tier == "fast" else tier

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

    def feed(self, payloads: list[bytes]) -> None:
        for payload in payloads:
            if self.completed:
                return
            try:
                event = loads(payload)
            except ValueError:
                if payload.strip() == b"[DONE]":
                    self.closed()
                continue
            if type(event) is dict:
                self.decode(event)

    def closed(self) -> None:
        """The closing marker came."""
        self.end()

    def complete(self, usage: Usage | None, end_turn: bool = True) -> None:
        self.events.append(Completed(usage, end_turn))
        self.completed = True
