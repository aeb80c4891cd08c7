"""Learning what a model can do, from its server's pages and from its failures."""

import threading

import anyio
import pytest

from appserver.providers import provider as providers
from appserver.providers.models.abilities import is_openai_model, parameter_count
from tests.harness.asking import ask, user
from tests.harness.service import Plain
from tests.harness.vendors import chat, claude, notices, refusal

pytestmark = pytest.mark.anyio


def listing(path="/v1/models", **fields):
    return {path: {"data": [{"id": "other", "context_length": 1000}, {"id": "m", **fields}]}}


PROPS = {
    "default_generation_settings": {"n_ctx": 4096},
    "modalities": {"vision": False},
    "chat_template_caps": {"supports_tools": False},
}
OPENROUTER = {
    "context_length": 200_000,
    "top_provider": {"context_length": 131_072, "max_completion_tokens": 8000},
    "architecture": {"input_modalities": ["text"]},
    "supported_parameters": ["tools"],
}
LOADED = listing("/api/v0/models", type="vlm", loaded_context_length=8192, max_context_length=32_768)
# The provider's id, its pages, and then the window, the output limit, vision, tools and whether the model is small.
SERVERS = {
    "llama.cpp": ("x", listing(meta={"n_ctx": 20_000, "n_params": 3 * 10**9}), (20_000, None, True, True, True)),
    "its props": ("llamacpp", {"/props": PROPS}, (4096, None, False, False, True)),
    "its props, unnamed": ("x", {"/props": PROPS}, (4096, None, False, False, True)),
    "LM Studio": ("lmstudio", LOADED, (8192, None, True, True, True)),
    "LM Studio, unnamed": ("x", LOADED | listing(), (8192, None, True, True, True)),
    "vLLM": ("x", listing(max_model_len=65_536), (65_536, None, True, True, False)),
    "OpenRouter": ("x", listing(**OPENROUTER), (131_072, 8000, False, True, False)),
    "Anthropic": ("x", listing(max_input_tokens=10**6, max_tokens=128_000), (10**6, 128_000, True, True, False)),
    "nonsense": ("x", listing(meta=[], context_length="9", max_tokens=-1), (272_000, None, True, True, False)),
    "nothing": ("x", {}, (272_000, None, True, True, False)),
}


@pytest.mark.parametrize("kind", SERVERS)
async def test_each_kind_of_server_is_asked_once_and_sent_no_post(stand_in, connect, kind):
    provider_id, pages, expected = SERVERS[kind]
    provider, server = stand_in(None, pages=pages, provider_id=provider_id)
    await provider.learn("m")
    asked = list(server.paths)
    await anyio.sleep(0.05)
    later = connect("chat", provider_id=provider_id, base_url=provider.config.base_url)
    await later.learn("m")
    found = later.abilities("m")
    assert (found.window, found.max_output, found.vision, found.tools, found.small) == expected
    assert server.paths == asked and not server.bodies


async def test_nothing_is_asked_where_nothing_can_be_learned(connect, service):
    await connect().learn("gpt-5.5")
    configured = connect(values={"model_context_window": 9000})
    await configured.learn("m")
    assert not service.lookups and configured.abilities("m").window == 9000


async def test_a_slow_server_is_not_waited_for_and_its_answer_serves_later_requests(connect, service, monkeypatch):
    monkeypatch.setattr(providers, "_LEARN_SECONDS", 0.05)
    gate = threading.Event()
    service.listings.append(Plain(200, listing(max_model_len=5000)["/v1/models"], after=gate))
    provider = connect()
    assert (await ask(provider)).completed and provider.abilities("m").window == 272_000
    gate.set()
    with anyio.fail_after(10):
        while provider.abilities("m").window != 5000:
            await anyio.sleep(0.01)


async def test_a_refusal_lowers_even_the_configured_window(stand_in):
    refused = refusal("Too long.", type="exceed_context_size_error", n_ctx=4096, n_prompt_tokens=5000)
    provider, _ = stand_in(lambda *request: refused, values={"model_context_window": 32_768})
    assert (await ask(provider)).error.context_full and provider.abilities("m").window == 4096


async def test_a_refusal_that_names_no_window_lowers_a_guess_to_the_request(stand_in):
    provider, _ = stand_in(lambda *request: refusal("Prompt exceeds max length"))
    await ask(provider)
    assert provider.abilities("m").window == 272_000
    await ask(provider, user("x" * 80_000))
    assert 20_000 < provider.abilities("m").window < 20_200


@pytest.mark.parametrize(
    ("values", "taken", "full"),
    [
        ({"model_context_window": 5000}, 4990, True),
        ({"model_context_window": 5000}, 1000, False),
        ({"model_context_window": 5000, "model_max_output_tokens": 5}, 4990, False),
        ({}, 4091, True),
        ({}, 4000, False),
    ],
)
async def test_an_answer_cut_off_by_the_window_is_a_full_context_and_is_counted(stand_in, values, taken, full):
    provider, _ = stand_in(lambda *request: chat(finish="length", prompt_tokens=taken), values=values)
    error = (await ask(provider)).error
    assert (error.context_full, error.usage.total) == (full, taken + 5)


async def test_claudes_output_limit_is_the_listed_one_or_else_the_one_that_a_refusal_names(stand_in):
    provider, server = stand_in(lambda *request: claude(), "anthropic", listing(max_tokens=8192))
    await ask(provider, effort="max")
    assert server.bodies[-1]["max_tokens"] == 8192

    refused = refusal("max_tokens: 32000 > 4096, which is the maximum allowed number of output tokens for m")
    provider, server = stand_in(
        lambda path, headers, body: refused if body["max_tokens"] > 4096 else claude(), "anthropic"
    )
    assert (await ask(provider)).completed and (await ask(provider)).completed
    assert [body["max_tokens"] for body in server.bodies] == [32_000, 4096, 4096]


async def test_an_opening_that_takes_half_the_window_is_warned_of_once(stand_in):
    provider, _ = stand_in(lambda *request: chat(), values={"model_context_window": 1000})
    first, second = [await ask(provider, user("rules " * 400), user("hi")) for _ in range(2)]
    assert "over half" in notices(first)[0] and not notices(second)


def test_a_models_name_gives_its_maker_and_its_size():
    names = "gpt-5.5", "openai/gpt-4.1", "o3-mini", "codex-mini", "gpt-oss:20b", "qwen3-coder", "scripted", "olmo2"
    assert list(filter(is_openai_model, names)) == list(names[:4])
    sizes = {"qwen3:8b": 8e9, "Qwen3-30B-A3B": 30e9, "mixtral-8x7b": 56e9, "smollm2:135m": 135e6, "gemma3n:e4b": 4e9}
    sizes |= {"qwen2.5-14b-instruct-1m": 14e9, "glm-4.7": 0, "claude-opus-1m": 0, "MiniMax-M2": 0, "coder-4bit": 0}
    assert {name: parameter_count(name) for name in sizes} == sizes
