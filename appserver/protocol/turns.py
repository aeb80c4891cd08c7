"""Turns, and the requests that drive them."""

import textwrap
from typing import Annotated, ClassVar, Literal, NotRequired

from pydantic import Discriminator, Field
from typing_extensions import TypedDict

from appserver.protocol.base import Params, ThreadParams
from appserver.protocol.items import ThreadItem, UserInput
from appserver.protocol.policies import (
    AbsolutePath,
    ApprovalPolicy,
    ApprovalsReviewer,
    CollaborationMode,
    EnvironmentParams,
    Personality,
    ReasoningSummary,
    SandboxPolicy,
)
from appserver.support.jsons import Json

TurnStatus = Literal["inProgress", "completed", "interrupted", "failed"]
Cause = Literal["user", "shutdown", "crash"]
ItemsView = Literal["notLoaded", "summary", "full"]
# The causes of an error that say that the account may spend no more.
USAGE_LIMITS = (
    "usageLimitExceeded", "apiKeySpendLimitExceeded", "projectSpendLimitExceeded", "organizationSpendLimitExceeded",
)  # fmt: skip


class TurnError(TypedDict):
    """Why a turn failed."""

    message: str
    codexErrorInfo: str | Json | None
    additionalDetails: str | None


class TokenCounts(TypedDict):
    """Tokens by kind. The input includes the cached ones, and the output the reasoning."""

    totalTokens: int
    inputTokens: int
    cachedInputTokens: int
    cacheWriteInputTokens: int
    outputTokens: int
    reasoningOutputTokens: int


class RateUsage(TokenCounts):
    """Requests that are priced alike: at one service tier, and with prompts in one band of sizes."""

    serviceTier: str | None
    requests: int


class ModelUsage(TokenCounts):
    """What a turn spent on one model, with its sub-agents, reviews and compactions."""

    provider: str
    model: str
    requests: int
    costUsd: float | None
    estimatedRequests: NotRequired[int]  # Those whose tokens the provider did not report, if any.
    rates: NotRequired[list[RateUsage]]  # Only if some request was not a short one at the standard tier.


class WireTurn(TypedDict):
    """A turn as clients are shown it."""

    id: str
    rootTurnId: str | None
    items: list[ThreadItem]
    itemsView: ItemsView
    status: TurnStatus
    error: TurnError | None
    startedAt: int | None
    completedAt: int | None
    durationMs: int | None
    usage: NotRequired[list[ModelUsage]]  # Ours. A turn has it once it has ended, if it asked a model.
    cause: NotRequired[Cause]  # Ours. Why it was interrupted, where that is known.


class TokenUsage(TypedDict):
    """A thread's tokens, in all and for its last request."""

    total: TokenCounts
    last: TokenCounts
    modelContextWindow: int | None


class AdditionalContext(TypedDict):
    """Text that a client puts ahead of a prompt, and whether it is to be trusted."""

    kind: Literal["application", "untrusted"]
    value: str


class ToolOutput(TypedDict):
    """A tool's output that a client gives in place of a prompt."""

    name: str
    namespace: NotRequired[str | None]
    output: str | list[Json]


class SettingsUpdateParams(ThreadParams):
    """Changes to a thread's settings, which hold from its next turn on."""

    model: str | None = None
    effort: str | None = None
    summary: ReasoningSummary | None = None
    service_tier: str | None = None
    personality: Personality | None = None
    collaboration_mode: CollaborationMode | None = None
    cwd: str | None = None
    approval_policy: ApprovalPolicy | None = None
    approvals_reviewer: ApprovalsReviewer | None = None
    sandbox_policy: SandboxPolicy | None = None
    permissions: str | None = None
    environments: list[EnvironmentParams] | None = None


class TurnSettingsParams(ThreadParams, extra="forbid"):
    """The params of `turn/settings/update`: changes for the rest of one running turn, and for no other."""

    turn_id: str
    model: str | None = None
    effort: str | None = None
    summary: ReasoningSummary | None = None
    service_tier: str | None = None
    approvals_reviewer: ApprovalsReviewer | None = None
    environments: list[EnvironmentParams] | None = None


class TurnSettingsResponse(TypedDict):
    """Whether that turn was still running."""

    status: Literal["applied", "targetUnavailable"]


class InputParams(ThreadParams):
    """The input that starting and steering a turn both take."""

    experimental: ClassVar[tuple[str, ...]] = ("additionalContext", "responsesapiClientMetadata")

    input: list[UserInput]
    client_user_message_id: str | None = None
    additional_context: dict[str, AdditionalContext] | None = None
    responsesapi_client_metadata: dict[str, str] | None = None


class TurnLimits(TypedDict, total=False):
    """Ours: the most that a turn and its sub-agents may spend."""

    requests: Annotated[int, Field(gt=0)] | None
    tokens: Annotated[int, Field(gt=0)] | None


class TurnStartParams(InputParams, SettingsUpdateParams):
    """The params of `turn/start`, which steers the running turn if there is one."""

    experimental = (
        *InputParams.experimental,
        "collaborationMode",
        "permissions",
        "environments",
        "runtimeWorkspaceRoots",
    )

    runtime_workspace_roots: list[AbsolutePath] | None = None
    tool_output: ToolOutput | None = None
    output_schema: Json | None = None
    service_tier_for_turn: str | None = None
    parent_turn_id: str | None = None
    root_turn_id: str | None = None
    turn_trigger: str | None = None
    limits: TurnLimits | None = None


class TurnStartResponse(TypedDict):
    """The turn that has the input."""

    turn: WireTurn


class TurnSteerParams(InputParams):
    """The params of `turn/steer`: more input for the running turn."""

    expected_turn_id: str


class TurnSteerResponse(TypedDict):
    """The id of the turn that has the input."""

    turnId: str


class TurnInterruptParams(ThreadParams):
    """The params of `turn/interrupt`."""

    turn_id: str


class UncommittedTarget(TypedDict):
    """A review of what has not been committed."""

    type: Literal["uncommittedChanges"]


class BranchTarget(TypedDict):
    """A review of the changes against a base branch."""

    type: Literal["baseBranch"]
    branch: str


class CommitTarget(TypedDict):
    """A review of one commit."""

    type: Literal["commit"]
    sha: str
    title: NotRequired[str | None]


class CustomTarget(TypedDict):
    """A review of whatever the instructions say."""

    type: Literal["custom"]
    instructions: str


ReviewTarget = Annotated[UncommittedTarget | BranchTarget | CommitTarget | CustomTarget, Discriminator("type")]


class ReviewStartParams(ThreadParams):
    """The params of `review/start`."""

    target: ReviewTarget
    delivery: Literal["inline"] | None = None


class ReviewStartResponse(TypedDict):
    """The review's turn, and the thread that it runs in."""

    turn: WireTurn
    reviewThreadId: str


class SampleParams(ThreadParams):
    """The params of `thread/sample`: a question for a thread's model, outside any turn."""

    expected_turn_id: str
    prompt: str
    allow_in_progress_turn: bool = False
    stream: bool = False
    model: str | None = None
    effort: str | None = None
    responsesapi_client_metadata: dict[str, str] | None = None


class SampleResponse(TypedDict):
    """The model's answer to `thread/sample`, and the tokens that it took."""

    sourceTurnId: str
    responseId: str
    text: str | None
    inputTokens: int
    cachedInputTokens: int
    outputTokens: int


class SampleCancelParams(Params):
    """Names the `thread/sample` request to cancel."""

    request_id: str | int


def verdict_text(verdict: Json) -> str:
    """Raises KeyError or TypeError if this is not a verdict."""
    parts = [verdict["overall_explanation"].strip()]
    if verdict["findings"]:
        parts.append("Findings:")
    for finding in verdict["findings"]:
        place = finding["code_location"]
        where = f"{place['absolute_file_path']}:{place['line_range']['start']}-{place['line_range']['end']}"
        parts.append(f"- {finding['title']} — {where}\n{textwrap.indent(finding['body'], '  ')}")
    return "\n\n".join(filter(None, parts))
