"""An editor opens its thread before its user has typed. That time goes on what the first turn would wait for."""

import anyio

from appserver.methods.table import resolve
from appserver.support.models import validator
from appserver.support.tasks import in_worker
from appserver.threads.thread import LoadedThread

IDLE_SECONDS = 0.1  # A script has started its turn by then, and the turn does this work as it goes.


async def warm_up(thread: LoadedThread) -> None:
    await anyio.sleep(IDLE_SECONDS)
    if thread.turn:
        return
    state = thread.state
    await in_worker(_load_turn_start)
    await in_worker(state.provider.load)
    await state.provider.learn(state.settings.model)


def _load_turn_start() -> None:
    validator(resolve("turn/start").params)
