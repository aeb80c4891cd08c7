"""Notifications, and the queue in which they wait for a listener."""

from collections import deque
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import anyio

from appserver.client.connection.process import ServerExited
from appserver.support.jsons import Json

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Event:
    """A notification, as the server sent it."""

    method: str
    params: Json

    @property
    def thread_id(self) -> str | None:
        return self._id_of("thread")

    @property
    def turn_id(self) -> str | None:
        return self._id_of("turn")

    def _id_of(self, noun: str) -> str | None:
        found: str | None = self.params.get(f"{noun}Id") or (self.params.get(noun) or {}).get("id")
        return found


class Mailbox(Generic[T]):
    """What has come for one listener. It has no bound, so that a listener may wait for a request of its own."""

    def __init__(self) -> None:
        self._waiting: deque[T] = deque()
        self._changed = anyio.Event()
        self._exit: ServerExited | None = None

    def put(self, value: T) -> None:
        self._waiting.append(value)
        self._changed.set()

    def end(self, exit: ServerExited) -> None:
        """Raise this once all that came before it has been taken."""
        self._exit = exit
        self._changed.set()

    @property
    def empty(self) -> bool:
        return not self._waiting

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not self._waiting:
            if self._exit:
                raise ServerExited(self._exit.returncode, self._exit.stderr)  # Each caller gets its own traceback.
            if self._changed.is_set():
                self._changed = anyio.Event()
            await self._changed.wait()
        return self._waiting.popleft()
