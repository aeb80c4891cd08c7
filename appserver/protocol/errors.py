"""The errors that answer a request."""

from appserver.support.jsons import Json, without_nulls

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603


class RpcError(Exception):
    """A JSON-RPC error. The reference uses -32600 for nearly every refusal, and clients match on that."""

    def __init__(self, message: str, code: int = INVALID_REQUEST, data: object = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.data = data

    def to_wire(self) -> Json:
        return without_nulls({"code": self.code, "message": self.message, "data": self.data})
