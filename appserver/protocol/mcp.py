"""MCP servers, as a client sees them."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from appserver.protocol.base import PageParams, Params, ThreadId, ThreadParams
from appserver.support.jsons import Json

AuthStatus = Literal["unknown", "unsupported", "notLoggedIn", "bearerToken", "oAuth"]
RuntimeStatus = Literal["starting", "connected", "authenticationRequired", "failed", "disabled"]


class StatusListParams(PageParams):
    """Which servers to describe: a thread's own, or else ones started for the request."""

    thread_id: ThreadId | None = None
    server_name: str | None = None
    detail: Literal["full", "toolsAndAuthOnly"] = "full"


class ServerStatus(TypedDict):
    """What one server offers, and whether it can be used."""

    name: str
    serverInfo: Json | None
    tools: dict[str, Json]
    toolsError: str | None
    resources: list[Json]
    resourceTemplates: list[Json]
    authStatus: AuthStatus
    runtimeStatus: RuntimeStatus | None


class StatusListResponse(TypedDict):
    """A page of servers, by name."""

    data: list[ServerStatus]
    nextCursor: str | None


class ToolCallParams(ThreadParams):
    """A call that the client makes itself, with no model."""

    server: str
    tool: str
    arguments: Json | None = None
    meta: Json | None = Field(default=None, alias="_meta")


class ToolCallResponse(TypedDict):
    """The tool's result, as its server gave it."""

    content: list[Any]
    structuredContent: NotRequired[Any]
    isError: NotRequired[bool | None]
    _meta: NotRequired[Any]


class ResourceReadParams(Params):
    """Which resource to read, and from which server."""

    thread_id: ThreadId | None = None
    server: str
    uri: str
    meta: Json | None = Field(default=None, alias="_meta")


class ResourceReadResponse(TypedDict):
    """The resource's contents, as its server gave them."""

    contents: list[Json]


class OAuthLoginParams(Params):
    """Which server to log in to. With a thread, the server is looked up in that thread's configuration."""

    name: str
    thread_id: ThreadId | None = None
    scopes: list[str] | None = None
    timeout_secs: Annotated[int, Field(gt=0)] | None = None
    client_registration: Literal["auto", "cimd", "dcr"] | None = None


class OAuthLoginResponse(TypedDict):
    """Where to send the user's browser. `mcpServer/oauthLogin/completed` follows, with the same `loginId`."""

    authorizationUrl: str
    loginId: str
