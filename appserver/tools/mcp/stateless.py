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
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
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


def has_valid_headers(tool: Json) -> bool:
    """Each header that its schema asks for needs a name of its own, and one argument that is simple enough for it."""
    names = list(_asked_headers(tool.get("inputSchema"), is_argument=False, reachable=True))
    return None not in names and len(set(names)) == len(names)


def _asked_headers(schema: object, is_argument: bool, reachable: bool) -> Iterator[str | None]:
    """None stands for one that is not valid. Only a path of `properties` leads to one argument."""
    if isinstance(schema, list):
        for member in schema:
            yield from _asked_headers(member, False, False)
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key == "x-mcp-header":
            simple = isinstance(schema, dict) and schema.get("type") in ("string", "integer", "boolean")
            named = isinstance(value, str) and _HEADER_NAME.fullmatch(value)
            yield value.lower() if is_argument and simple and named else None
        elif key == "properties" and isinstance(value, dict):
            for member in value.values():
                yield from _asked_headers(member, reachable, reachable)
        elif key not in ("const", "default", "enum", "examples"):  # Those hold data.
            yield from _asked_headers(value, False, False)


def _mirrored(schema: object, value: object) -> Iterator[tuple[str, str]]:
    """A header for each argument whose schema asks for one."""
    match schema, value:
        case {"x-mcp-header": str(name)}, str() | int() | float():
            if not _HEADER_NAME.fullmatch(name):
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
