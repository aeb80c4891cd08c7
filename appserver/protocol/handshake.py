"""`initialize`. These types are for the schemas: `rpc/handshake.py` answers before pydantic is loaded."""

from typing import NotRequired, TypedDict


class Identity(TypedDict):
    name: str
    version: str


class Capabilities(TypedDict, total=False):
    experimentalApi: bool | None
    optOutNotificationMethods: list[str] | None


class InitializeParams(TypedDict):
    clientInfo: Identity
    capabilities: NotRequired[Capabilities | None]


class InitializeResponse(TypedDict):
    userAgent: str
    serverInfo: Identity
    codexHome: str
    platformFamily: str
    platformOs: str
