"""The catalogue of models and providers, and choosing a model for one request or one turn."""

import pytest

from tests.harness.steps import hold, prompts, refusal, talk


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
