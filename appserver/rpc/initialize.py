"""`initialize`. It is checked by hand, so that it can be answered before the libraries have loaded."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

from appserver import PROTOCOL_VERSION, USER_AGENT
from appserver.protocol.errors import RpcError
from appserver.support.jsons import Json


class Peer(NamedTuple):
    """What a client said of itself."""

    name: str
    experimental: bool
    opted_out: frozenset[str]

    @classmethod
    def parse(cls, params: object) -> "Peer":
        info = _member(params, "clientInfo", dict)
        name = _member(info, "name", str)
        _member(info, "version", str)
        if not name.isprintable():
            raise RpcError(f"Invalid clientInfo.name: '{name}'. Must be a valid HTTP header value.")
        capabilities = _member(params, "capabilities", dict, {})
        methods = _member(capabilities, "optOutNotificationMethods", list, [])
        return cls(name, _member(capabilities, "experimentalApi", bool, False), frozenset(map(str, methods)))


def greeting(home: Path) -> Json:
    return {
        "userAgent": USER_AGENT,
        "serverInfo": {"name": "appserver", "version": PROTOCOL_VERSION},
        "codexHome": str(home),
        "platformFamily": "unix",
        "platformOs": "macos" if sys.platform == "darwin" else sys.platform,
    }


def _member(table: object, name: str, kind: type, default: object = None) -> Any:
    value = table.get(name) if isinstance(table, dict) else None
    if value is None and default is None:
        raise RpcError(f"Invalid request: missing field `{name}`")
    if value is not None and not isinstance(value, kind):
        raise RpcError(f"Invalid request: invalid value in `{name}`: expected {kind.__name__}")
    return default if value is None else value
