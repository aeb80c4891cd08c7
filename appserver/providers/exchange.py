"""One request, from its first attempt to its answer."""

from typing import TYPE_CHECKING

from appserver.providers import window
from appserver.providers.events import Completed, Event, Listener, ModelError, Notice, Request
from appserver.providers.failures import CutOff, Refusal, window_filled
from appserver.providers.request_repair import Mender
from appserver.providers.target import Target
from appserver.support.log import log

if TYPE_CHECKING:
    from appserver.providers.endpoint import Endpoint


class NoNativeApi(Exception):
    """The server looked like Ollama, and has no `/api/chat`."""


class Exchange:
    """Sends a request, again in another way if a refusal shows one, and adds notices and cost to the answer."""

    def __init__(self, target: Target, request: Request, listener: Listener) -> None:
        self._target = target
        self._request = request
        self._listener = listener
        self._mender = Mender(target, request)
        self._answering = False

    async def run(self, endpoint: "Endpoint") -> None:
        target, mender = self._target, self._mender
        refused: tuple[bytes, Refusal] | None = None
        while True:
            adapter = target.adapter(mender.fitted(), mender.quirks)
            window.require_room(target, adapter.request)
            body = adapter.encode()
            if refused and refused[0] == body:  # The change does not touch this API.
                raise refused[1]
            try:
                await endpoint.stream(adapter, body, self._hear)
            except ModelError as error:
                self._learn_from(error)
                if not isinstance(error, Refusal) or self._answering or error.context_full:
                    raise
                if not mender.mend(error, adapter.request, body):
                    raise
                refused = body, error
                log("info", "asking the model again in another way", cause=error.message)
            else:
                target.call_lost_at = len(adapter.request.context) if adapter.lost_call else None
                target.slips += adapter.lost_call or adapter.slipped
                return

    def _learn_from(self, error: ModelError) -> None:
        """Raises if the error turns out to mean something else."""
        target = self._target
        target.price(error.usage)
        if isinstance(error, CutOff) and window.stopped_the_answer(target, error.usage):
            raise window_filled(error.usage) from None
        if isinstance(error, Refusal) and error.context_full:
            window.learn_from(target, self._request, error)
        if target.native and error.status in (404, 405) and error.info != "modelNotFound":
            raise NoNativeApi from None

    async def _hear(self, events: list[Event]) -> None:
        target, request = self._target, self._request
        if not self._answering:
            self._answering = True
            events = [*self._untold(*self._mender.accepted(), *self._misgivings()), *events]
        if isinstance(last := events[-1], Completed):
            target.price(last.usage)
            if last.usage and window.was_cut(target, request, last.usage):
                events[-1:-1] = self._untold(window.HISTORY_DROPPED)
            target.gauge.accept(request, last.usage.input if last.usage else 0)
        await self._listener(events)

    def _misgivings(self) -> list[str]:
        target, request = self._target, self._request
        if not request.tools or target.gauge.has_accepted:
            return []
        found = list(window.misgivings(target, request))
        if target.study.facts.tools is False and self._mender.quirks.tools and not target.guided:
            found.append("The server says that the model cannot call tools, so it may be unable to do any work.")
        return found

    def _untold(self, *texts: str) -> list[Event]:
        new = [text for text in texts if text not in self._target.told]
        self._target.told.update(new)
        return [Notice(text) for text in new]
