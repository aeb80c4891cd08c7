"""Getting a rollout to write, on the way to loading its thread."""

import contextlib
from collections.abc import AsyncIterator, Iterable

from appserver.rollout.format.header import Header
from appserver.rollout.log import MemoryLog
from appserver.rollout.rollout import Rollout
from appserver.store.store import Store
from appserver.support.tasks import in_worker
from appserver.threads.manager import Manager


async def new_rollout(store: Store, header: Header, ephemeral: bool, lines: Iterable[bytes] | None = None) -> Rollout:
    """A copy of `lines`, or else empty. An ephemeral thread is in no store."""
    if not ephemeral:
        return await store.create(header, lines)
    rollout = await in_worker(lambda: Rollout(header, MemoryLog(b"".join(lines or ()))))
    rollout.recover()
    return rollout


@contextlib.asynccontextmanager
async def closed_on_failure(manager: Manager, rollout: Rollout) -> AsyncIterator[None]:
    """For the steps before a thread is loaded. From then on the thread closes it."""
    try:
        yield
    except BaseException:
        await manager.release(rollout)
        raise
