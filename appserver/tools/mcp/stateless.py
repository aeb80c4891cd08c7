"""What a request carries in revision 2026-07-28 of MCP, which has no `initialize` and no session."""

import base64
import re
from collections.abc import Iterator

from appserver import __version__
from appserver.support.jsons import Json, to_text

VERSION = "2026-07-28"
DISCOVER = "server/discover"
LISTEN = "subscriptions/listen"
UNSUPPORTED_VERSION = -32022
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
CLIENT_INFO = {"name": "appserver", "version": __version__}

_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": VERSION,
    "io.modelcontextprotocol/clientInfo": CLIENT_INFO,
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
}
_NAMED_BY = {"tools/call": "name", "resources/read": "uri"}


def enveloped(params: Json) -> Json:
    """Every request says what `initialize` would have said once."""
    return params | {"_meta": params.get("_meta", {}) | _ENVELOPE}


def routing_headers(method: str, params: Json, tools: dict[str, Json]) -> dict[str, str]:
    """The parts of a request that HTTP repeats in headers, so that a gateway need not read the body."""
    headers = {"mcp-protocol-version": VERSION, "mcp-method": method}
    if method in _NAMED_BY:
        headers["mcp-name"] = _header_value(params[_NAMED_BY[method]])
    if method == "tools/call":
        schema = tools.get(params["name"], {}).get("inputSchema")
        headers |= dict(_mirrored(schema, params.get("arguments")))
    return headers


def _mirrored(schema: object, value: object) -> Iterator[tuple[str, str]]:
    """A header for each argument whose schema asks for one."""
    match schema, value:
        case {"x-mcp-header": str(name)}, str() | int() | float():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                raise OSError(f"the tool's schema asks for the header {name!r}, which is not a valid name")
            yield f"mcp-param-{name.lower()}", _header_value(value if isinstance(value, str) else to_text(value))
        case {"properties": dict(properties)}, dict(members):
            for key, member in members.items():
                yield from _mirrored(properties.get(key), member)


def _header_value(text: str) -> str:
    plain = text.isascii() and text.isprintable() and text == text.strip()
    looks_encoded = text.startswith("=?base64?") and text.endswith("?=")
    if plain and not looks_encoded:
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="
