"""What a turn does to the files of its folder."""

from functools import cached_property
from typing import TYPE_CHECKING

import anyio.to_thread

from appserver.config.settings import Settings
from appserver.threads.state.state import ThreadState
from appserver.threads.turn.stage import TurnStage

if TYPE_CHECKING:
    from appserver.tools.patch.changes import Change
    from appserver.tools.patch.diff import TurnDiff


class TurnChanges:
    """Tells clients of one turn's net diff."""

    def __init__(self, state: ThreadState, settings: Settings, stage: TurnStage) -> None:
        self._state = state
        self._settings = settings
        self._stage = stage

    async def patched(self, changes: list["Change"]) -> None:
        self._stage.notify("turn/diff/updated", diff=await anyio.to_thread.run_sync(self._diff.add, changes))

    @cached_property
    def _diff(self) -> "TurnDiff":
        from appserver.tools.patch.diff import TurnDiff

        config = self._state.config
        return TurnDiff(str(config.folders[0]) if self._settings.cwd == str(config.cwd) else self._settings.cwd)
