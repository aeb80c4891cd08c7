"""A question about a thread that its model answers on the side. Nothing of it is shown or kept but its tokens."""

from collections.abc import Callable
from dataclasses import replace

from appserver.config.settings import Settings
from appserver.protocol.responses import OUTPUT_OF, ContextItem, message, text_of
from appserver.providers.events import Usage
from appserver.threads.turn.request import build_request, consult
from appserver.threads.turn.turn import Options, Parts, Turn

STILL_RUNNING = "The turn above is still running. A call whose output reads as aborted may only be unfinished."


class Aside(Turn):
    """It is never begun or announced. It is a turn so that its request starts as a turn's would, and is cached."""

    kind = "regular"

    def __init__(self, parts: Parts, options: Options, settings: Settings, prompt: str) -> None:
        super().__init__(parts, options, settings)
        self.text: str | None = None  # It stays None if the model calls a tool or says nothing.
        self.spent = Usage()
        self.on_text: Callable[[str], None] | None = None  # It hears the answer as that streams.
        self._prompt = prompt

    async def prepare(self) -> None:
        """Take the context as it is now. The thread may change from then on."""
        request = await build_request(self)
        added = [message("developer", STILL_RUNNING)] if self.state.rollout.running else []
        added.append(message("user", self._prompt))
        self._request = replace(request, context=[*request.context, *map(ContextItem.of, added)])

    async def work(self) -> None:
        items, self.spent = await consult(self, self._request, retries=0, on_text=self.on_text)
        if not any(item["type"] in OUTPUT_OF for item in items):
            self.text = "".join(text_of(item["content"]) for item in items if item["type"] == "message") or None
