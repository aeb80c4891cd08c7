"""What all threads of one server share, and what ends with that server."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from appserver.support.log import log
from appserver.support.tasks import task_group

T = TypeVar("T")


class ServerResources:
    """Idle connections, what has been learned of models, and the work in the background that learns it."""

    def __init__(self) -> None:
        self._kept: dict[tuple[type, Hashable], Any] = {}
        self._tasks: TaskGroup | None = None

    def get(self, kind: type[T], key: Hashable, *arguments: object) -> T:
        """The one object of this kind for this key. The first to ask makes it, with these arguments."""
        if (kind, key) not in self._kept:
            self._kept.setdefault((kind, key), kind(*arguments))  # A worker may be asking too.
        found: T = self._kept[kind, key]
        return found

    def start_soon(self, work: Callable[..., Awaitable[None]], *arguments: object) -> None:
        """For work that may outlast whoever wanted it."""
        assert self._tasks, "the resources are not open"
        self._tasks.start_soon(_logging_faults, work, *arguments)

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        try:
            async with task_group() as self._tasks:
                yield
                self._tasks.cancel_scope.cancel()
        finally:
            kept, self._kept, self._tasks = self._kept, {}, None
            with anyio.CancelScope(shield=True):
                for closable in (one for one in kept.values() if hasattr(one, "aclose")):
                    await closable.aclose()


async def _logging_faults(work: Callable[..., Awaitable[None]], *arguments: object) -> None:
    try:
        await work(*arguments)
    except Exception:  # Nobody waits for it, and it must not end the server.
        log("error", "work in the background failed", exc_info=True)
