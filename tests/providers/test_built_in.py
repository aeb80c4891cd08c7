"""The providers that need no table, each sent to a loopback service in place of its own."""

import os
import re
import threading
import tomllib
from pathlib import Path

import pytest

from appserver.config.auth_json import store_key
from appserver.config.built_in_providers import default_model, find_provider
from appserver.config.layers import ConfigSource
from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.providers import ProviderConfig
from appserver.providers.models.catalog import OPENAI_MODELS, ModelInfo
from appserver.providers.provider import Provider
from tests.harness.apis import APIS
from tests.harness.asking import ask
from tests.harness.service import Plain

pytestmark = pytest.mark.anyio

BUILT_IN = {
    "openai": ("https://api.openai.com/v1", "responses", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com/v1", "anthropic", "ANTHROPIC_API_KEY"),
    "openrouter": ("https://openrouter.ai/api/v1", "chat", "OPENROUTER_API_KEY"),
    "ollama": ("http://localhost:11434/v1", "chat", None),
    "lmstudio": ("http://localhost:1234/v1", "chat", None),
    "llamacpp": ("http://localhost:8080/v1", "chat", None),
}


@pytest.fixture
def built_in(connect, service, tmp_path):
    def built_in(provider_id):
        config = find_provider(ConfigValues(), provider_id, os.environ).model_copy(update={"base_url": service.url})
        return Provider(provider_id, config, ConfigValues(), connect.source)

    return built_in


@pytest.mark.parametrize("provider_id", BUILT_IN)
async def test_a_built_in_provider_needs_only_its_usual_variable(built_in, service, monkeypatch, provider_id):
    url, wire_api, variable = BUILT_IN[provider_id]
    assert find_provider(ConfigValues(), provider_id, os.environ).base_url == url
    provider = built_in(provider_id)
    if variable:
        assert variable in (await ask(provider)).error.message and variable in provider.credential_problem()
        monkeypatch.setenv(variable, "made-up")
    assert (await ask(provider)).completed and provider.credential_problem() is None
    (seen,) = service.seen
    assert seen.path == APIS[wire_api].path
    assert seen.headers.get(APIS[wire_api].key_header, "").removeprefix("Bearer ") == ("made-up" if variable else "")


async def test_the_manual_has_a_working_config_for_each(built_in, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/providers.md").read_text().partition("### What has been run")[0]
    covered = []
    for block in re.findall(r"(?s)```toml\n(.*?)```", manual):
        given = tomllib.loads(block)
        values = ConfigValues(**given)
        for variable in re.findall(r"export (\w+)=", block):
            monkeypatch.setenv(variable, "made-up")
        model = values.model or default_model(values.model_provider) or ""
        heard = await ask(built_in(values.model_provider), model=model, effort=values.model_reasoning_effort)
        assert heard.completed and set(given) <= set(ConfigValues.model_fields)
        covered.append(values.model_provider)
    assert covered == list(BUILT_IN)


@pytest.mark.parametrize("provider_id", ["ollama", "lmstudio", "llamacpp"])
async def test_only_llama_cpp_can_do_without_a_model_and_a_list(built_in, provider_id):
    assert default_model(provider_id) is None
    heard = await ask(built_in(provider_id), model="")
    assert heard.completed if provider_id == "llamacpp" else "Set `model`" in heard.error.message


async def test_a_stored_key_beats_the_variable(built_in, service, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "variable")
    store_key(tmp_path, "stored")
    await ask(built_in("openai"))
    assert service.seen[0].headers["authorization"] == "Bearer stored"


def test_a_table_or_a_setting_overrides_a_built_in_provider(monkeypatch):
    own = ProviderConfig(base_url="http://127.0.0.1:1/v1")
    values = ConfigValues(model_providers={"anthropic": own}, openai_base_url="http://127.0.0.1:2/v1")
    monkeypatch.delenv("CODEX_OSS_BASE_URL", raising=False)
    monkeypatch.setenv("CODEX_OSS_PORT", "3")
    assert find_provider(values, "anthropic", os.environ) == own
    assert find_provider(values, "openai", os.environ).base_url == "http://127.0.0.1:2/v1"
    assert find_provider(values, "ollama", os.environ).base_url == "http://localhost:3/v1"
    assert find_provider(values, "unknown", os.environ) is None


@pytest.mark.parametrize(
    ("keys", "remote", "search"),
    [
        ({}, False, False),
        ({"name": "OpenAI"}, True, True),
        ({"name": "OpenAI", "wire_api": "chat"}, False, False),
        ({"name": "OpenAI", "capabilities": {"remote_compaction": "unsupported"}}, False, True),
        ({"capabilities": {"remote_compaction": "v2"}}, True, False),
        ({"name": "AZURE"}, True, False),
        ({"base_url": "https://example.openai.azure.com/openai/v1"}, True, False),
    ],
)
def test_what_a_provider_can_do(tmp_path, keys, remote, search):
    provider = Provider("test", ProviderConfig(**keys), ConfigValues(), ConfigSource(tmp_path))
    assert (provider.remote_compaction, provider.hosts_web_search) == (remote, search)


async def test_custom_tools_are_for_recent_gpt_models_on_responses(connect):
    models = "gpt-5", "gpt-6.1-sol", "gpt-4.1", "gpt-35-turbo", "gpt-oss-20b", "o3"
    assert list(filter(connect().takes_custom_tools, models)) == ["gpt-5", "gpt-6.1-sol"]
    assert not connect("chat").takes_custom_tools("gpt-5")


async def test_the_providers_own_list_is_fetched_once(connect, service):
    efforts = {"effort": {"supported": True, "low": {"supported": True}, "max": {"supported": False}}}
    entries = [{"id": "a", "display_name": "A", "capabilities": efforts}, {"id": "nomic-embed"}, {"id": "gpt-5.5"}, {}]
    service.listings.append(Plain(200, {"data": entries}))
    for _ in range(2):
        assert await connect("anthropic").models() == [OPENAI_MODELS["gpt-5.5"], ModelInfo("a", "A", ("low",))]
    assert service.lookups == ["/v1/models?limit=1000"]


@pytest.mark.parametrize("reply", [Plain(401), Plain(200, "<html>"), Plain(200, [1]), threading.Event()])
async def test_openai_falls_back_on_the_catalogue(built_in, service, monkeypatch, reply):
    catalogue = list(OPENAI_MODELS.values())
    assert await built_in("openai").models() == catalogue and not service.lookups
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    service.listings.append(reply)
    assert await built_in("openai").models() == catalogue and len(service.lookups) == 1
    assert await built_in("ollama").models() == []
