"""MCP servers, as a client sees them."""

from typing import Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from appserver.protocol.base import PageParams, Params, ThreadId, ThreadParams
from appserver.support.jsons import Json


class StatusListParams(PageParams):
    thread_id: ThreadId | None = None
    server_name: str | None = None
    detail: Literal["full", "toolsAndAuthOnly"] = "full"


class ServerStatus(TypedDict):
    name: str
    serverInfo: Json | None
    tools: dict[str, Json]
    toolsError: str | None
    resources: list[Json]
    resourceTemplates: list[Json]
    authStatus: Literal["unsupported", "bearerToken"]
    runtimeStatus: Literal["starting", "connected", "failed", "disabled"] | None


class StatusListResponse(TypedDict):
    data: list[ServerStatus]
    nextCursor: str | None


class ToolCallParams(ThreadParams):
    server: str
    tool: str
    arguments: Json | None = None
    meta: Json | None = Field(None, alias="_meta")


class ToolCallResponse(TypedDict):
    content: list[Any]
    structuredContent: NotRequired[Any]
    isError: NotRequired[bool | None]
    _meta: NotRequired[Any]


class ResourceReadParams(Params):
    thread_id: ThreadId | None = None
    server: str
    uri: str


class ResourceReadResponse(TypedDict):
    contents: list[Json]
