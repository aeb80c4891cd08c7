"""The providers that need no table in `config.toml`."""

from collections.abc import Callable, Mapping
from typing import Literal

from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.providers import ProviderConfig

_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORGANIZATION", "OpenAI-Project": "OPENAI_PROJECT"}

# All but the first two speak chat, where every tool is a plain function. Namespaced tools are OpenAI's own.
BUILT_IN: dict[str, Callable[[Mapping[str, str]], ProviderConfig]] = {
    "openai": lambda _: ProviderConfig(name="OpenAI", requires_openai_auth=True, env_http_headers=_OPENAI_HEADERS),
    "anthropic": lambda _: _hosted("Anthropic", "https://api.anthropic.com/v1", "anthropic", "ANTHROPIC_API_KEY"),
    "openrouter": lambda _: _hosted("OpenRouter", "https://openrouter.ai/api/v1", "chat", "OPENROUTER_API_KEY"),
    "ollama": lambda variables: _local(variables, "Ollama", 11434),
    "lmstudio": lambda variables: _local(variables, "LM Studio", 1234),
    "llamacpp": lambda variables: _local(variables, "llama.cpp", 8080),
}
_DEFAULT_MODELS = {"openai": "gpt-6.3-astra", "anthropic": "claude-sonnet-5-6", "openrouter": "openrouter/auto"}


def find_provider(values: ConfigValues, provider_id: str, variables: Mapping[str, str]) -> ProviderConfig | None:
    """A table with the id of a built-in provider adds to that provider, or with a `base_url` replaces it whole."""
    config = values.model_providers.get(provider_id)
    if provider_id in BUILT_IN and not (config and (config.base_url or config.wire_api == "scripted")):
        given = {key: getattr(config, key) for key in config.model_fields_set} if config else {}
        if given.keys() & {"experimental_bearer_token", "auth"}:  # The usual variable would come before these.
            given.setdefault("env_key", None)
        config = BUILT_IN[provider_id](variables).model_copy(update=given)
    if config and not config.base_url and (config.name == "OpenAI" or config.requires_openai_auth):
        return config.model_copy(update={"base_url": values.openai_base_url or "https://api.openai.com/v1"})
    return config


def default_model(provider_id: str) -> str | None:
    return _DEFAULT_MODELS.get(provider_id)


def _hosted(name: str, url: str, wire_api: Literal["chat", "anthropic"], env_key: str) -> ProviderConfig:
    return ProviderConfig(name=name, base_url=url, wire_api=wire_api, env_key=env_key)


def _local(variables: Mapping[str, str], name: str, port: int) -> ProviderConfig:
    url = variables.get("CODEX_OSS_BASE_URL") or f"http://localhost:{variables.get('CODEX_OSS_PORT') or port}/v1"
    return ProviderConfig(name=name, base_url=url, wire_api="chat")
