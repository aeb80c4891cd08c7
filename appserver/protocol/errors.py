"""The errors that answer a request."""

from typing import Literal

from appserver.support.jsons import Json, without_nulls

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

# The `reason` in the data of a refusal that a client may act on. `client/errors.py` has a class for each.
Reason = Literal["threadNotFound", "threadArchived", "threadBusy", "threadEmpty"]


class RpcError(Exception):
    """A JSON-RPC error. The reference uses -32600 for nearly every refusal, and clients match on that."""

    def __init__(self, message: str, code: int = INVALID_REQUEST, data: object = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.data = data

    def to_wire(self) -> Json:
        return without_nulls({"code": self.code, "message": self.message, "data": self.data})


class ThreadRefusal(RpcError):
    """A refusal that says why in its data, so that no client need go by its words."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message, data={"reason": reason})
