"""One model at one provider, with all that is known of it: the settings, its server's word, and past refusals."""

import pkgutil
import re
from dataclasses import dataclass, field, replace
from typing import Any

from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.providers import ProviderConfig
from appserver.providers.apis.adapter import Adapter, Terms
from appserver.providers.events import Request, Usage
from appserver.providers.model_probe import Study
from appserver.providers.models.abilities import SMALL_PARAMETERS, Abilities, Facts, abilities_of, parameter_count
from appserver.providers.models.catalog import guessed_window
from appserver.providers.models.token_estimate import Gauge
from appserver.providers.quirks import Quirks, quirks_of
from appserver.support.text import tokens

ADAPTERS = {
    "responses": "appserver.providers.apis.responses:Responses",
    "chat": "appserver.providers.apis.chat:Chat",
    "anthropic": "appserver.providers.apis.anthropic:Anthropic",
    "ollama": "appserver.providers.apis.ollama:Ollama",
}

# Parameters. A smaller model can do no work however it is asked, and a larger one starts with its own calls.
_FEWEST_GUIDED, _MOST_GUIDED = 1e9, 5e9
_CALLS_WELL = re.compile(r"(?i)qwen-?3|granite-?4|ministral|gemma-?4|nemotron")  # Their makers train them as agents.
_MOST_SLIPS = 2


@dataclass
class Target:
    """`study` is shared by the whole server. The fields after it hold what one thread has found out."""

    provider_id: str
    names: str  # What the rows of `VENDORS` are matched against.
    config: ProviderConfig
    values: ConfigValues
    model: str
    study: Study
    learned_quirks: Quirks | None = None
    stale_reasoning: set[bytes] = field(default_factory=set)
    refused_images: set[str] = field(default_factory=set)
    told: set[str] = field(default_factory=set)  # A notice is given once.
    gauge: Gauge = field(default_factory=Gauge)
    call_lost_at: int | None = None  # The length of the context last sent, if the server dropped its answer's call.
    slips: int = 0  # Calls that were written so badly that they could not be run.
    memo: dict[str, Any] = field(default_factory=dict)
    _judged: tuple[Facts, Abilities] | None = None  # A turn asks for the abilities dozens of times.

    @property
    def quirks(self) -> Quirks:
        return self.learned_quirks or quirks_of(f"{self.names} {self.study.facts.server or ''}", self.model)

    @property
    def abilities(self) -> Abilities:
        facts = self.study.facts
        if not self._judged or self._judged[0] is not facts:
            self._judged = facts, abilities_of(self.model, facts, self.values, guessed_window(self.model))
        return self._judged[1]

    @property
    def native(self) -> bool:
        """Whether requests go to Ollama's own API."""
        return bool(self.study.facts.native_window)

    @property
    def guided(self) -> bool:
        """Whether the model is asked for one step at a time under a grammar, in place of its own tool calls."""
        chosen, facts = self.values.tool_calling, self.study.facts
        if self.config.wire_api != "chat" or chosen != "auto":
            return self.config.wire_api == "chat" and chosen == "guided"
        size = facts.parameters or parameter_count(self.model)
        if not self.quirks.grammar or 0 < size < _FEWEST_GUIDED:
            return False
        if facts.tools is False or (self.slips >= _MOST_SLIPS and size < SMALL_PARAMETERS):
            return True
        return 0 < size < _MOST_GUIDED and not _CALLS_WELL.search(self.model)

    def adapter(self, request: Request, quirks: Quirks) -> Adapter:
        temperature = self.values.model_temperature
        if temperature is None and self.guided:
            temperature = 0
        terms = Terms(
            provider_id=self.provider_id,
            quirks=quirks,
            window=self.abilities.window,
            max_output=self.values.model_max_output_tokens or None,
            listed_max_output=self.study.facts.max_output,
            temperature=temperature if quirks.temperature else None,
            verbosity=self.values.model_verbosity,
            extra_body=self.config.extra_body,
            insist_on_call=self.call_lost_at == len(request.context),
            memo=self.memo,
            guided=self.guided,
        )
        return adapter_for("ollama" if self.native else self.config.wire_api)(request, terms)

    def estimated(self, request: Request, reported: Usage | None, written: int) -> Usage:
        """The tokens of a response whose provider gave no final count. `written` is the characters that came."""
        usage = replace(reported) if reported else Usage()
        if not usage.input:
            usage.input, usage.cached = self.gauge.expected(request), self.gauge.expected_cached(request)
        usage.output = max(usage.output, tokens(written))
        usage.total, usage.estimated = usage.input + usage.output, True
        return usage

    def price(self, usage: Usage | None) -> None:
        """Fill in the cost, unless the provider has reported it."""
        if usage and usage.cost is None and (price := self.config.price_of(self.model, usage.tier)):
            usage.cost = price.of(usage.input, usage.cached, usage.cache_write, usage.output)


def adapter_for(api: str) -> type[Adapter]:
    adapter: type[Adapter] = pkgutil.resolve_name(ADAPTERS[api])
    return adapter
