"""model/list and the provider's capabilities."""

import threading

import pytest

from tests.harness.service import Plain, Service
from tests.harness.steps import refusal, soon

THEIRS = Plain(200, {"data": [{"id": "small"}, {"id": "large", "name": "Large"}, {"id": "text-embedding"}]})


@pytest.fixture
def service():
    with Service() as started:
        yield started


@pytest.fixture
def start(rig, service):
    def start(top="", wire_api="chat"):
        table = f'[model_providers.own]\nbase_url = "{service.url}"\nwire_api = "{wire_api}"\nrequest_max_retries = 0'
        (rig.home / "config.toml").write_text(f'model_provider = "own"\n{top}\n{table}')
        return rig.start()

    return start


def listed(client, **params):
    """The ids, with a star on the default."""
    return [model["id"] + "*" * model["isDefault"] for model in client.ask("model/list", **params)["data"]]


@pytest.mark.parametrize(
    ("top", "expected"),
    [("", ["small*", "large"]), ('model = "large"', ["small", "large*"]), ('model = "x"', ["x*", "small", "large"])],
)
def test_the_providers_own_list_is_given_with_the_configured_model_as_default(start, service, top, expected):
    service.listings.append(THEIRS)
    client = start(top)
    assert soon(lambda: listed(client) == expected, 20) and service.lookups == ["/v1/models"]


def test_a_slow_list_holds_up_nothing_and_is_there_once_it_has_come(start, service):
    gate = threading.Event()
    service.listings.append(Plain(200, THEIRS.body, after=gate))
    client = start('model = "large"')
    thread = client.thread()
    assert listed(client) == listed(client) == ["large*"]
    assert client.turn(thread, "go")["status"] == "completed"
    gate.set()
    assert soon(lambda: listed(client) == ["small", "large*"], 20)
    assert service.lookups.count("/v1/models") == 1


def test_a_list_that_never_comes_does_not_keep_the_server_from_stopping(rig, start, service):
    service.listings.append(threading.Event())
    client = start()
    assert listed(client) == []
    client.close()
    assert client.process.returncode == 0 and not (rig.root / "stderr.log").read_text()


def test_without_a_list_only_a_responses_provider_is_taken_to_have_openais_models(start):
    assert listed(start('model = "x"', "anthropic")) == ["x*"]
    first, *others = listed(start('model = "x"', "responses"))
    assert first == "x*" and "gpt-5.5" in others


def test_a_model_is_listed_with_its_true_inputs_and_tiers(start, service):
    blind = {"id": "blind", "architecture": {"input_modalities": ["text"]}}
    service.listings.append(Plain(200, {"data": [{"id": "gpt-5.5"}, blind]}))
    client = start()
    assert soon(lambda: listed(client) == ["gpt-5.5*", "blind"], 20)
    models = client.ask("model/list")["data"]
    assert [model["inputModalities"] for model in models] == [["text", "image"], ["text"]]
    assert [[tier["id"] for tier in model["serviceTiers"]] for model in models] == [["priority"], []]


def test_the_catalogue_offers_the_fast_tier(client):
    models = client.ask("model/list")["data"]
    assert any(tier["id"] == "priority" for model in models for tier in model.get("serviceTiers") or [])


def test_pages_add_up_to_the_whole_list(client):
    found, cursor = [], "0"
    while cursor:
        page = client.ask("model/list", limit=4, cursor=cursor)
        found, cursor = found + page["data"], page["nextCursor"]
    assert len(found) > 4 and found == client.ask("model/list")["data"]
    assert refusal(client, "model/list", cursor="x") == (-32600, "invalid cursor: x")


@pytest.mark.parametrize(
    ("top", "wire_api", "searches"),
    [("", "responses", False), ('web_search = "live"', "responses", True), ('web_search = "live"', "chat", False)],
)
def test_web_search_is_a_capability_only_where_it_is_offered(start, top, wire_api, searches):
    assert start(top, wire_api).ask("modelProvider/capabilities/read")["webSearch"] is searches
