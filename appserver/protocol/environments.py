"""`environment/*`: the machines on which tools may work."""

from typing import Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from appserver.protocol.base import Count, Params


class EnvironmentSkills(TypedDict):
    """Skills that an environment must have. A request that names any is refused."""

    required: NotRequired[list[str] | None]


class EnvironmentIdParams(Params):
    """Names an environment."""

    environment_id: str


class EnvironmentAddParams(EnvironmentIdParams):
    """An executor, which the server knows until it stops."""

    exec_server_url: str
    auth_bearer_token: str | None = Field(default=None, repr=False)
    connect_timeout_ms: Count | None = None
    websocket_request_id: str | None = None
    skills: EnvironmentSkills | None = None


class EnvironmentShell(TypedDict):
    """The user's shell there."""

    name: str
    path: str


class EnvironmentInfoResponse(TypedDict):
    """`cwd` is a `file://` URI."""

    shell: EnvironmentShell
    cwd: str | None


class EnvironmentStatusResponse(TypedDict):
    """Whether the environment answers now."""

    status: Literal["ready", "disconnected", "unknown"]
    error: NotRequired[str]
