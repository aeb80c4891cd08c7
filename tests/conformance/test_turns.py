"""Starting, steering, interrupting and failing turns."""

import pytest

from tests.harness.rig import call, items, message, response, say, text
from tests.harness.steps import hold, prompts, refusal


def statuses(client):
    return [event["status"]["type"] for event in client.events("thread/status/changed")]


def failure(code):
    return [{"type": "response.failed", "response": {"id": "resp", "error": {"code": code, "message": "no"}}}]


def test_deltas_add_up_to_the_message(rig, client):
    rig.model.will(say("he", "llo"))
    turn = client.turn(client.thread(), "hi")
    assert turn["status"] == "completed"
    assert "".join(e["delta"] for e in client.events("item/agentMessage/delta")) == "hello"


def test_a_turn_is_reported_in_a_fixed_order(client):
    client.turn(client.thread(), "hi")
    expected = [
        "thread/status/changed",
        "turn/started",
        "item/started",
        "item/completed",
        "item/started",
        "item/agentMessage/delta",
        "item/completed",
        "thread/tokenUsage/updated",
        "thread/status/changed",
        "turn/completed",
    ]
    assert [m["method"] for m in client.log if m.get("method") in expected] == expected
    assert statuses(client) == ["active", "idle"]


def test_a_turn_starts_empty_and_completes_with_its_last_message(rig, client):
    rig.model.will(response(*message("first"), *message("last")))
    started = client.begin(client.thread(), "hi")
    assert (started["status"], started["items"]) == ("inProgress", [])
    done = client.finish(started["id"])
    assert [item["text"] for item in done["items"]] == ["last"]
    assert done["itemsView"] == "summary"
    assert done["startedAt"] <= done["completedAt"]


def test_the_client_message_id_is_echoed_and_stored(client):
    thread = client.thread()
    client.turn(thread, "hi", clientUserMessageId="mine")
    assert client.events("item/completed")[0]["item"]["clientId"] == "mine"
    assert client.turns(thread)[0]["items"][0]["clientId"] == "mine"


def test_steering_joins_the_turn_without_waiting_for_the_model(rig, client):
    thread = client.thread()
    turn, _ = hold(rig, client, thread)
    assert client.ask("turn/steer", threadId=thread, input=text("go left"), expectedTurnId=turn) == {"turnId": turn}
    assert client.finish(turn)["status"] == "completed"
    assert "go left" in rig.model.saw()
    (stored,) = client.turns(thread)
    assert prompts([stored]) == ["slow", "go left"]


def test_starting_a_turn_during_a_turn_steers_it(rig, client):
    thread = client.thread()
    turn, gate = hold(rig, client, thread)
    assert client.begin(thread, "also this")["id"] == turn
    gate.set()
    client.finish(turn)
    assert len(client.events("turn/started")) == 1
    assert "also this" in rig.model.saw()


def test_steer_and_interrupt_need_the_active_turn(rig, client):
    thread = client.thread()
    turn, gate = hold(rig, client, thread)
    steer = {"threadId": thread, "input": text("x"), "expectedTurnId": "other"}
    assert refusal(client, "turn/steer", **steer) == (-32600, f"expected active turn id `other` but found `{turn}`")
    wrong = f"expected active turn id other but found {turn}"
    assert refusal(client, "turn/interrupt", threadId=thread, turnId="other") == (-32600, wrong)
    gate.set()
    assert client.finish(turn)["status"] == "completed"
    assert refusal(client, "turn/steer", **steer) == (-32600, "no active turn to steer")
    assert refusal(client, "turn/interrupt", threadId=thread, turnId=turn) == (-32600, "no active turn to interrupt")


def test_an_interrupted_turn_keeps_its_prompt_and_the_thread_goes_on(rig, client):
    thread = client.thread()
    turn, _ = hold(rig, client, thread, "count sheep")
    assert client.ask("turn/interrupt", threadId=thread, turnId=turn) == {}
    done = client.finish(turn)
    assert (done["status"], done["error"]) == ("interrupted", None)
    client.turn(thread, "next")
    assert "count sheep" in rig.model.saw()
    assert [t["status"] for t in client.turns(thread)] == ["interrupted", "completed"]


def test_an_interrupted_tool_call_still_gets_an_output(rig, client):
    thread = client.thread()
    rig.model.will(call("exec_command", cmd="sleep 5"))
    turn = client.begin(thread, "wait")["id"]
    client.until(lambda m: m.get("method") == "item/started" and m["params"]["item"]["type"] == "commandExecution")
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    client.finish(turn)
    client.turn(thread, "next")
    kinds = [item["type"] for item in rig.model.requests[-1]["input"] if "call_id" in item]
    assert kinds == ["function_call", "function_call_output"]


@pytest.mark.parametrize(
    ("reply", "info"),
    [
        (500, "internalServerError"),
        (429, {"responseTooManyFailedAttempts": {"httpStatusCode": 429}}),
        (failure("insufficient_quota"), "usageLimitExceeded"),
    ],
    ids=["500", "429", "quota"],
)
def test_a_model_error_fails_the_turn_but_not_the_thread(rig, client, reply, info):
    thread = client.thread()
    rig.model.will(reply)
    turn = client.turn(thread, "hi")
    (event,) = client.events("error")
    assert (turn["status"], turn["error"]["codexErrorInfo"]) == ("failed", info)
    assert (event["willRetry"], event["turnId"], event["error"]) == (False, turn["id"], turn["error"])
    assert statuses(client) == ["active", "systemError"]
    assert client.turn(thread, "again")["status"] == "completed"


def test_a_broken_stream_is_retried_and_only_the_whole_message_is_kept(rig):
    rig.configure(retries=1)
    client = rig.start()
    thread = client.thread()
    rig.model.will(say("broken")[:-2], say("whole"))
    assert client.turn(thread, "hi")["status"] == "completed"
    (event,) = client.events("error")
    assert event["willRetry"] is True
    assert "responseStreamDisconnected" in event["error"]["codexErrorInfo"]
    assert [item["text"] for item in items(client.turns(thread), "agentMessage")] == ["whole"]


def test_oversized_input_is_refused_before_the_model_is_asked(rig, client):
    expected = "Input exceeds the maximum length of 1048576 characters."
    assert refusal(client, "turn/start", threadId=client.thread(), input=text("x" * (2**20 + 1))) == (-32602, expected)
    assert not rig.model.requests
