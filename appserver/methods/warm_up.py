"""An editor opens its thread before its user has typed. That time goes on what the first turn would wait for."""

import asyncio
import contextlib

from appserver.methods.table import resolve
from appserver.support.tasks import in_worker
from appserver.threads.thread import LoadedThread

IDLE_SECONDS = 0.1  # A script has started its turn by then, and the turn does this work as it goes.
_warmed: set[tuple[str | None, str]] = set()  # By the provider's address, and the model.


def warm_up_soon(thread: LoadedThread) -> None:
    state = thread.state

    def begin() -> None:
        key = state.provider.config.base_url, state.settings.model
        if not (thread.turn or state.closing or key in _warmed):
            _warmed.add(key)
            state.tasks.start_soon(_warm_up, thread)

    asyncio.get_running_loop().call_later(IDLE_SECONDS, begin)


async def _warm_up(thread: LoadedThread) -> None:
    with contextlib.suppress(OSError, ImportError):  # With no file left to open, the turn has to try again.
        await in_worker(lambda: resolve("turn/start").params.model_rebuild())
        await in_worker(thread.state.provider.load)
        await thread.state.provider.learn(thread.state.settings.model)
