"""Ours: labels, and the questions that durable threads wait to have answered."""

from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from appserver.protocol.base import PageParams, ThreadId, ThreadParams
from appserver.support.jsons import Json

Labels = Annotated[
    dict[Annotated[str, Field(min_length=1, max_length=64)], Annotated[str, Field(max_length=256)]],
    Field(max_length=32),
]


class WaitingRequest(TypedDict):
    """A request to the client, as it would be sent to one. Its `id` holds on every server."""

    id: str
    threadId: str
    turnId: str
    method: str
    params: Json


class RequestsListParams(PageParams):
    """The params of `thread/requests/list`."""

    thread_id: ThreadId | None = None
    labels: Labels | None = None


class RequestsListResponse(TypedDict):
    """A page of the requests that wait, those of the oldest thread first."""

    data: list[WaitingRequest]
    nextCursor: str | None


class RequestAnswerParams(ThreadParams):
    """`result` is what a client would have put in its response to the request."""

    id: str
    result: Any
