"""What a thread may do, and who is asked."""

from typing import Annotated, Literal, NotRequired

from pydantic import Discriminator
from typing_extensions import TypedDict

from appserver.protocol.base import as_spelt

SandboxMode = Literal["read-only", "workspace-write", "danger-full-access"]
ApprovalsReviewer = Literal["user", "auto_review", "guardian_subagent"]
ReasoningSummary = Literal["auto", "concise", "detailed", "none"]
Personality = Literal["none", "friendly", "pragmatic"]


@as_spelt
class Granular(TypedDict):
    sandbox_approval: bool
    rules: bool
    mcp_elicitations: bool
    skill_approval: NotRequired[bool]
    request_permissions: NotRequired[bool]


class GranularApproval(TypedDict):
    granular: Granular


ApprovalPolicy = Literal["untrusted", "on-request", "never"] | GranularApproval


class FullAccess(TypedDict):
    type: Literal["dangerFullAccess"]


class ExternalSandbox(TypedDict):
    type: Literal["externalSandbox"]
    networkAccess: NotRequired[Literal["restricted", "enabled"]]


class ReadOnly(TypedDict):
    type: Literal["readOnly"]
    networkAccess: NotRequired[bool]


class WorkspaceWrite(TypedDict):
    type: Literal["workspaceWrite"]
    writableRoots: NotRequired[list[str]]
    networkAccess: NotRequired[bool]
    excludeTmpdirEnvVar: NotRequired[bool]
    excludeSlashTmp: NotRequired[bool]


SandboxPolicy = Annotated[FullAccess | ExternalSandbox | ReadOnly | WorkspaceWrite, Discriminator("type")]


class ActivePermissionProfile(TypedDict):
    id: str
    extends: str | None


@as_spelt
class ModeSettings(TypedDict):
    model: str
    reasoning_effort: NotRequired[str | None]
    developer_instructions: NotRequired[str | None]


class CollaborationMode(TypedDict):
    mode: Literal["plan", "default"]
    settings: ModeSettings
