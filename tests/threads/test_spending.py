"""What a turn spends, and its limits."""

import json

from tests.support.delegating import play, spawn, wait
from tests.support.rig import call, say
from tests.support.steps import compact, hold, refusal, restart, shell, talk
from tests.support.tools import escalated


def totals(turn):
    return [(row["model"], row["requests"], row["totalTokens"], row["costUsd"]) for row in turn["usage"]]


def thread_total(client):
    return client.events("thread/tokenUsage/updated")[-1]["tokenUsage"]["total"]["totalTokens"]


def test_a_turn_counts_its_reviewers_requests_and_keeps_the_count(rig, client):
    thread = client.thread(sandbox="read-only", approvalPolicy="on-request", approvalsReviewer="auto_review")
    verdict = json.dumps({"outcome": "deny", "rationale": "No."})
    rig.model.will(escalated("true"), say(verdict, tokens=500), say("done", tokens=30))
    turn = client.turn(thread, "go")
    assert (totals(turn), thread_total(client)) == ([("scripted", 3, 540, None)], 540)
    assert restart(rig, client).turns(thread)[0]["usage"] == turn["usage"]


def test_a_remote_compaction_is_counted(rig):
    rig.configure(provider_name="OpenAI")
    client = rig.start()
    thread, _ = talk(client, "hello")
    item = {"type": "compaction", "encrypted_content": "abc"}
    rig.model.will([*say(tokens=700)[:1], {"type": "response.output_item.done", "item": item}, say(tokens=700)[-1]])
    assert (totals(compact(client, thread)), thread_total(client)) == ([("scripted", 1, 700, None)], 710)


def test_sub_agents_count_towards_the_limit_of_the_turn_that_spawned_them(rig, client):
    play(rig, delegate=[spawn("errand"), wait], errand=[shell(f"echo {n}", login=False) for n in range(20)])
    turn = client.turn(client.thread(), "delegate", limits={"requests": 5})
    assert "limit of 5 requests" in turn["error"]["message"]
    assert len(rig.model.requests) == turn["usage"][0]["requests"] == 5


def test_the_configured_limit_of_tokens_holds_unless_the_turn_gives_its_own(rig):
    rig.configure(top="max_turn_tokens = 15")
    client = rig.start()
    thread = client.thread()
    rig.model.will(*(shell(f"echo {n}", login=False) for n in range(5)))
    assert "limit of 15 tokens" in client.turn(thread, "go")["error"]["message"]
    assert len(rig.model.requests) == 2
    assert client.turn(thread, "go on", limits={"tokens": 1000})["status"] == "completed"


def test_a_limit_that_comes_with_a_steer_holds_for_the_running_turn(rig, client):
    thread = client.thread()
    turn, _ = hold(rig, client, thread)
    assert client.begin(thread, "and stop soon", limits={"requests": 1})["id"] == turn
    assert "limit of 1 requests" in client.finish(turn)["error"]["message"]


def test_a_sample_is_answered_from_the_context_and_leaves_only_its_tokens(rig, client):
    thread, [turn] = talk(client, "hello")
    asked = {"threadId": thread, "expectedTurnId": turn, "prompt": "A title?"}
    assert "latest finished turn" in refusal(client, "thread/sample", **asked | {"expectedTurnId": "other"})[1]
    rig.model.will(say("Greetings", tokens=100), call("exec_command", cmd="touch ran"))
    assert client.ask("thread/sample", **asked)["text"] == "Greetings"
    assert client.ask("thread/sample", **asked)["text"] is None
    first, sampled = rig.model.requests[:2]
    assert (sampled["tools"], sampled["input"][: len(first["input"])]) == (first["tools"], first["input"])
    client.turn(thread, "next")
    assert ("A title?" in rig.model.saw(), thread_total(client), list(rig.workspace.iterdir())) == (False, 130, [])
