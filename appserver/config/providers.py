"""The providers that need no table in `config.toml`."""

import os

from appserver.config.schema import ConfigValues, ProviderConfig

_DEFAULT_MODELS = {"openai": "gpt-6.1-sol", "anthropic": "claude-sonnet-5-6", "openrouter": "openrouter/auto"}


def find_provider(values: ConfigValues, provider_id: str) -> ProviderConfig | None:
    """The user's table of that name, which replaces a built-in one whole, or else the built-in one."""
    config = values.model_providers.get(provider_id) or _built_in(provider_id)
    if config and not config.base_url and (config.name == "OpenAI" or config.requires_openai_auth):
        return config.model_copy(update={"base_url": values.openai_base_url or "https://api.openai.com/v1"})
    return config


def default_model(provider_id: str) -> str | None:
    return _DEFAULT_MODELS.get(provider_id)


def _built_in(provider_id: str) -> ProviderConfig | None:
    match provider_id:
        case "openai":
            headers = {"OpenAI-Organization": "OPENAI_ORGANIZATION", "OpenAI-Project": "OPENAI_PROJECT"}
            return ProviderConfig(name="OpenAI", requires_openai_auth=True, env_http_headers=headers)
        case "anthropic":
            url = "https://api.anthropic.com/v1"
            return ProviderConfig(name="Anthropic", base_url=url, wire_api="anthropic", env_key="ANTHROPIC_API_KEY")
        # The rest speak chat, where every tool is a plain function. Namespaced tools are OpenAI's own.
        case "openrouter":
            url = "https://openrouter.ai/api/v1"
            return ProviderConfig(name="OpenRouter", base_url=url, wire_api="chat", env_key="OPENROUTER_API_KEY")
        case "ollama":
            return _local("Ollama", 11434)
        case "lmstudio":
            return _local("LM Studio", 1234)
        case "llamacpp":
            return _local("llama.cpp", 8080)
    return None


def _local(name: str, port: int) -> ProviderConfig:
    url = os.environ.get("CODEX_OSS_BASE_URL") or f"http://localhost:{os.environ.get('CODEX_OSS_PORT') or port}/v1"
    return ProviderConfig(name=name, base_url=url, wire_api="chat")
