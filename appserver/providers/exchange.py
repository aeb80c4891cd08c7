"""One request, from its first attempt to its answer."""

from functools import partial
from typing import TYPE_CHECKING

import anyio

from appserver.providers import context_window
from appserver.providers.apis.adapter import Adapter
from appserver.providers.events import (
    Abandoned,
    Completed,
    Delta,
    Event,
    ItemDone,
    Listener,
    ModelError,
    Notice,
    Request,
    Usage,
)
from appserver.providers.failures import CutOff, Refusal, window_filled
from appserver.providers.lenient_json import as_objects, as_text
from appserver.providers.model_at_provider import Target
from appserver.providers.request_repair import Mender
from appserver.support.jsons import Json
from appserver.support.log import log
from appserver.support.prices import priced_tier

if TYPE_CHECKING:
    from appserver.providers.http_requests import Endpoint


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
        self._streamed = self._finished = 0  # The characters of the answer: in its deltas, and in its whole items.
        self._charged = False

    async def run(self, endpoint: "Endpoint") -> None:
        target, mender = self._target, self._mender
        refused: tuple[bytes, Refusal] | None = None
        while True:
            adapter = target.adapter(mender.fitted(), mender.quirks)
            context_window.require_room(target, adapter.request)
            body = adapter.encode()
            if refused and refused[0] == body:  # The change does not touch this API.
                raise refused[1]
            try:
                await endpoint.stream(adapter, body, partial(self._hear, adapter))
            except anyio.get_cancelled_exc_class():
                if adapter.has_heard and not self._charged:
                    with anyio.move_on_after(0, shield=True):
                        await self._listener([Abandoned(self._spent(adapter))])
                raise
            except ModelError as error:
                if error.usage or self._answering or (adapter.has_heard and not isinstance(error, Refusal)):
                    error.usage = self._spent(adapter)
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
        counted = error.usage if error.usage and not error.usage.estimated else None
        if isinstance(error, CutOff) and context_window.stopped_the_answer(target, counted):
            raise window_filled(error.usage) from None
        if isinstance(error, Refusal) and error.context_full:
            context_window.learn_from(target, self._request, error)
        if isinstance(error, Refusal) and error.unreadable_answer:
            target.call_lost_at = len(self._request.context)
            target.slips += 1
        if target.native and error.status in (404, 405) and error.info != "modelNotFound":
            raise NoNativeApi from None

    def _spent(self, adapter: Adapter) -> Usage:
        """What the provider reported. Where it has not, or the answer broke off after an early count, an estimate."""
        usage, written = adapter.usage(), max(self._streamed, self._finished)
        final = adapter.completed or adapter.stop_reason or not adapter.counts_early
        if not (usage and usage.total and final):
            usage = self._target.estimated(self._request, usage, written)
        usage.tier = priced_tier(adapter.served_tier)
        self._target.price(usage)
        return usage

    async def _hear(self, adapter: Adapter, events: list[Event]) -> None:
        target, request = self._target, self._request
        if not self._answering:
            self._answering = True
            events = [*self._untold(*self._mender.accepted(), *self._misgivings()), *events]
        for event in events:
            if type(event) is Delta:
                self._streamed += len(event.text)
            elif type(event) is ItemDone:
                self._finished += _characters(event.item)
        if isinstance(last := events[-1], Completed):
            counted, last.usage, self._charged = last.usage or Usage(), self._spent(adapter), True
            if context_window.was_cut(target, request, counted):
                events[-1:-1] = self._untold(context_window.HISTORY_DROPPED)
            target.gauge.accept(request, counted.input, counted.cached > 0)
        await self._listener(events)

    def _misgivings(self) -> list[str]:
        target, request = self._target, self._request
        if not request.tools or target.gauge.has_accepted:
            return []
        found = list(context_window.misgivings(target, request))
        if target.study.facts.tools is False and self._mender.quirks.tools and not target.guided:
            found.append("The server says that the model cannot call tools, so it may be unable to do any work.")
        return found

    def _untold(self, *texts: str) -> list[Event]:
        new = [text for text in texts if text not in self._target.told]
        self._target.told.update(new)
        return [Notice(text) for text in new]


def _characters(item: Json) -> int:
    """Of what the model wrote in an item."""
    parts = *as_objects(item.get("content")), *as_objects(item.get("summary"))
    texts = item.get("arguments"), item.get("input"), *(part.get("text") for part in parts)
    return sum(len(as_text(text)) for text in texts)
