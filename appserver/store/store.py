"""What every store does. tests/store/test_contract.py holds each of them to it."""

from collections.abc import Collection, Iterable
from typing import Protocol

from appserver.protocol.errors import ThreadRefusal
from appserver.rollout.format.header import Header
from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import Summary
from appserver.store.query import Query

LETTER_SECONDS = 5  # After that a letter is not delivered, as its sender may have given up.


class NotStored(ThreadRefusal):
    """The store has no such thread."""

    def __init__(self, thread_id: str) -> None:
        super().__init__("threadNotFound", f"no rollout found for thread id {thread_id}")


class Archived(ThreadRefusal):
    """The thread can be read, but not written to or forked."""

    def __init__(self, thread_id: str) -> None:
        super().__init__(
            "threadArchived", f"session {thread_id} is archived. Call `thread/unarchive` to unarchive it first."
        )


class Busy(ThreadRefusal):
    """Another server is writing to the thread."""

    def __init__(self, thread_id: str, retry_seconds: float = 1) -> None:
        """`retry_seconds` is what is left of the writer's lease, where it has one."""
        super().__init__("threadBusy", f"thread {thread_id} already has an active writer")
        self.retry_seconds = retry_seconds
        self.data = {"reason": "threadBusy", "retryAfterMs": max(1, round(retry_seconds * 1000))}


class Mailbox(Protocol):
    """Carries a request to the server that is writing a thread, and the reply back."""

    async def post(self, thread_id: str, letter_id: str, request: bytes) -> None: ...

    async def take(self, thread_ids: Collection[str]) -> list[tuple[str, bytes]]:
        """For the writer: the id and request of each letter for these threads, oldest first, and each only once."""

    async def reply(self, letter_id: str, reply: bytes) -> None: ...

    async def collect(self, letter_id: str) -> bytes | None:
        """The reply, if it has come."""

    async def withdraw(self, letter_id: str) -> bool:
        """False if the writer has taken it."""


class Store(Protocol):
    """Where threads are kept. No method blocks the event loop, and one that fails changes nothing.

    A refusal is an RpcError, and a store that cannot be reached or written raises OSError. A writer stays one until it
    closes its rollout's log.
    """

    @property
    def mailbox(self) -> Mailbox: ...

    async def create(self, header: Header, lines: Iterable[bytes] | None = None) -> Rollout:
        """A new thread, as its writer: a durable copy of `lines`, or else empty and stored by its first append."""

    async def open(self, thread_id: str) -> Rollout:
        """A thread, as its writer. Raises NotStored, Archived or Busy."""

    async def view(self, thread_id: str) -> Rollout:
        """A thread as it is now, to read and not change, whoever is writing to it. Raises NotStored."""

    async def name(self, thread_id: str) -> str | None:
        """What `rename` last gave it, on any server."""

    async def id_at(self, path: str) -> str:
        """The thread whose `path` this is."""

    async def select(self, query: Query) -> list[Summary]:
        """The stored threads that the query admits, in its order."""

    async def claim(self, count: int, but: Collection[str]) -> list[str]:
        """Up to so many durable threads that have work and no live writer. No other server is given them just now."""

    async def descendants(self, thread_id: str) -> list[str]:
        """The sub-agents that a thread spawned, and theirs, each after its parent."""

    async def rename(self, thread_id: str, name: str) -> None:
        """Raises NotStored. It need not be the writer who asks."""

    async def set_archived(self, thread_id: str, archived: bool) -> None:
        """Raises Busy, or NotStored if there is no such thread in the opposite state."""

    async def check_archivable(self, thread_id: str) -> None:
        """Raise if archiving is bound to fail. It is asked before a loaded thread is closed for that."""

    async def check_deletable(self, thread_id: str) -> None:
        """Raise if deleting is bound to fail, or another thread cannot do without this one."""

    async def delete(self, thread_id: str) -> None:
        """Raises NotStored or Busy. No word of the thread stays in any index."""

    async def check(self) -> None:
        """Raise OSError unless the store answers, and takes writes."""

    def hurry(self, deadline: float) -> None:
        """The server is stopping, so retry nothing after this time on the event loop's clock."""

    async def tidy(self) -> None:
        """Bring any caches up to date with the threads that have been closed. It never raises."""
