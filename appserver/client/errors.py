"""The refusals that a program may want to tell apart, each as a subclass of `RpcError`."""

import re

from appserver.protocol.errors import INTERNAL_ERROR, Reason, RpcError


class ThreadNotFound(RpcError):
    """There is no such thread, or it is not loaded and the request needs it to be."""


class ThreadArchived(RpcError):
    """The thread has to be unarchived first."""


class ThreadBusy(RpcError):
    """Another server is writing to the thread."""


class ThreadEmpty(RpcError):
    """The thread has had no prompt, and so has no history yet."""


# appserver gives a `reason` in the error's data. The reference has only its words, which begin as these patterns do.
ERRORS: dict[Reason, tuple[type[RpcError], str]] = {
    "threadNotFound": (
        ThreadNotFound,
        r"no (archived )?rollout found|thread not (found|loaded)|invalid (session|thread) id",
    ),
    "threadArchived": (ThreadArchived, r"session \S+ is archived"),
    "threadBusy": (ThreadBusy, r"thread \S+ already has an active writer"),
    "threadEmpty": (ThreadEmpty, r"thread \S+ is not materialized"),
}


def is_passing(error: RpcError) -> bool:
    """Whether it may be enough to ask again: another server has the thread, or the store has failed."""
    return isinstance(error, ThreadBusy) or error.code == INTERNAL_ERROR


def typed(error: RpcError) -> RpcError:
    given = error.data.get("reason") if isinstance(error.data, dict) else None
    for reason, (kind, words) in ERRORS.items():
        if given == reason if given else re.match(words, error.message):
            return kind(error.message, error.code, error.data)
    return error
