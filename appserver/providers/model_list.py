"""Providers' own lists of models. Clients ask for one as they start, so nobody waits long for it."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from appserver.providers.events import ModelError
from appserver.providers.models.catalog import ModelInfo
from appserver.support.server_resources import ServerResources

WAIT_SECONDS = 1.5
FETCH_SECONDS = 30
KEEP_SECONDS = 300
KEEP_FAILURE_SECONDS = 20

Fetch = Callable[[], Awaitable[list[ModelInfo]]]


@dataclass
class Listing:
    """One provider's list, fetched in the background and kept for a while."""

    resources: ServerResources
    models: list[ModelInfo] = field(default_factory=list)
    answered: bool = False  # Whether the server has given a list, or has said that it has none.
    _stale_at: float = 0
    _wait_until: float = 0
    _fetching: anyio.Event | None = None

    async def get(self, fetch: Fetch, patiently: bool = False) -> list[ModelInfo]:
        """What is known, even if it is stale. A list that comes too late for this caller is there for the next."""
        now = time.monotonic()
        if not self._fetching and self._stale_at <= now:
            self._fetching = anyio.Event()
            self.resources.start_soon(self._refresh, fetch, self._fetching)
            self._wait_until = now + WAIT_SECONDS
        if self._fetching and not self.models:
            with anyio.move_on_after(None if patiently else self._wait_until - now):
                await self._fetching.wait()
        return self.models

    async def _refresh(self, fetch: Fetch, done: anyio.Event) -> None:
        fresh = []
        try:
            with anyio.move_on_after(FETCH_SECONDS):
                fresh = await fetch()
                self.answered = True
        except ModelError as error:
            self.answered |= is_final(error)
        finally:
            self.models = fresh or self.models
            self._fetching = None
            self._stale_at = time.monotonic() + (KEEP_SECONDS if fresh else KEEP_FAILURE_SECONDS)
            done.set()


def is_final(error: ModelError) -> bool:
    """Whether the server has no such page, as opposed to being down, busy or not yet given its key."""
    return error.status in (200, 400, 404, 405, 501)
