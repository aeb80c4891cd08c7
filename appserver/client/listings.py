"""What a server has: its stored threads, the requests that wait in them, and its provider's models."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from appserver.client.approvals import Approval, approval_of
from appserver.rpc.messages import RpcRequest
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
    labels: dict[str, str] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, thread: Json, snippet: str | None = None) -> "ListedThread":
        created, updated = (datetime.fromtimestamp(thread[key], UTC) for key in ("createdAt", "updatedAt"))
        name, labels = thread.get("name"), thread.get("labels", {})
        return cls(thread["id"], name, thread["preview"], thread["cwd"], created, updated, snippet, labels)


@dataclass(frozen=True, slots=True)
class WaitingRequest:
    """What a durable thread waits to have answered. `approval` is None for a question, or a call of a host's tool."""

    id: str
    thread_id: str
    turn_id: str
    method: str
    params: Json
    approval: Approval | None

    @classmethod
    def of(cls, listed: Json) -> "WaitingRequest":
        request = RpcRequest(listed["id"], listed["method"], params := listed["params"])
        approval = approval_of(request, {"type": "fileChange", "changes": params.get("changes", [])})
        return cls(listed["id"], listed["threadId"], listed["turnId"], request.method, params, approval)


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
