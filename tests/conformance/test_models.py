"""The catalogue of models and providers, and choosing a model for one request or one turn."""

import json
import threading

import pytest

from tests.harness.rig import say
from tests.harness.steps import hold, prompts, refusal, resumed, shell, soon, talk
from tests.harness.vendors import launch


def running_turn(rig, client, *later, **params):
    """The ids of a turn whose first request the model has, and the gate that lets it answer with a command."""
    gate = threading.Event()
    rig.model.will([gate, *shell("touch first", login=False)], *later)
    thread = client.thread(**params)
    ids = {"threadId": thread, "turnId": client.begin(thread, "go")["id"]}
    assert soon(lambda: rig.model.requests, rig.timeout)
    return ids, gate


@pytest.mark.beyond
@pytest.mark.parametrize(
    ("model", "window"), [("gpt-6.3-astra", 258_400), ("gpt-6.2-sol", 475_000), ("gpt-6.1-sol", 475_000)]
)
def test_the_newest_models_get_their_defaults_and_their_windows(rig, client, model, window):
    talk(client, "go", model=model)
    request = rig.model.requests[0]
    usable = client.events("thread/tokenUsage/updated")[-1]["tokenUsage"]["modelContextWindow"]
    assert (request["reasoning"].get("effort"), request.get("text"), usable) == ("low", {"verbosity": "low"}, window)


@pytest.mark.beyond
def test_efforts_that_no_api_has_are_sent_as_ones_that_the_model_takes(rig, client):
    sent = {
        ("gpt-6.3-astra", "persistent"): "disabled",
        ("gpt-6.3-astra", "ultra"): "xhigh",
        ("gpt-6-sol", "ultra"): "max",
        ("gpt-5.5", "ultra"): "xhigh",
        ("gpt-5.5", "persistent"): "medium",
    }
    for model, effort in sent:
        client.turn(client.thread(model=model), "go", effort=effort)
    assert [request["reasoning"]["effort"] for request in rig.model.requests] == list(sent.values())


@pytest.mark.beyond
def test_providers_are_listed_without_their_secrets(rig):
    rig.configure(tables="""
        [model_providers.plain]
        base_url = "http://127.0.0.1:1/v1"
        env_key = "PLAIN_KEY"
        [model_providers.private]
        base_url = "http://me:made-up-password@127.0.0.1:1/v1"
        experimental_bearer_token = "made-up-token"
    """)  # fmt: skip
    answer = launch(rig, ANTHROPIC_API_KEY="made-up-key").ask("modelProvider/list")
    found = {entry["id"]: entry for entry in answer["data"]}
    assert list(found) == ["anthropic", "openai", "plain", "private", "scripted"]
    assert answer["defaultProviderId"] == "scripted" and "made-up" not in json.dumps(answer)
    assert found["plain"]["settings"]["auth"] == {"mode": "environmentVariable", "envKey": "PLAIN_KEY"}
    assert (found["plain"]["baseUrl"], found["private"]["baseUrl"]) == ("http://127.0.0.1:1/v1", None)
    assert (found["openai"]["settings"], found["scripted"]["settings"]["auth"]) == (
        {"type": "openai"},
        {"mode": "none"},
    )


def test_a_turns_settings_change_from_its_next_request_and_for_it_alone(rig):
    rig.configure(features="step_model_switching = true")
    client = rig.start()
    ids, gate = running_turn(rig, client, model="gpt-5.5")
    for changes in {"model": "gpt-5.6-sol"}, {"effort": "high", "serviceTier": "priority"}:
        assert client.ask("turn/settings/update", **ids, **changes) == {"status": "applied"}
    assert client.ask("turn/settings/update", **ids | {"turnId": "other"}) == {"status": "targetUnavailable"}
    assert "approvalPolicy" in refusal(client, "turn/settings/update", **ids, approvalPolicy="untrusted")[1]
    gate.set()
    client.finish(ids["turnId"])
    assert client.ask("turn/settings/update", **ids, effort="low") == {"status": "targetUnavailable"}
    client.turn(ids["threadId"], "next")
    sent = [(one["model"], one["reasoning"]["effort"], one.get("service_tier")) for one in rig.model.requests]
    assert sent == [("gpt-5.5", "medium", None), ("gpt-5.6-sol", "high", "priority"), ("gpt-5.5", "medium", None)]


@pytest.mark.beyond
def test_each_request_counts_for_the_model_that_answered_it(rig, client):
    ids, gate = running_turn(rig, client, say("done", tokens=70))
    client.ask("turn/settings/update", **ids, model="other")
    gate.set()
    usage = client.finish(ids["turnId"])["usage"]
    assert [(row["model"], row["requests"], row["totalTokens"]) for row in usage] == [
        ("scripted", 1, 10),
        ("other", 1, 70),
    ]


@pytest.mark.beyond
def test_a_turn_can_lose_its_environment_but_not_move_or_regain_it(rig, client):
    ids, gate = running_turn(rig, client, shell("touch second", login=False))
    here, there = ([{"environmentId": "local", "cwd": str(cwd)}] for cwd in (rig.workspace, rig.root))
    assert client.ask("turn/settings/update", **ids, environments=here) == {"status": "applied"}
    assert "cannot move" in refusal(client, "turn/settings/update", **ids, environments=there)[1]
    client.ask("turn/settings/update", **ids, environments=[])
    assert "cannot gain" in refusal(client, "turn/settings/update", **ids, environments=here)[1]
    gate.set()
    client.finish(ids["turnId"])
    rig.model.will(shell("touch third", login=False))
    client.turn(ids["threadId"], "next")
    assert [path.name for path in rig.workspace.iterdir()] == ["third"]


@pytest.mark.beyond
def test_a_turns_settings_hold_when_another_server_continues_it(rig, client):
    ids, gate = running_turn(rig, client, shell("touch second", login=False))
    client.ask("turn/settings/update", **ids, model="other", environments=[])
    client.kill()
    gate.set()
    second = resumed(rig, ids["threadId"])
    second.ask("turn/continue", threadId=ids["threadId"])
    second.finish(ids["turnId"])
    assert rig.model.requests[-1]["model"] == "other" and not list(rig.workspace.iterdir())


@pytest.mark.beyond
def test_a_side_question_is_streamed_on_request(rig, client):
    thread, [turn] = talk(client, "go")
    rig.model.will(say("A ", "title"), say("Another"))
    asked = {"threadId": thread, "expectedTurnId": turn, "prompt": "A title?"}
    assert client.result(request := client.send("thread/sample", **asked, stream=True))["text"] == "A title"
    client.ask("thread/sample", **asked)
    deltas = client.events("thread/sample/textDelta")
    assert "".join(one["delta"] for one in deltas) == "A title" and {one["requestId"] for one in deltas} == {request}


def test_models_are_not_listed_for_a_provider_that_does_not_exist(client):
    assert "nonesuch" in refusal(client, "model/list", modelProvider="nonesuch")[1]


@pytest.mark.beyond
def test_models_are_listed_for_the_provider_that_is_named(rig, serve):
    server = serve(None, pages={"/v1/models": (200, {"data": [{"id": "theirs"}]})})
    rig.configure(tables=f'[model_providers.other]\nname = "Other"\nbase_url = "{server.url}/v1"')
    [model] = rig.start().ask("model/list", modelProvider="other")["data"]
    assert (model["id"], model["isDefault"]) == ("theirs", True)


def test_a_side_question_goes_to_the_model_that_it_names(rig, client):
    thread, [turn] = talk(client, "go")
    client.ask("thread/sample", threadId=thread, expectedTurnId=turn, prompt="A title?", model="cheaper")
    client.turn(thread, "next")
    assert [request["model"] for request in rig.model.requests] == ["scripted", "cheaper", "scripted"]


@pytest.mark.beyond
def test_a_side_question_to_another_model_leaves_the_threads_window(rig, client):
    thread, [turn] = talk(client, "go")
    client.ask("thread/sample", threadId=thread, expectedTurnId=turn, prompt="A title?", model="gpt-6.2-sol")
    client.forget()
    client.ask("thread/resume", threadId=thread)
    assert client.expect("thread/tokenUsage/updated")["params"]["tokenUsage"]["modelContextWindow"] == 258_400


def test_a_side_question_may_be_asked_while_the_turn_runs(rig, client):
    thread = client.thread()
    turn, gate = hold(rig, client, thread, "RUNNING")
    asked = {"threadId": thread, "expectedTurnId": turn, "prompt": "A title?"}
    assert refusal(client, "thread/sample", **asked)
    assert client.ask("thread/sample", **asked, allowInProgressTurn=True)["text"] == "ok"
    assert "RUNNING" in rig.model.saw()
    gate.set()
    assert client.finish(turn)["status"] == "completed"
    client.turn(thread, "next")
    assert "A title?" not in rig.model.saw() and prompts(client.turns(thread)) == ["RUNNING", "next"]
