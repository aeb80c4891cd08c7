"""What a server has: its stored threads, and its provider's models."""

from dataclasses import dataclass
from datetime import UTC, datetime

from appserver.support.jsons import Json


@dataclass(frozen=True, slots=True)
class ListedThread:
    """A stored thread. `preview` is its first prompt, and `snippet` the text around what a search found."""

    id: str
    name: str | None
    preview: str
    cwd: str
    created_at: datetime
    updated_at: datetime
    snippet: str | None

    @classmethod
    def of(cls, thread: Json, snippet: str | None = None) -> "ListedThread":
        created, updated = (datetime.fromtimestamp(thread[key], UTC) for key in ("createdAt", "updatedAt"))
        return cls(thread["id"], thread.get("name"), thread["preview"], thread["cwd"], created, updated, snippet)


@dataclass(frozen=True, slots=True)
class ListedModel:
    """A model that the provider serves. `id` is a value for the option `model`, and `efforts` those for `effort`."""

    id: str
    name: str
    is_default: bool
    efforts: list[str]

    @classmethod
    def of(cls, model: Json) -> "ListedModel":
        efforts = [option["reasoningEffort"] for option in model["supportedReasoningEfforts"]]
        return cls(model["model"], model["displayName"], model["isDefault"], efforts)
