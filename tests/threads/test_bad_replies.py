"""Models that go round in circles, answer nothing, or write their calls as text."""

import pytest

from appserver.providers.apis.tags_in_text import is_written_call
from appserver.tools.loop_detection import STOP_AT, Repeats
from tests.harness.rig import call, response, say
from tests.harness.steps import outputs, shell

CALL = '{"name": "exec_command", "arguments": {"cmd": "ls"}}'


def responses_until_stopped(calls):
    repeats = Repeats()
    for count, (name, result) in enumerate(calls, 1):
        repeats.noted({"name": name, "arguments": "{}"}, f"Chunk ID: {count:x}\nWall time: 0.{count} seconds\n{result}")
        if repeats.end_response():
            return count
    return None


def test_only_calls_that_bring_nothing_new_are_a_circle():
    assert responses_until_stopped([("a", "same")] * 50) == STOP_AT
    assert responses_until_stopped([("a", "same"), ("b", "same")] * 50) == 2 * STOP_AT
    assert responses_until_stopped([("a", n) for n in range(50)]) is None
    assert (
        responses_until_stopped([call for n in range(50) for call in ((f"edit {n}", "ok"), ("test", "fails"))]) is None
    )


def test_a_repeated_command_is_noted_from_its_third_run_and_then_stopped(rig, client):
    rig.model.will(*(shell("echo same", login=False) for _ in range(STOP_AT)))
    assert "same call of exec_command" in client.turn(client.thread(), "go")["error"]["message"]
    noted = ["same call" in item["output"] for item in outputs(rig.model.requests[-1])]
    assert noted == [False, False, *[True] * (STOP_AT - 3)]


@pytest.mark.parametrize("text", [CALL, f"```json\n{CALL}\n```", f"<tool_call>\n{CALL}\n</tool_call>", f"[{CALL}]"])
def test_a_call_is_known_in_its_wrappings(rig, client, text):
    rig.model.will(say(text), say("better"))
    assert client.turn(client.thread(), "go")["items"][0]["text"] == "better"


def test_other_json_is_an_answer():
    others = ['{"name": "Ada"}', '{"name": "f", "arguments": [], "returns": "int"}', "[]", f"You could send {CALL}"]
    assert not any(map(is_written_call, others))


@pytest.mark.parametrize(("slip", "cause"), [(lambda: say(CALL), "call as text"), (response, "empty answer")])
def test_a_slip_is_tried_again_once_and_then_fails_the_turn(rig, client, slip, cause):
    thread = client.thread()
    rig.model.will(slip(), shell("true"), slip(), say("better"), slip(), slip())
    assert client.turn(thread, "one")["items"][0]["text"] == "better" and not client.events("warning")
    assert cause in client.turn(thread, "two")["error"]["message"] and len(rig.model.requests) == 6


def test_an_answer_outside_its_schema_is_asked_for_again_once(rig, client):
    thread = client.thread()
    schema = {"type": "object", "properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"maximum": 5}}}
    rig.model.will(say('{"n": 6}'), say('{"n": 5}'), say('```json\n{"n": 5}\n```'), say("[]"))
    assert client.turn(thread, "one", outputSchema=schema)["items"][0]["text"] == '{"n": 5}'
    assert "$.n: 6 is greater than the maximum of 5" in rig.model.saw()
    assert "not of type 'object'" in client.turn(thread, "two", outputSchema=schema)["error"]["message"]


def test_a_schema_that_refers_to_another_is_not_fetched(rig, client, serve):
    server = serve(lambda *request: {})
    rig.model.will(say("{}"))
    client.turn(client.thread(), "go", outputSchema={"$ref": f"{server.url}/schema"})
    assert not server.paths and "could not be checked" in client.events("warning")[-1]["message"]


def test_a_thread_is_warned_once_of_calls_that_fail_in_the_same_words(rig, client):
    thread = client.thread()
    for name in ("no_such_tool", "no_such_tool", "nor_this"):
        rig.model.will(call(name))
        client.turn(thread, "go")
    assert [warning["message"].split()[4] for warning in client.events("warning")] == ["no_such_tool", "nor_this"]
