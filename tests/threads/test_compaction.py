"""Compaction over the long run, and across restarts, forks and reverts."""

import json
import threading

import pytest

from tests.harness.rig import call, items, output, response, say, text
from tests.harness.steps import compact, fork, prompts, refusal, restart, resumed, shell, soon, talk

FULL = [{"type": "response.failed", "response": {"error": {"code": "context_length_exceeded", "message": "too long"}}}]
LIMIT = "model_auto_compact_token_limit = 50000"


def context(rig, client, thread):
    """What the model would be given next, without the prompt that asks."""
    client.turn(thread, "probe")
    return rig.model.requests[-1]["input"][:-1]


@pytest.mark.parametrize("window_known", [True, False])
def test_a_thousand_turns_fit_through_a_small_window(rig, window_known):
    window, refused = 6000, []

    def reply(body):
        if len(body) // 4 > window:
            refused.append(len(body))
            return FULL
        return say("answer " * 20, tokens=len(body) // 4)

    rig.model.default, rig.model.keep_requests = reply, False
    rig.configure(top=f"model_context_window = {window}" if window_known else "")
    client = rig.start()
    thread, asked = client.thread(), [f"question {number} " * 5 for number in range(1000)]
    for prompt in asked:
        client.forget()
        assert client.turn(thread, prompt)["status"] == "completed"
    turns = client.ask("thread/read", threadId=thread, includeTurns=True)["thread"]["turns"]
    client.forget()
    assert prompts(turns) == asked and len(list(items(turns, "agentMessage"))) == 1000
    assert 10 < len(list(items(turns, "contextCompaction"))) < 500 and bool(refused) != window_known


@pytest.mark.parametrize("provider", ["scripted", "OpenAI"])
def test_the_compacted_context_is_the_same_after_a_restart_a_fork_and_a_revert(rig, provider):
    rig.configure(provider_name=provider)
    client = rig.start()
    thread = client.thread(developerInstructions="HOUSE-RULES")
    sealed = response(output({"type": "compaction", "encrypted_content": "DIGEST"}))
    rig.model.will(shell("echo work"), say("OLD-ANSWER"), sealed if provider == "OpenAI" else say("DIGEST"))
    client.turn(thread, "first")
    compaction = compact(client, thread)["id"]
    copy = fork(client, thread)
    after = context(rig, client, thread)
    assert "DIGEST" in json.dumps(after) and "OLD-ANSWER" not in json.dumps(after)
    assert context(rig, client, copy) == after

    client = restart(rig, client)
    probe = client.ask("thread/resume", threadId=thread)["thread"]["turns"][-1]["id"]
    client.ask("thread/revert", threadId=thread, beforeTurnId=probe)
    assert context(rig, client, thread) == after
    client.ask("thread/revert", threadId=thread, beforeTurnId=compaction)
    before = context(rig, client, thread)
    assert before[:-1] == rig.model.requests[1]["input"] and "OLD-ANSWER" in json.dumps(before[-1])


def test_instructions_are_rebuilt_just_before_the_last_prompt_even_after_a_restart(rig, client):
    (rig.workspace / "AGENTS.md").write_text("PROJECT-RULES")
    thread = client.thread(developerInstructions="HOUSE-RULES")
    for prompt in ("FIRST", "SECOND"):
        client.turn(thread, prompt)
    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread, developerInstructions="NEW-RULES")
    rig.model.will(say("SUMMARY-ONE"), say("SUMMARY-TWO"))
    for _ in range(2):
        compact(client, thread)
    seen = json.dumps(context(rig, client, thread))
    expected = ["FIRST", "HOUSE-RULES", "NEW-RULES", "PROJECT-RULES", "SECOND", "SUMMARY-TWO"]
    assert sorted(expected, key=seen.index) == expected and {seen.count(word) for word in expected} == {1}
    assert "SUMMARY-ONE" not in seen


@pytest.mark.parametrize("ending", ["failure", "interrupt", "kill"])
def test_a_prompt_that_waits_for_a_compaction_is_kept_however_that_ends(rig, ending):
    rig.configure(top=LIMIT)
    client = rig.start()
    thread = client.thread()
    rig.model.will(say("OLD-ANSWER", tokens=60_000), 400 if ending == "failure" else say(threading.Event()))
    client.turn(thread, "one")
    turn = client.begin(thread, "two")["id"]
    assert soon(lambda: len(rig.model.requests) == 2, rig.timeout)
    if ending == "interrupt":
        client.ask("turn/interrupt", threadId=thread, turnId=turn)
    if ending != "kill":
        assert client.finish(turn)["status"] == ("failed" if ending == "failure" else "interrupted")
    client.kill()
    client = resumed(rig, thread)
    assert client.turn(thread, "three")["status"] == "completed"
    assert prompts(client.turns(thread)) == ["one", "two", "three"]
    assert "OLD-ANSWER" in rig.model.saw(2) and rig.model.saw().count('"two"') == 1


def test_a_steer_during_a_mid_turn_compaction_waits_for_the_next_response(rig):
    rig.configure(top=LIMIT)
    client = rig.start()
    thread, gate = client.thread(), threading.Event()
    rig.model.will(response(call("exec_command", cmd="true")[1], tokens=60_000), say(gate, "SUMMARY"))
    turn = client.begin(thread, "go")["id"]
    assert soon(lambda: len(rig.model.requests) == 2, rig.timeout)
    client.ask("turn/steer", threadId=thread, expectedTurnId=turn, input=text("STEER"))
    gate.set()
    client.finish(turn)
    assert ["STEER" in rig.model.saw(n) for n in range(4)] == [False, False, False, True]


def test_a_manual_compaction_takes_no_input(rig, client):
    thread = client.thread()
    rig.model.will(say(threading.Event()))
    client.ask("thread/compact/start", threadId=thread)
    turn = client.expect("turn/started")["params"]["turn"]
    assert turn["rootTurnId"] == turn["id"]
    steer = refusal(client, "turn/steer", threadId=thread, expectedTurnId=turn["id"], input=text("x"))
    assert steer == (-32600, "cannot steer a compact turn")
    assert refusal(client, "turn/start", threadId=thread, input=text("x"))[0] == -32603


@pytest.mark.parametrize(("reply", "compactions"), [(say("SUMMARY"), 1), (400, 0)], ids=["works", "fails"])
def test_a_compaction_after_the_work_cannot_fail_the_turn(rig, reply, compactions):
    rig.configure(top="model_context_window = 100000\nmodel_post_turn_compact_threshold_percent = 50")
    client = rig.start()
    thread = client.thread()
    rig.model.will(say("answer", tokens=48_000), reply)
    turn = client.turn(thread, "hi")
    assert (turn["status"], turn["items"][0]["text"], client.events("error")) == ("completed", "answer", [])
    assert len(list(items(client.turns(thread), "contextCompaction"))) == compactions


def test_usage_after_a_compaction_is_the_size_of_the_new_context(rig, client):
    thread = client.thread()
    rig.model.will(say("answer", tokens=90_000), say("SUMMARY", tokens=5_000))
    client.turn(thread, "hi")
    compact(client, thread)
    usage = client.events("thread/tokenUsage/updated")[-1]["tokenUsage"]
    assert usage["total"]["totalTokens"] == 95_000 and 100 < usage["last"]["totalTokens"] < 2_000


def test_a_steer_gets_through_even_if_every_response_fills_the_context(rig, client):
    thread = client.thread(config={"model_auto_compact_token_limit": 5000})
    busy = response(call("get_goal")[1], tokens=6000)
    rig.model.default = lambda body: busy if json.loads(body)["tools"] and b"STEER" not in body else say("ok")
    turn = client.begin(thread, "go")["id"]
    client.ask("turn/steer", threadId=thread, expectedTurnId=turn, input=text("STEER"))
    assert client.finish(turn)["status"] == "completed"


def test_prompts_that_begin_with_a_tag_of_the_users_own_are_kept(rig, client):
    thread, _ = talk(client, "<goal>Port it</goal>", "<review>the diff</review>")
    compact(client, thread)
    client.turn(thread, "next")
    assert "Port it" in rig.model.saw() and "the diff" in rig.model.saw()


def test_instructions_given_at_a_resume_are_told_once_after_it(rig, client):
    client.ask("thread/name/set", threadId=(thread := client.thread()), name="So that it has a file")
    client.ask("thread/resume", threadId=thread, developerInstructions="Be terse.")
    client.turn(thread, "one")
    compact(client, thread)
    client.turn(thread, "two")
    assert rig.model.saw().count("Be terse.") == 1


def test_requests_name_their_context_window_which_a_revert_brings_back(rig, client):
    thread, _ = talk(client, "one")
    compaction = compact(client, thread)["id"]
    client.close()
    (client := resumed(rig, thread)).turn(thread, "two")
    client.ask("thread/revert", threadId=thread, beforeTurnId=compaction)
    client.turn(thread, "three")
    windows = [request["client_metadata"]["x-codex-window-id"] for request in rig.model.requests]
    assert windows == [f"{thread}:{number}" for number in (0, 0, 1, 0)]


@pytest.mark.parametrize(
    "item",
    [
        {"type": "message", "role": "developer", "content": []},
        {"type": "unheard_of"},
        {"type": "compaction", "encrypted_content": ""},
    ],
)
def test_an_answer_of_the_compact_endpoint_with_nothing_in_it_loses_nothing(rig, item):
    rig.configure(features="remote_compaction_v2 = false", provider_name="OpenAI")
    rig.model.compacted = {"output": [item]}
    thread, _ = talk(client := rig.start(), "remember me")
    assert "Remote compaction failed" in compact(client, thread)["error"]["message"]
    client.turn(thread, "next")
    assert "remember me" in rig.model.saw()
