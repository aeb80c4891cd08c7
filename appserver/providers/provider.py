"""A thread's way to its model. Adapters and the HTTP client are imported when a request first needs them."""

import contextlib
import importlib
import re
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import anyio

from appserver.config.layers import ConfigSource
from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.providers import ProviderConfig
from appserver.providers.api_keys import SHORTEST_KEY, Keys, known_secrets, redact
from appserver.providers.events import Listener, ModelError, Request, Usage
from appserver.providers.exchange import Exchange, NoNativeApi
from appserver.providers.model_at_provider import Target, adapter_for
from appserver.providers.model_list import WAIT_SECONDS, Listing
from appserver.providers.model_probe import Inquiry, Study, speaks_native
from appserver.providers.models.abilities import Abilities
from appserver.providers.models.catalog import OPENAI_MODELS, ModelInfo, listed_models
from appserver.providers.quirks import host_of, is_local, quirks_of
from appserver.providers.request_repair import Mender
from appserver.support.jsons import Json

if TYPE_CHECKING:
    from appserver.providers.http_requests import Endpoint
    from appserver.support.http.client import HttpClient
    from appserver.support.http.messages import HttpRequest, HttpResponse

DUMP_FOLDER = "appserver/requests"  # In the home.

_AZURE = r"(?i)^https://[^/]*\.((openai|cognitiveservices|aoai|services\.ai)\.azure\.|azure-api\.|azurefd\.)"
_LEARN_SECONDS = 2.0
_LEARN_LOCAL_SECONDS = 5.0  # For a kind of server whose answer decides how it is spoken to.
_MODELS_STUDIED = 32


class Provider:
    """One configured provider, as a thread uses it."""

    scripted = False

    def __init__(self, provider_id: str, config: ProviderConfig, values: ConfigValues, source: ConfigSource) -> None:
        self.id = provider_id
        self.config = config
        self._values = values
        self._source = source
        self._keys = Keys(provider_id, config, source)
        self._key_sought = False
        self._hidden: set[str] = set()
        self._listed_default = ""
        self._targets: dict[str, Target] = {}  # By model.

    def abilities(self, model: str) -> Abilities:
        """What is known now. `learn` adds to it, and so does a refused request."""
        return self._target(model or self._listed_default).abilities

    def guides(self, model: str) -> bool:
        """Whether the model is asked for guided steps, in place of its own tool calls."""
        return self._target(model or self._listed_default).guided

    def enforces_by_grammar(self, model: str) -> bool:
        """Whether an output schema leaves the model no way to call a tool."""
        target = self._target(model or self._listed_default)
        return target.guided or target.quirks.grammar

    async def learn(self, model: str) -> None:
        """Ask the server about the model, once in a server and briefly. Never raises."""
        with contextlib.suppress(ModelError):  # The request that follows will report it.
            model = await self.model_or_default(model)
            study = self._target(model).study
            if not study.settled and self._may_tell_of(model):
                inquiry = Inquiry(self._endpoint, self.config, model, self._server, self._whole_list)
                await study.pursue(
                    self._source.resources, inquiry, _LEARN_LOCAL_SECONDS if self._server else _LEARN_SECONDS
                )

    def load(self) -> None:
        """Do the slow part of a first request that needs no network. It blocks, so call it in a worker."""
        if self.scripted:
            return
        importlib.import_module("appserver.providers.http_requests")
        adapter_for(self.config.wire_api)
        if (self.config.base_url or "").startswith("https:"):
            from appserver.support.http.messages import HttpError

            with contextlib.suppress(HttpError):  # The request that follows will report it.
                self._http.certificates()

    async def stream(self, request: Request, listener: Listener) -> None:
        """One attempt, with its silent retries. Returns after delivering `Completed`, or raises ModelError."""
        request = replace(request, model=await self.model_or_default(request.model))
        target = self._target(request.model)
        await self.learn(request.model)
        try:
            await Exchange(target, request, listener).run(self._endpoint)
        except NoNativeApi:
            target.study.give_up_native()
            await self.stream(request, listener)

    async def compacted(self, request: Request) -> tuple[list[Json], Usage]:
        """The history that `POST /responses/compact` gives in place of the request's, and what that took."""
        from appserver.providers.apis.responses import compaction_output, compaction_request

        request = replace(request, model=await self.model_or_default(request.model))
        target = self._target(request.model)
        answer = await self._endpoint.fetch("/responses/compact", compaction_request(Mender(target, request).fitted()))
        history, usage = compaction_output(answer)
        usage = usage if usage.total else target.estimated(request, usage, 0)
        target.price(usage)
        return history, usage

    async def model_or_default(self, model: str) -> str:
        """Where none is set, the model is the one that `model/list` calls the default. Raises ModelError."""
        if model or not self.needs_model:
            return model
        if not self._listed_default:
            if not (models := await self.models()):
                raise ModelError(
                    f"The provider `{self.id}` listed no models. "
                    "Set `model` in config.toml, and check that its server is running."
                )
            self._listed_default = models[0].id
        return self._listed_default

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
            listed = await self._listing().get(self._fetch_models)
        if not listed and self.config.wire_api == "responses":  # OpenAI, or most likely a gateway to it.
            return list(OPENAI_MODELS.values())
        return list(listed)

    async def sighted(self, models: list[ModelInfo]) -> list[bool]:
        """Which of these take images, as far as can be told quickly. Local servers tell only model by model."""
        if self._server:
            with anyio.move_on_after(WAIT_SECONDS):
                async with anyio.create_task_group() as tasks:
                    for model in models[:_MODELS_STUDIED]:
                        tasks.start_soon(self.learn, model.id)
        return [model.facts.with_news(self._target(model.id).study.facts).vision is not False for model in models]

    def credential_problem(self) -> str | None:
        """What to set if the key is missing. Uses no network and runs no command."""
        try:
            self._keys.at_hand()
        except ModelError as error:
            return error.message
        return None

    @property
    def own_keys(self) -> set[str]:
        return {secret for secret in self._keys.secrets() if len(secret) >= SHORTEST_KEY}

    def secrets(self) -> tuple[str, ...]:
        """What to keep out of anything that is shown, stored or sent to the model, longest first."""
        return tuple(sorted(self.own_keys | self._known_secrets | self._hidden, key=len, reverse=True))

    def hide(self, secrets: set[str]) -> None:
        """For those that come to light later, as in the user's start-up files."""
        self._hidden = self._hidden | secrets  # A new set, as a worker may be reading the old one.

    @cached_property
    def _known_secrets(self) -> set[str]:
        return known_secrets(self._values, self._source)

    async def learn_key(self) -> None:
        """Before any request, `secrets` lacks a key that only an `auth` command knows."""
        if self.config.auth and not self._key_sought:
            with contextlib.suppress(ModelError):
                await self._keys.current()
            self._key_sought = True

    def without_key(self, text: str) -> str:
        return redact(text, self.secrets())

    def _target(self, model: str) -> Target:
        if model not in self._targets:
            config = self.config
            study = self._source.resources.get(Study, (config.base_url, config.wire_api, speaks_native(config), model))
            self._targets[model] = Target(self.id, self._names, config, self._values, model, study)
        return self._targets[model]

    def _may_tell_of(self, model: str) -> bool:
        """Whether asking the server could add to what the settings and the catalogue say."""
        config, values = self.config, self._values
        if self.scripted or model in OPENAI_MODELS or host_of(config.base_url) == "api.openai.com":
            return False
        if not values.model_context_window or self._server:
            return True
        if config.wire_api == "anthropic":
            return not values.model_max_output_tokens
        return config.wire_api == "chat" and is_local(config.base_url)  # It may be Ollama under another name.

    def _listing(self) -> Listing:
        return self._source.resources.get(Listing, repr((self.config, self._keys.at_hand())), self._source.resources)

    async def _whole_list(self) -> list[ModelInfo] | None:
        with contextlib.suppress(ModelError):
            listing = self._listing()
            models = await listing.get(self._fetch_models, patiently=True)
            return models if listing.answered else None
        return None

    async def _fetch_models(self) -> list[ModelInfo]:
        query = adapter_for(self.config.wire_api).models_query
        return listed_models(await self._endpoint.fetch("/models", query=query))

    @property
    def _is_openai(self) -> bool:
        return self.config.wire_api == "responses" and self.config.name == "OpenAI"

    @cached_property
    def _names(self) -> str:
        return f"{self.id} {self.config.name.replace(' ', '')} {host_of(self.config.base_url)}"

    @cached_property
    def _server(self) -> str:
        """The kind of local server that the provider's name gives, if any."""
        return quirks_of(self._names, "").server

    @cached_property
    def _endpoint(self) -> "Endpoint":
        from appserver.providers.http_requests import Endpoint

        dump_to = self._source.home / DUMP_FOLDER if self._values.dump_model_requests else None
        return Endpoint(self.id, self.config, self._keys, adapter_for(self.config.wire_api), dump_to, self._send)

    @property
    def _http(self) -> "HttpClient":
        from appserver.support.http.client import client_for

        return client_for(self._source.resources, self._source.caller.variables)

    async def _send(self, request: "HttpRequest") -> "HttpResponse":
        return await self._http.send(request)
