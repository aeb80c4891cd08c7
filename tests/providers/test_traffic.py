"""What goes into a request beside the conversation, what it costs, and what can be seen of it."""

import json
import stat

import pytest
from pydantic import ValidationError

from appserver.config.built_in_providers import find_provider
from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.providers import AuthCommand, Price, ProviderConfig
from appserver.providers import failures
from appserver.providers.quirks import is_local
from tests.harness.apis import Answer, chunk
from tests.harness.asking import ask
from tests.harness.rig import say
from tests.harness.service import Plain

pytestmark = pytest.mark.anyio


async def test_temperature_and_extra_fields_are_sent_on_every_api(connect, service, wire_api):
    await ask(connect(wire_api))
    await ask(connect(wire_api, {"model_temperature": 0.0}, extra_body={"top_k": 3, "stream_options": {"own": 1}}))
    plain, tuned = (seen.body for seen in service.seen)
    assert "temperature" not in plain and (tuned["temperature"], tuned["top_k"]) == (0, 3)
    assert tuned["stream_options"] == plain.get("stream_options", {}) | {"own": 1}
    with pytest.raises(ValidationError, match="`stream` is made for each request"):
        ProviderConfig(extra_body={"stream": False})


def test_a_table_without_a_base_url_adds_to_a_built_in_provider():
    tables = {"openrouter": {"extra_body": {"top_k": 3}}, "anthropic": {"experimental_bearer_token": "made-up"}}
    values = ConfigValues.model_validate({"model_providers": tables})
    routed = find_provider(values, "openrouter", {})
    assert (routed.wire_api, routed.env_key, routed.extra_body) == ("chat", "OPENROUTER_API_KEY", {"top_k": 3})
    assert find_provider(values, "anthropic", {}).env_key is None


async def test_the_cost_is_the_reported_one_or_else_comes_from_the_prices(connect, service):
    priced = connect("chat", prices={"m": Price(input=10, cached_input=1, output=100)})
    service.will([chunk("stop"), {"usage": {"prompt_tokens": 1, "cost": 0}}], Answer(["ok"]), Answer(["ok"]))
    costs = [(await ask(priced, model=model)).completed.usage.cost for model in ("m", "m", "unpriced")]
    assert costs == [0, pytest.approx((40 * 10 + 60 * 1 + 20 * 100) / 1e6), None]


async def test_every_source_of_a_secret_is_known(connect, monkeypatch):
    monkeypatch.setenv("TEST_TEAM", "from-a-variable")
    provider = connect(
        auth=AuthCommand(command="echo", args=["from-a-command"]),
        query_params={"api-key": "from-the-query", "api-version": "2026-10-21-preview"},
        http_headers={"X-Api-Key": "from-a-header", "X-Token": "short"},
        env_http_headers={"X-Team": "TEST_TEAM"},
    )
    await ask(provider)
    assert set(provider.secrets()) == {"from-a-variable", "from-a-command", "from-the-query", "from-a-header"}


async def test_the_dump_is_private_whole_and_without_keys(connect, service, tmp_path):
    await ask(connect(), model="gpt-5.5")
    assert not list(tmp_path.iterdir())
    keys = {"experimental_bearer_token": "secret-token", "query_params": {"key": "secret query"}}
    service.will(Plain(500, "secret-token is wrong", {"set-cookie": "secret-cookie"}), Answer(["An answer"]))
    await ask(connect(values={"dump_model_requests": True}, request_max_retries=1, **keys), model="gpt-5.5")
    files = sorted((tmp_path / "appserver/requests").iterdir())
    refused, sent, answered, _ = texts = [file.read_text() for file in files]
    assert json.loads(sent.partition("\n\n")[2]) == service.seen[1].body and sent.startswith("POST http")
    assert refused.startswith("500") and "is wrong" in refused and "An answer" in answered
    assert "secret" not in "".join(texts)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (*files, files[0].parent)} == {0o600, 0o700}


LIMIT = 100_000
BULK = "x" * (LIMIT // 4)
FLOODS = {
    "comments": ("chat", f": {BULK}\n\n".encode()),
    "broken JSON": ("chat", f"data: {BULK}\n\n".encode()),
    "an unknown field": ("chat", {"padding": BULK}),
    "reasoning details": ("chat", chunk(reasoning_details=[{"data": BULK}])),
    "a signature": ("anthropic", {"type": "content_block_delta", "delta": {"signature": BULK}}),
    "arguments": ("responses", {"type": "response.function_call_arguments.delta", "delta": BULK}),
    "unknown events": ("responses", {"type": "novel", "text": BULK}),
}


@pytest.mark.parametrize("form", FLOODS)
async def test_the_limit_on_a_response_counts_bytes_in_any_form(connect, service, monkeypatch, form):
    monkeypatch.setattr(failures, "MAX_RESPONSE", LIMIT)
    wire_api, step = FLOODS[form]
    service.will([step] * 5)
    error = (await ask(connect(wire_api))).error
    assert "Mi characters" in error.message and not error.retryable


async def test_an_answer_that_is_repeated_whole_counts_once(connect, service, monkeypatch):
    monkeypatch.setattr(failures, "MAX_RESPONSE", LIMIT)
    service.will(say(BULK, BULK, BULK))
    assert (await ask(connect())).completed


async def test_a_local_server_gets_more_patience_unless_a_limit_is_set(connect):
    def patience(**keys):
        return connect(**keys)._endpoint._idle

    assert (patience(), patience(stream_idle_timeout_ms=300_000)) == (3600, 300)
    assert patience(base_url="https://llm.example.com/v1") == 300
    assert all(is_local(f"http://{host}/v1") for host in ("[::1]", "192.168.1.9:8080", "gpu-box", "box.local"))
