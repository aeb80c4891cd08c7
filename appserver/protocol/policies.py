"""What a thread may do, and who is asked."""

import os
from typing import Annotated, Literal, NotRequired

from pydantic import AfterValidator, BeforeValidator, Discriminator
from typing_extensions import TypedDict

from appserver.protocol.base import SNAKE_CASE

SandboxMode = Literal["read-only", "workspace-write", "danger-full-access"]
ApprovalsReviewer = Literal["user", "auto_review", "guardian_subagent"]
ReasoningSummary = Literal["auto", "concise", "detailed", "none"]
Personality = Literal["none", "friendly", "pragmatic"]


def _absolute(path: str) -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise ValueError("it must be an absolute path")
    return os.path.normpath(path)


AbsolutePath = Annotated[str, AfterValidator(_absolute)]


class EnvironmentParams(TypedDict):
    """A machine on which a thread's tools may work: `local`, or an executor."""

    environmentId: str
    cwd: AbsolutePath
    runtimeWorkspaceRoots: NotRequired[list[AbsolutePath] | None]


@SNAKE_CASE
class Granular(TypedDict):
    """Which kinds of question the user may be asked. What would need another kind is refused."""

    sandbox_approval: bool
    rules: bool
    mcp_elicitations: bool
    skill_approval: NotRequired[bool]
    request_permissions: NotRequired[bool]


class GranularApproval(TypedDict):
    """An approval policy with a switch for each kind of question."""

    granular: Granular


ApprovalPolicy = Literal["untrusted", "on-request", "never"] | GranularApproval


class FullAccess(TypedDict):
    """No sandbox."""

    type: Literal["dangerFullAccess"]


class ExternalSandbox(TypedDict):
    """The client has put the whole server in a sandbox, so commands get none of their own."""

    type: Literal["externalSandbox"]
    networkAccess: NotRequired[Literal["restricted", "enabled"]]


class ReadOnly(TypedDict):
    """Commands may write nowhere."""

    type: Literal["readOnly"]
    networkAccess: NotRequired[bool]


class WorkspaceWrite(TypedDict):
    """Commands may write in the workspace roots, in `writableRoots` and in the folders for temporary files."""

    type: Literal["workspaceWrite"]
    writableRoots: NotRequired[list[str]]
    networkAccess: NotRequired[bool]
    excludeTmpdirEnvVar: NotRequired[bool]
    excludeSlashTmp: NotRequired[bool]


def _refuse_read_limits(policy: object) -> object:
    """Older clients limit reading with members that the protocol no longer has."""
    for name in ("access", "readOnlyAccess"):
        if isinstance(policy, dict) and policy.get(name) not in (None, {"type": "fullAccess"}):
            raise ValueError(f"`{name}` is no longer supported; limit reading with a permission profile")
    return policy


SandboxPolicy = Annotated[
    FullAccess | ExternalSandbox | ReadOnly | WorkspaceWrite,
    Discriminator("type"),
    BeforeValidator(_refuse_read_limits),
]


class ActivePermissionProfile(TypedDict):
    """The named profile that a thread's sandbox comes from."""

    id: str
    extends: str | None


@SNAKE_CASE
class ModeSettings(TypedDict):
    """What a collaboration mode sets."""

    model: str
    reasoning_effort: NotRequired[str | None]
    developer_instructions: NotRequired[str | None]


class CollaborationMode(TypedDict):
    """Whether the agent plans or acts."""

    mode: Literal["plan", "default"]
    settings: ModeSettings
