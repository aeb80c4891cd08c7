"""Requests that have been sent and not yet answered, whichever side sent them."""

import itertools
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import anyio

from appserver.rpc.messages import Response

T = TypeVar("T")


class Pending(Generic[T]):
    """One request, until it is answered or never can be. `about` is whatever its sender keeps with it."""

    def __init__(self, request_id: int, about: T) -> None:
        self.id = request_id
        self.about = about
        self.outcome: Response | Exception | None = None
        self._over = anyio.Event()

    def resolve(self, outcome: Response | Exception) -> None:
        """The first outcome counts."""
        if self.outcome is None:
            self.outcome = outcome
            self._over.set()

    async def response(self) -> Response:
        """Raises whatever ended the wait. It can be awaited again after a cancellation."""
        if self.outcome is None:
            await self._over.wait()
        if isinstance(self.outcome, Exception):
            raise self.outcome
        assert self.outcome
        return self.outcome

    async def result(self) -> Any:
        """Like `response`, but an error in the response is raised too."""
        response = await self.response()
        if response.error:
            raise response.error
        return response.result


class PendingRequests(Generic[T]):
    """The open requests of one sender, by id."""

    def __init__(self, first_id: int = 0) -> None:
        self._ids = itertools.count(first_id)
        self._open: dict[object, Pending[T]] = {}

    def __iter__(self) -> Iterator[Pending[T]]:
        return iter(list(self._open.values()))

    def __len__(self) -> int:
        return len(self._open)

    def add(self, about: T) -> Pending[T]:
        pending = Pending(next(self._ids), about)
        self._open[pending.id] = pending
        return pending

    def get(self, request_id: object) -> Pending[T] | None:
        return self._open.get(request_id)

    def resolve(self, response: Response) -> None:
        """A response to no open request is ignored."""
        if pending := self._open.pop(response.id, None):
            pending.resolve(response)

    def forget(self, pending: Pending[T]) -> None:
        self._open.pop(pending.id, None)
