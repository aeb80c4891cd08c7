"""One line of the wire, to and from its meaning."""

import re
from typing import Any, NamedTuple

from appserver.protocol.errors import INTERNAL_ERROR, PARSE_ERROR, RpcError
from appserver.support.jsons import dumps, loads
from appserver.support.lines import MAX_LINE

RequestId = str | int

MAX_VALUES = 1_000_000  # A value costs far more memory than its bytes, so a limit on the line alone is not enough.
MAX_DEPTH = 128  # Leaves room to wrap a value in a record or a model request: orjson writes 255 levels at most.
_ENVELOPE = 1000  # Bytes at each end of a line in which its id and method are looked for.


class RpcRequest(NamedTuple):
    """A message that is owed one response."""

    id: RequestId
    method: str
    params: Any


class Notification(NamedTuple):
    """A message that gets no response."""

    method: str
    params: Any


class Response(NamedTuple):
    """The result or the error that answers a request."""

    id: RequestId | None
    result: Any
    error: RpcError | None


class Invalid(NamedTuple):
    """A line that is none of the above, and the error that answers it."""

    id: RequestId | None
    error: RpcError


Message = RpcRequest | Notification | Response | Invalid


def decode(line: bytes | None, max_values: int | None = MAX_VALUES) -> Message:
    """None stands for a line that was too long to keep."""
    if line is None:
        return Invalid(None, RpcError(f"Invalid request: the line is over {MAX_LINE >> 20} MiB"))
    if max_values and len(line) > max_values and has_more_values(line, max_values):
        return _refused(line, RpcError(f"Invalid request: the line holds over {max_values:,} values"))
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
    return RpcRequest(usable, method, params)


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


def has_more_values(line: bytes, limit: int) -> bool:
    """It counts the marks that come before a value, without parsing."""

    def marks(text: bytes) -> int:
        return sum(map(text.count, b",[{"))

    if marks(line) <= limit:
        return False
    unescaped = line.replace(rb"\\", b"").replace(rb"\"", b"")
    if unescaped.count(b'"') > 4 * limit:  # Even if each value is a string and has a key.
        return True
    return marks(b"".join(unescaped.split(b'"')[::2])) > limit


def _refused(line: bytes, error: RpcError) -> Message:
    """Whoever waits for the line is told, if its id can be read once all that is nested has been cut out."""
    nested = re.compile(rb"[\[{]").search(line, line.find(b"{") + 1, _ENVELOPE)
    tail = re.split(rb"[\]}]", line[-_ENVELOPE:].rstrip()[:-1])[-1]
    match decode(line[: nested.start()] + b"null" + tail + b"}") if nested else None:
        case RpcRequest(id=request_id):
            return Invalid(request_id, error)
        case Response(id=request_id):
            return Response(request_id, None, error)
    return Invalid(None, error)


def _error(error: object) -> RpcError | None:
    if error is None:
        return None
    fields = error if isinstance(error, dict) else {}
    return RpcError(str(fields.get("message", error)), fields.get("code", INTERNAL_ERROR), fields.get("data"))
