"""Hooks, and their runs."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from appserver.protocol.base import ThreadId
from appserver.protocol.config import CwdsParams, FileError

TrustStatus = Literal["managed", "untrusted", "trusted", "modified"]
RunStatus = Literal["running", "completed", "failed", "blocked", "stopped"]

HookMetadata = TypedDict(
    "HookMetadata",
    {
        "key": str,
        "eventName": str,
        "matcher": str | None,
        "handlerType": Literal["command", "mcpTool"],
        "command": NotRequired[str],
        "async": NotRequired[bool],
        "server": NotRequired[str],
        "tool": NotRequired[str],
        "timeoutSec": int,
        "statusMessage": str | None,
        "additionalContextLimit": int | None,
        "source": str,
        "sourcePath": str,
        "displayOrder": int,
        "enabled": bool,
        "isManaged": bool,
        "currentHash": str,
        "trustStatus": TrustStatus,
    },
)


class HooksListParams(CwdsParams):
    """`hooks/list`, for some folders or for a loaded thread."""

    thread_id: ThreadId | None = None


class HooksEntry(TypedDict):
    """The hooks that one folder sees."""

    cwd: str
    hooks: list[HookMetadata]
    warnings: list[str]
    errors: list[FileError]


class HooksListResponse(TypedDict):
    """One entry for each folder asked about."""

    data: list[HooksEntry]


class HookEntry(TypedDict):
    """One thing that a run said."""

    kind: Literal["warning", "context", "feedback", "stop", "error"]
    text: str


class HookRun(TypedDict):
    """One run of one hook, as clients are shown it."""

    id: str
    eventName: str
    handlerType: Literal["command", "mcpTool"]
    executionMode: Literal["sync"]
    scope: Literal["thread", "turn"]
    source: str
    sourcePath: str
    displayOrder: int
    status: RunStatus
    statusMessage: str | None
    startedAt: int
    completedAt: int | None
    durationMs: int | None
    entries: list[HookEntry]
