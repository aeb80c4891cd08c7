"""Noticing that the files of skills have changed, for the loaded threads and their clients."""

from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from appserver.config.layers import ConfigError
from appserver.config.skills import find_skills
from appserver.threads.manager import Manager

if TYPE_CHECKING:
    from appserver.protocol.config import Skill

MIN_PAUSE = 3.0
MAX_SHARE = 0.01  # Of the time, however many skills there are.


async def watch_skills(manager: Manager) -> None:
    """Runs until it is cancelled. It polls, which also works for a folder that is missing or on a network."""
    pause = MIN_PAUSE
    while True:
        await anyio.sleep(pause)
        began = anyio.current_time()
        if await _take_up_changes(manager):
            manager.clients.broadcast("skills/changed", {})
        pause = max(MIN_PAUSE, (anyio.current_time() - began) / MAX_SHARE)


async def _take_up_changes(manager: Manager) -> bool:
    changed = False
    found: dict[str, list[Skill]] = {}  # Most threads share their folder and switches, and so one search.
    for thread in list(manager.loaded.values()):
        config = thread.config
        key = repr((config.folders, config.skill_roots, config.values.skills, config.values.features))
        if key not in found:
            try:
                found[key] = (await anyio.to_thread.run_sync(find_skills, config, abandon_on_cancel=True))["skills"]
            except (OSError, ConfigError):
                continue
        if thread.state.skills != found[key]:
            thread.state.skills = found[key]
            changed = True
    return changed
