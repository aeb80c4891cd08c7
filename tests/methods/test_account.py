"""account/*, with the built-in `openai` provider led to a service on loopback."""

import json
import uuid

import pytest

from tests.harness.service import Service
from tests.harness.steps import refusal, start_behind

LOGGED_IN = {"account": {"type": "apiKey"}, "requiresOpenaiAuth": True}
LOGGED_OUT = {"account": None, "requiresOpenaiAuth": True}


@pytest.fixture
def service(rig):
    with Service() as started:
        (rig.home / "config.toml").write_text(f'openai_base_url = "{started.url}"\n')
        yield started


def log_in(client, key):
    return client.ask("account/login/start", type="apiKey", apiKey=key)


def test_a_thread_that_is_already_open_follows_each_login_and_logout(rig, service):
    client = rig.start()
    thread = client.thread()
    assert client.ask("account/read") == LOGGED_OUT
    for key in "sk-first", "sk-second":
        assert log_in(client, key) == {"type": "apiKey"} and client.ask("account/read") == LOGGED_IN
        assert client.turn(thread, "go")["status"] == "completed"
    client.ask("account/logout")
    assert "OPENAI_API_KEY" in client.turn(thread, "go")["error"]["message"]
    assert [seen.headers["authorization"] for seen in service.seen] == ["Bearer sk-first", "Bearer sk-second"]
    assert "sk-first" not in json.dumps(client.log)


def test_the_response_comes_before_the_notifications(client):
    client.forget()
    log_in(client, "sk-made-up")
    client.expect("account/updated")
    client.ask("account/logout")
    client.expect("account/updated")
    order = [None, "account/login/completed", "account/updated", None, "account/updated"]
    assert [message.get("method") for message in client.log] == order
    assert [event["authMode"] for event in client.events("account/updated")] == ["apikey", None]


def test_requests_sent_together_take_effect_in_order(rig, service):
    client = rig.start()
    client.send("account/login/start", type="apiKey", apiKey="sk-made-up")
    during = client.send("account/read")
    client.send("account/logout")
    after = client.send("account/read")
    assert (client.result(during), client.result(after)) == (LOGGED_IN, LOGGED_OUT)


def test_the_variable_is_an_account(rig, service):
    assert start_behind(rig, "OPENAI_API_KEY=sk-made-up exec").ask("account/read") == LOGGED_IN


def test_another_provider_needs_no_account_and_is_never_sent_the_stored_key(rig, service):
    client = rig.start("-c", "model_provider=own", "-c", f"model_providers.own.base_url={service.url}", "-c", "model=m")
    log_in(client, "sk-made-up")
    assert client.ask("account/read") == {"account": None, "requiresOpenaiAuth": False}
    client.turn(client.thread(), "go")
    assert "authorization" not in service.seen[0].headers


def test_a_login_that_is_refused_says_why_and_stores_nothing(rig, client):
    for params, cause in (
        ({"type": "chatgpt"}, "use `apiKey`"),
        ({"type": "apiKey"}, "empty"),
        ({"type": "apiKey", "apiKey": "one\ntwo"}, "one line"),
    ):
        code, message = refusal(client, "account/login/start", **params)
        assert code == -32600 and cause in message
    rig.configure(top='forced_login_method = "chatgpt"')
    assert "forced_login_method" in refusal(client, "account/login/start", type="apiKey", apiKey="sk-made-up")[1]
    assert not (rig.home / "auth.json").exists() and not client.events("account/updated")


def test_a_damaged_file_is_named_and_a_login_mends_it(rig, service):
    (rig.home / "auth.json").write_text("{")
    client = rig.start()
    assert "auth.json" in refusal(client, "account/read")[1]
    assert "auth.json" in client.turn(client.thread(), "go")["error"]["message"]
    log_in(client, "sk-made-up")
    assert client.ask("account/read") == LOGGED_IN


def test_no_login_is_ever_pending_and_a_key_has_no_rate_limit_windows(client):
    assert client.ask("account/login/cancel", loginId=str(uuid.uuid4())) == {"status": "notFound"}
    assert "invalid login id" in refusal(client, "account/login/cancel", loginId="x")[1]
    assert client.ask("account/rateLimits/read") == {"rateLimits": {"primary": None, "secondary": None}}
