"""One line of the wire, to and from its meaning."""

from typing import Any, NamedTuple

from appserver.protocol.errors import INTERNAL_ERROR, PARSE_ERROR, RpcError
from appserver.support.jsons import dumps, loads
from appserver.support.lines import MAX_LINE

RequestId = str | int

MAX_DEPTH = 128  # Leaves room to wrap a value in a record or a model request: orjson writes 255 levels at most.


class Request(NamedTuple):
    id: RequestId
    method: str
    params: Any


class Notification(NamedTuple):
    method: str
    params: Any


class Response(NamedTuple):
    id: RequestId | None
    result: Any
    error: RpcError | None


class Invalid(NamedTuple):
    """A line that is none of the above, and the error that answers it."""

    id: RequestId | None
    error: RpcError


Message = Request | Notification | Response | Invalid


def decode(line: bytes | None) -> Message:
    """None stands for a line that was too long to keep."""
    if line is None:
        return Invalid(None, RpcError(f"Invalid request: the line is over {MAX_LINE >> 20} MiB"))
    try:
        message = loads(line)
    except ValueError as error:
        return Invalid(None, RpcError(f"Parse error: {error}", PARSE_ERROR))
    if not isinstance(message, dict):
        return Invalid(None, RpcError("Invalid request: expected one JSON object; batches are not supported"))
    given = message.get("id")
    usable = given if type(given) is str or (type(given) is int and -(2**63) <= given < 2**63) else None
    if "method" not in message and ("result" in message or "error" in message):
        return Response(usable, message.get("result"), _error(message.get("error")))
    if not isinstance(method := message.get("method"), str):
        return Invalid(usable, RpcError("Invalid request: `method` must be a string"))
    params = {} if message.get("params") is None else message["params"]
    if "id" not in message:
        return Notification(method, params)
    if usable is None:
        return Invalid(None, RpcError("Invalid request: `id` must be a string or a 64-bit integer"))
    if too_deep(params):
        return Invalid(usable, RpcError(f"Invalid request: `params` is nested over {MAX_DEPTH} levels deep"))
    return Request(usable, method, params)


def encode(message: object) -> bytes:
    """A message without its newline. U+2028 and U+2029 are escaped, as some line readers split on them."""
    return dumps(message).replace(b"\xe2\x80\xa8", rb"\u2028").replace(b"\xe2\x80\xa9", rb"\u2029")


def too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        groups = [v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)]
        if not groups:
            return False
        level = [child for group in groups for child in group]
    return True


def _error(error: object) -> RpcError | None:
    if error is None:
        return None
    fields = error if isinstance(error, dict) else {}
    return RpcError(str(fields.get("message", error)), fields.get("code", INTERNAL_ERROR), fields.get("data"))
