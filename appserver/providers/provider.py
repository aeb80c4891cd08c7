"""A thread's way to its model. Adapters and the HTTP client are imported when a request first needs them."""

import contextlib
import pkgutil
import re
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from appserver.config.schema.providers import ProviderConfig
from appserver.config.schema.values import ConfigValues
from appserver.providers.abilities import Abilities, Facts, abilities_of
from appserver.providers.adapter import Adapter
from appserver.providers.catalog import OPENAI_MODELS, ModelInfo, listed_models
from appserver.providers.events import Listener, ModelError, Request, Usage
from appserver.providers.failures import refuses_any_effort, refuses_past_reasoning
from appserver.providers.keys import Keys, redact
from appserver.providers.listing import Listing
from appserver.support.jsons import Json

if TYPE_CHECKING:
    from appserver.providers.endpoint import Endpoint

ADAPTERS = {
    "responses": "appserver.providers.responses:Responses",
    "chat": "appserver.providers.chat:Chat",
    "anthropic": "appserver.providers.anthropic:Anthropic",
}
_SHORTEST_KEY = 12
_AZURE = r"(?i)^https://[^/]*\.((openai|cognitiveservices|aoai|services\.ai)\.azure\.|azure-api\.|azurefd\.)"

_facts: defaultdict[tuple[str | None, str], Facts] = defaultdict(Facts)  # By base URL and model.
_listings: defaultdict[str, Listing] = defaultdict(Listing)  # By provider and key.


class Provider:
    """One configured provider, as a thread uses it."""

    scripted = False

    def __init__(self, provider_id: str, config: ProviderConfig, values: ConfigValues, home: Path) -> None:
        self.id = provider_id
        self.config = config
        self._values = values
        self._home = home
        self._keys = Keys(provider_id, config, home)
        self._listed_default = ""
        # What this provider has refused once, and is not sent again.
        self._cannot_reason: set[str] = set()  # Models.
        self._stale_reasoning: set[bytes] = set()

    def abilities(self, model: str) -> Abilities:
        """What is known now. `learn` adds to it, and so does a refused request."""
        return abilities_of(model, _facts[self.config.base_url, model], self._values)

    async def learn(self, model: str) -> None:
        """Ask the server about the model, once in a process and briefly. Never raises."""
        facts = _facts[self.config.base_url, model]
        if self.scripted or model in OPENAI_MODELS or facts.window or self._values.model_context_window:
            return
        facts.window = next((info.window for info in await self.models() if info.id == model), None)

    async def stream(self, request: Request, listener: Listener) -> None:
        """One attempt, with its silent retries. Returns after delivering `Completed`, or raises ModelError."""
        request = self._without_refused(await self._with_model(request))
        try:
            await self._endpoint.stream(self._api(request, self._values), listener)
        except ModelError as error:
            reasoning = {item.data for item in request.context if item.type == "reasoning"}
            # Clients send an effort whatever the model, and no list says which models take one.
            if request.effort and refuses_any_effort(error):
                self._cannot_reason.add(request.model)
            elif reasoning and refuses_past_reasoning(error):
                self._stale_reasoning |= reasoning
            else:
                raise
            await self.stream(request, listener)

    async def compact(self, request: Request) -> list[Json]:
        return (await self.compacted(request))[0]

    async def compacted(self, request: Request) -> tuple[list[Json], Usage]:
        """The history that `POST /responses/compact` gives in place of the request's, and what that took."""
        from appserver.providers.responses import compaction_output, compaction_request

        request = self._without_refused(await self._with_model(request))
        return compaction_output(await self._endpoint.fetch("/responses/compact", compaction_request(request)))

    @property
    def remote_compaction(self) -> bool:
        config = self.config
        if config.wire_api != "responses":
            return False
        if (stated := config.capabilities.get("remote_compaction")) in ("v2", "unsupported"):
            return bool(stated == "v2")
        return self._is_openai or config.name.lower() == "azure" or bool(re.match(_AZURE, config.base_url or ""))

    @property
    def needs_model(self) -> bool:
        return self.id != "llamacpp"  # It serves the model that it was started with.

    @property
    def hosts_web_search(self) -> bool:
        return self._is_openai

    def takes_custom_tools(self, model: str) -> bool:
        family = re.match(r"gpt-(\d)", model)  # One digit: Azure spells 3.5 as "gpt-35".
        return self.config.wire_api == "responses" and family is not None and int(family[1]) >= 5

    async def models(self) -> list[ModelInfo]:
        """The provider's own list, if it gives one quickly. Never raises."""
        listed = []
        with contextlib.suppress(ModelError):
            listed = await _listings[repr((self.config, self._keys.at_hand()))].get(self._fetch_models)
        if not listed and self.config.wire_api == "responses":  # OpenAI, or most likely a gateway to it.
            return list(OPENAI_MODELS.values())
        return list(listed)

    def credential_problem(self) -> str | None:
        """What to set if the key is missing. Uses no network and runs no command."""
        try:
            self._keys.at_hand()
        except ModelError as error:
            return error.message
        return None

    def secrets(self) -> tuple[str, ...]:
        """What to keep out of anything shown or stored, longest first. A short key is a placeholder, as "ollama" is."""
        found = {secret for secret in self._keys.secrets() if len(secret) >= _SHORTEST_KEY}
        return tuple(sorted(found, key=len, reverse=True))

    def without_key(self, text: str) -> str:
        return redact(text, self.secrets())

    async def _fetch_models(self) -> list[ModelInfo]:
        return listed_models(await self._endpoint.fetch("/models", query=self._api.models_query))

    @property
    def _is_openai(self) -> bool:
        return self.config.wire_api == "responses" and self.config.name == "OpenAI"

    @cached_property
    def _api(self) -> type[Adapter]:
        api: type[Adapter] = pkgutil.resolve_name(ADAPTERS[self.config.wire_api])
        return api

    @cached_property
    def _endpoint(self) -> "Endpoint":
        from appserver.providers.endpoint import Endpoint

        return Endpoint(self.id, self.config, self._keys, self._api)

    async def _with_model(self, request: Request) -> Request:
        """Where none is set, the model is the one that `model/list` calls the default."""
        if request.model or not self.needs_model:
            return request
        if not self._listed_default:
            if not (models := await self.models()):
                raise ModelError(
                    f"The provider `{self.id}` listed no models. "
                    "Set `model` in config.toml, and check that its server is running."
                )
            self._listed_default = models[0].id
        return replace(request, model=self._listed_default)

    def _without_refused(self, request: Request) -> Request:
        if request.model in self._cannot_reason:
            request = replace(request, effort=None)
        if self._stale_reasoning:
            request = replace(request, context=[i for i in request.context if i.data not in self._stale_reasoning])
        return request


def make_provider(provider_id: str, config: ProviderConfig, values: ConfigValues, home: Path) -> Provider:
    if config.wire_api != "scripted":
        return Provider(provider_id, config, values, home)
    from appserver.providers.scripted import ScriptedProvider

    return ScriptedProvider(provider_id, config, values, home)
