"""Providers' own lists of models. Clients ask for one as they start, so nobody waits long for it."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from appserver.providers.events import ModelError
from appserver.providers.models.catalog import ModelInfo

WAIT_SECONDS = 1.5
FETCH_SECONDS = 30
KEEP_SECONDS = 300
KEEP_FAILURE_SECONDS = 20

Fetch = Callable[[], Awaitable[list[ModelInfo]]]


@dataclass
class Listing:
    """One provider's list, fetched in the background and kept for a while."""

    models: list[ModelInfo] = field(default_factory=list)
    answered: bool = False  # Whether the server has given a list, or has said that it has none.
    _stale_at: float = 0
    _wait_until: float = 0
    _fetching: asyncio.Task[None] | None = None

    async def get(self, fetch: Fetch, patiently: bool = False) -> list[ModelInfo]:
        """What is known, even if it is stale. A list that comes too late for this caller is there for the next."""
        now = time.monotonic()
        if not self._fetching and self._stale_at <= now:
            # It is in no task group, which would wait for it: the event loop cancels it when the process stops.
            self._fetching = asyncio.create_task(self._refresh(fetch))
            self._wait_until = now + WAIT_SECONDS
        if self._fetching and not self.models:
            await asyncio.wait([self._fetching], timeout=None if patiently else self._wait_until - now)
        return self.models

    async def _refresh(self, fetch: Fetch) -> None:
        fresh = []
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(FETCH_SECONDS):
                    fresh = await fetch()
                self.answered = True
        except ModelError as error:
            self.answered |= is_final(error)
        finally:
            self.models = fresh or self.models
            self._fetching = None
            self._stale_at = time.monotonic() + (KEEP_SECONDS if fresh else KEEP_FAILURE_SECONDS)


def is_final(error: ModelError) -> bool:
    """Whether the server has no such page, as opposed to being down, busy or not yet given its key."""
    return error.status in (200, 400, 404, 405, 501)
