"""The handshake and the message envelope."""

import re
import subprocess

import pytest

from tests.harness.steps import refusal

INFO = {"name": "probe", "version": "9"}


def test_initialize_gives_the_home_and_a_version_that_clients_accept(rig):
    result = rig.spawn().ask("initialize", clientInfo=INFO)
    assert re.match(r"[^/]+/0\.173\.0 ", result["userAgent"])
    assert result["codexHome"] == str(rig.home)


def test_the_first_version_printed_is_the_protocol_level(rig):
    printed = subprocess.run([rig.binary, "--version"], env=rig.env, capture_output=True, text=True, check=True).stdout
    assert re.search(r"\d+\.\d+\.\d+", printed)[0] == "0.173.0" and "codex-cli 0.173.0" in printed


def test_initialize_is_needed_exactly_once_and_initialized_not_at_all(rig):
    client = rig.spawn()
    assert refusal(client, "thread/list") == (-32600, "Not initialized")
    client.ask("initialize", clientInfo=INFO)
    assert client.ask("thread/list")["data"] == []
    assert refusal(client, "initialize", clientInfo=INFO) == (-32600, "Already initialized")


def test_ids_are_echoed_and_no_message_has_a_jsonrpc_member(client):
    for request_id in ("seven", 0, -(2**62)):
        client.write({"jsonrpc": "2.0", "id": request_id, "method": "thread/loaded/list", "params": {"new": 1}})
        assert client.result(request_id)["data"] == []
    client.turn(client.thread(), "hi")
    assert not any("jsonrpc" in message for message in client.log)


@pytest.mark.beyond
def test_an_unknown_method_is_reported_as_not_found(client):
    code, message = refusal(client, "no/such")
    assert code == -32601 and "no/such" in message


def test_bad_params_are_invalid_requests(client):
    assert refusal(client, "thread/read") == (-32600, "Invalid request: missing field `threadId`")
    assert refusal(client, "thread/list", limit="many")[0] == -32600


def test_stray_responses_and_unknown_notifications_get_no_reply(client):
    client.forget()
    for line in (b'{"id": -2, "result": {}}', b'{"method": "no/such"}'):
        client.write(line + b"\n")
    client.ask("thread/list")
    assert len([message for message in client.log if "method" not in message]) == 1


def test_experimental_fields_need_the_capability(rig):
    client = rig.spawn()
    client.initialize(experimentalApi=False)
    expected = "thread/start.dynamicTools requires experimentalApi capability"
    assert refusal(client, "thread/start", dynamicTools=[]) == (-32600, expected)
    assert client.thread(dynamicTools=None)


def test_opting_out_silences_exactly_the_named_notifications(rig):
    client = rig.spawn()
    client.initialize(optOutNotificationMethods=["item/agentMessage/delta", "thread/started", "item/*", "turn"])
    client.turn(client.thread(), "hi")
    assert not client.events("item/agentMessage/delta")
    assert not client.events("thread/started")
    assert len(client.events("item/completed")) == 2
