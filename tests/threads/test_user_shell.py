"""`thread/shellCommand`."""

import json

import pytest

from tests.harness.rig import items
from tests.harness.steps import both_modes, finished, hold, item_event, refusal, resumed
from tests.harness.tools import printed

WAITS = "echo ready; until [ -e go ]; do sleep 0.01; done; echo went"


def typed(client, thread, command, **params):
    """The id of the turn that it belongs to."""
    client.forget()
    client.ask("thread/shellCommand", threadId=thread, command=command, **params)
    return client.until(lambda m: m.get("method") == "item/started")["params"]["turnId"]


def newest(rig, count):
    return [item["content"][0]["text"] for item in rig.model.requests[-1]["input"][-count:]]


@both_modes
def test_it_is_a_turn_outside_the_sandbox_that_the_model_hears_of_later(rig, client, mode):
    thread = client.thread(sandbox="read-only", approvalPolicy="untrusted", historyMode=mode)
    assert client.finish(typed(client, thread, "echo hi | tee made; exit 3"))["status"] == "completed"
    [item] = finished(client, "commandExecution")
    assert (item["source"], item["exitCode"], item["aggregatedOutput"]) == ("userShell", 3, "hi\n")
    assert (rig.workspace / "made").exists() and not rig.model.requests
    client.kill()
    client = resumed(rig, thread)
    assert list(items(client.turns(thread), "commandExecution")) == ([item] if mode == "paginated" else [])
    client.turn(thread, "next")
    assert "code 3:\\necho hi | tee made; exit 3\\nOutput:\\nhi" in json.dumps(rig.model.requests[-1]["input"])


def test_a_prompt_that_comes_meanwhile_is_answered_after_it(rig, client):
    turn = typed(client, thread := client.thread(), WAITS)
    assert client.begin(thread, "and now?")["id"] == turn
    (rig.workspace / "go").touch()
    assert client.finish(turn)["items"][0]["type"] == "agentMessage"
    output, prompt = newest(rig, 2)
    assert "went" in output.partition("Output:")[2] and prompt == "and now?"


def test_beside_a_turn_it_is_an_item_of_that_turn(rig, client):
    turn, gate = hold(rig, client, thread := client.thread())
    assert typed(client, thread, "echo aside") == turn
    item_event(client, "item/completed", "commandExecution")
    gate.set()
    client.finish(turn)
    client.turn(thread, "next")
    assert "Output:\\naside" in json.dumps(rig.model.requests[-1]["input"])


@pytest.mark.parametrize("how", ["interrupt", "time-out", "terminate"])
def test_it_can_be_ended(rig, client, how):
    thread = client.thread()
    turn = typed(client, thread, WAITS, timeoutMs=0 if how == "time-out" else None)
    if how == "interrupt":
        client.ask("turn/interrupt", threadId=thread, turnId=turn)
    elif how == "terminate":
        printed(client, "ready")
        client.ask("thread/backgroundTerminals/clean", threadId=thread)
    assert client.finish(turn)["status"] == ("interrupted" if how == "interrupt" else "completed")
    assert [item["status"] for item in finished(client, "commandExecution")] == ["failed"]
    assert client.ask("thread/backgroundTerminals/list", threadId=thread)["data"] == []


@pytest.mark.parametrize(("command", "words"), [(" ", "must not be empty"), ("a\0", "NUL")])
def test_what_is_no_command_is_refused(client, command, words):
    assert words in refusal(client, "thread/shellCommand", threadId=client.thread(), command=command)[1]


def test_a_second_command_during_the_first_asks_no_model(rig, client):
    turn = typed(client, thread := client.thread(), WAITS)
    typed(client, thread, "echo second")
    item_event(client, "item/completed", "commandExecution")
    (rig.workspace / "go").touch()
    assert client.finish(turn)["status"] == "completed" and not rig.model.requests


def test_the_model_hears_of_one_that_was_interrupted_but_not_of_one_that_was_reverted(rig, client):
    turn = typed(client, thread := client.thread(), WAITS)
    printed(client, "ready")
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    client.finish(turn)
    client.forget()
    turn, gate = hold(rig, client, thread)
    typed(client, thread, WAITS + " REVERTED")
    client.ask("thread/revert", threadId=thread, beforeTurnId=turn)
    assert item_event(client, "item/completed", "commandExecution")["status"] == "failed"  # The revert has ended it.
    gate.set()
    client.turn(thread, "next")
    assert "ended before it had finished" in rig.model.saw() and "REVERTED" not in rig.model.saw()


def test_it_sees_what_the_users_terminal_sees(rig, client):
    for name in (".bashrc", ".zshrc"):
        (rig.root / name).write_text("alias greet='echo hello'")
    client.finish(typed(client, client.thread(config={"features": {"shell_snapshot": True}}), "greet"))
    assert finished(client, "commandExecution")[0]["aggregatedOutput"] == "hello\n"
