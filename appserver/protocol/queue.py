"""A thread's queue: prompts that each wait for a turn of their own."""

from typing import TypedDict

from appserver.protocol.base import PageParams, ThreadParams
from appserver.protocol.items import UserInput


class QueuedSubmission(TypedDict):
    id: str
    clientUserMessageId: str
    input: list[UserInput]


class QueueAddParams(ThreadParams):
    client_user_message_id: str
    input: list[UserInput]


class QueueListParams(ThreadParams, PageParams):
    pass


class QueueEntryParams(ThreadParams):
    queued_submission_id: str


class QueueUpdateParams(QueueEntryParams):
    input: list[UserInput]


class QueueReorderParams(ThreadParams):
    queued_submission_ids: list[str]


class QueueStartParams(ThreadParams):
    queued_submission_id: str | None = None


class QueueEntryResponse(TypedDict):
    queuedSubmission: QueuedSubmission


class QueueListResponse(TypedDict):
    data: list[QueuedSubmission]
    nextCursor: str | None


class QueueDeleteResponse(TypedDict):
    deleted: bool
