"""Asking a server what one of its models can do. The answer is kept for the life of the server."""

import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import anyio

from appserver.config.schema.providers import ProviderConfig
from appserver.providers.events import ModelError
from appserver.providers.lenient_json import as_object, as_objects
from appserver.providers.model_list import FETCH_SECONDS, is_final
from appserver.providers.models import descriptions
from appserver.providers.models.abilities import UNKNOWN, Facts
from appserver.providers.models.catalog import ModelInfo, find_model, listed_models
from appserver.providers.quirks import is_local, is_this_machine
from appserver.support.jsons import dumps
from appserver.support.server_resources import ServerResources
from appserver.support.tasks import gather

if TYPE_CHECKING:
    from appserver.providers.http_requests import Endpoint

_PAGES = {"ollama": "/api/ps", "lmstudio": "/api/v0/models", "llamacpp": "/props"}
_PAUSE_FACTOR = 10  # An inquiry that left something open is repeated, but not before ten times as long as it took.


class Study:
    """What is known of one model at one address, and whether to ask again."""

    def __init__(self) -> None:
        self.facts = UNKNOWN
        self._native_refused = False  # The server looked like Ollama, and had no `/api/chat`.
        self._ask_at: float | None = 0  # None once there is nothing more to learn.
        self._wait_until = 0.0
        self._asking: anyio.Event | None = None

    @property
    def settled(self) -> bool:
        return self._ask_at is None

    def note(self, **facts: Any) -> None:
        self.facts = self.facts._replace(**facts)

    def give_up_native(self) -> None:
        self._native_refused = True
        self.note(native_window=None)
        self._ask_at = 0

    async def pursue(self, resources: ServerResources, inquiry: "Inquiry", seconds: float) -> None:
        """An answer that takes longer than `seconds` is there for later requests."""
        now = time.monotonic()
        if not self._asking and self._ask_at is not None and self._ask_at <= now:
            self._asking = anyio.Event()
            resources.start_soon(self._ask, inquiry, self._asking)
            self._wait_until = now + seconds
        if self._asking and now < self._wait_until:
            with anyio.move_on_after(self._wait_until - now):
                await self._asking.wait()

    async def _ask(self, inquiry: "Inquiry", done: anyio.Event) -> None:
        began = time.monotonic()
        inquiry.native &= not self._native_refused
        try:
            with anyio.move_on_after(FETCH_SECONDS) as timer:
                await inquiry.run(self._add)
            ended = time.monotonic()
            self._ask_at = ended + (ended - began) * _PAUSE_FACTOR if inquiry.open or timer.cancelled_caught else None
        finally:
            self._asking = None
            done.set()

    def _add(self, found: Facts) -> None:
        self.facts = self.facts.with_news(found)


class Inquiry:
    """One round of questions. Only a server that is known to be Ollama is sent a POST."""

    def __init__(
        self,
        endpoint: "Endpoint",
        config: ProviderConfig,
        model: str,
        server: str,
        listing: Callable[[], Awaitable[list[ModelInfo] | None]],
    ) -> None:
        """`server` is the kind that the provider's name gives. `listing` gives None if the server did not answer."""
        self.open = False  # Whether asking later may tell more.
        self.native = speaks_native(config)
        self._endpoint = endpoint
        self._url = config.base_url
        self._local = is_local(config.base_url)
        self._chat = config.wire_api == "chat"
        self._model = model
        self._server = server
        self._listing = listing

    async def run(self, tell: Callable[[Facts], None]) -> None:
        if self._server:
            tell(own := await self._own_pages(self._server))
            if not own.server:  # llama.cpp has more in its list, and so may another server that goes by this name.
                tell((await self._listed() or UNKNOWN).with_news(own))
            return
        listed = await self._listed()
        tell(listed or UNKNOWN)
        # A server that speaks Responses and lists no models is none of the kinds that have pages of their own.
        if self._local and not self.open and (listed or self._chat):
            for found in await gather(self._own_pages, list(_PAGES)):
                tell(found)

    async def _listed(self) -> Facts | None:
        listed = await self._listing()
        self.open |= listed is None
        if not listed:
            return None
        found = find_model(listed, self._model)
        if not found and len(listed) == 1 and self._local:  # llama.cpp serves its one model under any name.
            found = listed[0]
        return found.facts if found else UNKNOWN

    async def _own_pages(self, server: str) -> Facts:
        page = await self._page(_PAGES[server])
        if server == "ollama":
            return await self._ollama(page)
        if server == "lmstudio":
            return self._lmstudio(page)
        return descriptions.in_llamacpp_props(page)

    def _lmstudio(self, page: Any) -> Facts:
        if not (found := find_model(listed_models(page), self._model)):
            return UNKNOWN
        entry = next(entry for entry in as_objects(as_object(page).get("data") or page) if entry.get("id") == found.id)
        loaded = entry.get("loaded_context_length") and found.facts.window
        self.open |= not loaded  # It loads a model on first use, with a window of its own choice.
        return found.facts._replace(server="lmstudio", ceiling=loaded or None)

    async def _ollama(self, running: Any) -> Facts:
        answers_as_ollama = isinstance(as_object(running).get("models"), list)
        if not (answers_as_ollama or self._server == "ollama"):
            return UNKNOWN
        shown = await self._page("/api/show", dumps({"model": self._model}))
        if not (answers_as_ollama or shown):
            return UNKNOWN
        facts = descriptions.in_ollama_show(shown)._replace(server="ollama")
        loaded = descriptions.ollama_loaded_window(running, self._model)
        if self.native and as_object(shown).keys() & {"capabilities", "model_info", "details"}:
            memory = _memory() if is_this_machine(self._url) else None
            window = descriptions.ollama_window_to_ask_for(shown, loaded, memory, self._model)
            return facts._replace(native_window=window)
        self.open |= not loaded  # The model may yet be pulled, and its window shows once it is loaded.
        return facts._replace(window=loaded, ceiling=loaded or facts.ceiling)

    async def _page(self, path: str, body: bytes | None = None) -> Any:
        try:
            return await self._endpoint.look_up(path, body)
        except ModelError as error:
            self.open |= not is_final(error)
            return None


def speaks_native(config: ProviderConfig) -> bool:
    """Whether an Ollama behind this table is to be spoken to in its own API."""
    return config.wire_api == "chat" and config.capabilities.get("native_api") is not False


def _memory() -> int | None:
    with contextlib.suppress(OSError, ValueError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return None
