"""Threads, and the requests that open them."""

from typing import Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from appserver.protocol.base import Count, Params, SortDirection, ThreadParams
from appserver.protocol.durable import Labels
from appserver.protocol.policies import (
    AbsolutePath,
    ActivePermissionProfile,
    ApprovalPolicy,
    ApprovalsReviewer,
    CollaborationMode,
    EnvironmentParams,
    Personality,
    ReasoningSummary,
    SandboxMode,
    SandboxPolicy,
)
from appserver.protocol.turns import ItemsView, WireTurn
from appserver.support.jsons import Json

HistoryMode = Literal["paginated", "legacy"]
ActiveFlag = Literal["waitingOnApproval", "waitingOnUserInput"]


class ThreadStatus(TypedDict):
    """Whether a thread is loaded and at work, and what it waits for."""

    type: Literal["notLoaded", "idle", "active", "systemError"]
    activeFlags: NotRequired[list[ActiveFlag]]


class GitInfo(TypedDict):
    """The commit, branch and remote that a thread works on."""

    sha: str | None
    branch: str | None
    originUrl: str | None


class WireThread(TypedDict):
    """A thread as clients are shown it."""

    id: str
    sessionId: str
    forkedFromId: str | None
    parentThreadId: str | None
    projectId: None
    name: str | None
    preview: str
    ephemeral: bool
    historyMode: HistoryMode
    modelProvider: str
    model: str | None
    reasoningEffort: str | None
    createdAt: int
    updatedAt: int
    recencyAt: int
    status: ThreadStatus
    path: str | None
    cwd: str
    cliVersion: str
    originator: str | None
    source: str | Json
    threadSource: str | None
    agentNickname: str | None
    agentRole: str | None
    gitInfo: GitInfo | None
    turns: list[WireTurn]
    labels: NotRequired[dict[str, str]]  # These two are ours, and are left out unless they are set.
    durable: NotRequired[bool]


class ThreadSettings(TypedDict):
    """What a thread's next turn will run with."""

    model: str
    modelProvider: str
    effort: str | None
    summary: ReasoningSummary | None
    serviceTier: str | None
    personality: Personality | None
    collaborationMode: CollaborationMode
    cwd: str
    approvalPolicy: ApprovalPolicy
    approvalsReviewer: ApprovalsReviewer
    sandboxPolicy: SandboxPolicy
    activePermissionProfile: ActivePermissionProfile | None


class DynamicMember(TypedDict):
    """A tool that the client runs. Inside a namespace it must be a function."""

    type: NotRequired[Literal["function", "namespace"]]
    name: str
    description: str
    inputSchema: NotRequired[Any]
    deferLoading: NotRequired[bool]


class DynamicTool(DynamicMember):
    """A function, or a namespace of them."""

    tools: NotRequired[list[DynamicMember]]


class OpenParams(Params):
    """The overrides that starting, resuming and forking a thread all take."""

    model: str | None = None
    model_provider: str | None = None
    service_tier: str | None = None
    personality: Personality | None = None
    cwd: str | None = None
    approval_policy: ApprovalPolicy | None = None
    approvals_reviewer: ApprovalsReviewer | None = None
    sandbox: SandboxMode | None = None
    permissions: str | None = None
    runtime_workspace_roots: list[AbsolutePath] | None = None
    config: Json | None = None
    base_instructions: str | None = None
    developer_instructions: str | None = None


class ThreadStartParams(OpenParams):
    """The params of `thread/start`."""

    experimental = ("historyMode", "dynamicTools", "environments", "permissions", "runtimeWorkspaceRoots")

    ephemeral: bool = False
    history_mode: HistoryMode = "paginated"
    persist_extended_history: bool = False
    dynamic_tools: list[DynamicTool] | None = None
    environments: list[EnvironmentParams] | None = None
    session_start_source: Literal["startup", "clear"] = "startup"
    durable: bool = Field(default=False, description="Its work goes on without its client, and outlives its server.")
    labels: Labels | None = Field(default=None, description="Names and values to find it by.")
    store_at_once: bool = Field(False, description="Store it before its first prompt, so that it can be resumed.")
    thread_source: str | None = None


class TurnsPageParams(Params):
    """The size, order and detail of a page of turns."""

    limit: Count | None = None
    sort_direction: SortDirection = "desc"
    items_view: ItemsView = "summary"
    include_usage: bool = Field(
        default=False, description="Give each ended turn the `usage` that `turn/completed` had."
    )


class ThreadResumeParams(OpenParams, ThreadParams):
    """The params of `thread/resume`."""

    experimental = ("path", "history", "initialTurnsPage", "permissions", "runtimeWorkspaceRoots")

    path: str | None = None
    history: list[Any] | None = None
    persist_extended_history: bool = False
    exclude_turns: bool = False
    initial_turns_page: TurnsPageParams | None = None
    replay: bool = Field(default=False, description="Send the running turn's events so far, then go on live.")


class ThreadForkParams(OpenParams, ThreadParams):
    """The params of `thread/fork`."""

    experimental = ("path", "beforeTurnId", "permissions", "runtimeWorkspaceRoots")

    path: str | None = None
    last_turn_id: str | None = None
    before_turn_id: str | None = None
    persist_extended_history: bool = False
    ephemeral: bool = False
    exclude_turns: bool = False
    thread_source: str | None = None


class ThreadResponse(TypedDict):
    """A result that is one thread."""

    thread: WireThread


class ThreadStartResponse(ThreadResponse):
    """A thread that has been opened, and the settings that it runs with."""

    model: str
    modelProvider: str
    reasoningEffort: str | None
    serviceTier: str | None
    cwd: str
    runtimeWorkspaceRoots: list[str]
    instructionSources: list[str]
    approvalPolicy: ApprovalPolicy
    approvalsReviewer: ApprovalsReviewer
    sandbox: SandboxPolicy
    activePermissionProfile: ActivePermissionProfile | None


class TurnsPage(TypedDict):
    """A page of a thread's turns."""

    data: list[WireTurn]
    nextCursor: str | None
    backwardsCursor: str | None


class BackwardsCursors(TypedDict):
    """Where to start paging back from a thread's newest turn or item."""

    turnsBackwardsCursor: str | None
    itemsBackwardsCursor: str | None


class Replay(TypedDict):
    """Whether a replay holds every event of the running turn."""

    complete: bool


class ThreadResumeResponse(ThreadStartResponse, BackwardsCursors):
    """The result of `thread/resume`."""

    collaborationMode: CollaborationMode
    initialTurnsPage: TurnsPage | None
    replay: NotRequired[Replay]


class UnsubscribeResponse(TypedDict):
    """The result of `thread/unsubscribe`."""

    status: Literal["unsubscribed", "notSubscribed", "notLoaded"]


class LoadedListResponse(TypedDict):
    """A page of the ids of loaded threads."""

    data: list[str]
    nextCursor: str | None
