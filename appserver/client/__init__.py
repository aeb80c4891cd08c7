"""Put an agent inside a Python program. Only the names below are public; the manual is docs/library.md."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from appserver.client.approvals import Approval, Decision
    from appserver.client.client import Client, connect
    from appserver.client.connection.events import Event
    from appserver.client.connection.process import ServerExited
    from appserver.client.errors import ThreadArchived, ThreadBusy, ThreadEmpty, ThreadNotFound
    from appserver.client.listings import ListedModel, ListedThread, WaitingRequest
    from appserver.client.questions import UserQuestion
    from appserver.client.results import TurnFailed, TurnResult
    from appserver.client.thread import FilesDiff, FilesRestored, Thread
    from appserver.client.transcript import mirror_transcript
    from appserver.client.usage import TurnUsage
    from appserver.protocol.errors import RpcError

__all__ = [
    "Approval",
    "Client",
    "Decision",
    "Event",
    "FilesDiff",
    "FilesRestored",
    "ListedModel",
    "ListedThread",
    "RpcError",
    "ServerExited",
    "Thread",
    "ThreadArchived",
    "ThreadBusy",
    "ThreadEmpty",
    "ThreadNotFound",
    "TurnFailed",
    "TurnResult",
    "TurnUsage",
    "UserQuestion",
    "WaitingRequest",
    "connect",
    "mirror_transcript",
]

# Each is imported on first use, since `appserver exec` needs little of this package and its start is timed.
_HOMES = {
    "client.approvals": ("Approval", "Decision"),
    "client.client": ("Client", "connect"),
    "client.connection.events": ("Event",),
    "client.errors": ("ThreadArchived", "ThreadBusy", "ThreadEmpty", "ThreadNotFound"),
    "client.listings": ("ListedModel", "ListedThread", "WaitingRequest"),
    "client.transcript": ("mirror_transcript",),
    "client.connection.process": ("ServerExited",),
    "client.questions": ("UserQuestion",),
    "client.results": ("TurnFailed", "TurnResult"),
    "client.thread": ("FilesDiff", "FilesRestored", "Thread"),
    "client.usage": ("TurnUsage",),
    "protocol.errors": ("RpcError",),
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"appserver.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
