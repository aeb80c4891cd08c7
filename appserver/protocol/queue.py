"""A thread's queue: prompts that each wait for a turn of their own."""

from typing_extensions import TypedDict

from appserver.protocol.base import PageParams, ThreadParams
from appserver.protocol.items import UserInput


class QueuedSubmission(TypedDict):
    """A prompt that waits in a thread's queue."""

    id: str
    clientUserMessageId: str
    input: list[UserInput]


class QueueAddParams(ThreadParams):
    """The params of `thread/queue/add`. A message that is sent twice is queued once."""

    client_user_message_id: str
    input: list[UserInput]


class QueueListParams(ThreadParams, PageParams):
    """The params of `thread/queue/list`."""


class QueueEntryParams(ThreadParams):
    """Names an entry of a thread's queue."""

    queued_submission_id: str


class QueueUpdateParams(QueueEntryParams):
    """The params of `thread/queue/update`: new input for an entry."""

    input: list[UserInput]


class QueueReorderParams(ThreadParams):
    """The params of `thread/queue/reorder`, which names every entry once."""

    queued_submission_ids: list[str]


class QueueStartParams(ThreadParams):
    """The params of `thread/queue/start`. Without an id, the first entry starts."""

    queued_submission_id: str | None = None


class QueueEntryResponse(TypedDict):
    """The entry that was added or changed."""

    queuedSubmission: QueuedSubmission


class QueueListResponse(TypedDict):
    """A page of a thread's queue, in order."""

    data: list[QueuedSubmission]
    nextCursor: str | None


class QueueDeleteResponse(TypedDict):
    """Whether there was such an entry to delete."""

    deleted: bool
