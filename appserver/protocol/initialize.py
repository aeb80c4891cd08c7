"""`initialize`. These types are for the schemas: `rpc/initialize.py` answers before pydantic is loaded."""

from typing import NotRequired

from typing_extensions import TypedDict


class Identity(TypedDict):
    """The name and version of a client or a server."""

    name: str
    version: str


class Capabilities(TypedDict, total=False):
    """What a client opts in to, and out of."""

    experimentalApi: bool | None
    optOutNotificationMethods: list[str] | None


class InitializeParams(TypedDict):
    """The params of `initialize`, a connection's first request."""

    clientInfo: Identity
    capabilities: NotRequired[Capabilities | None]


class InitializeResponse(TypedDict):
    """Which server this is, and where it runs."""

    userAgent: str
    serverInfo: Identity
    codexHome: str
    platformFamily: str
    platformOs: str
