"""What a turn spends, and its limits."""

import json
import threading

from tests.harness.delegating import agent, first_child, play, spawn, wait
from tests.harness.rig import call, say
from tests.harness.steps import compact, hold, refusal, restart, resumed, shell, talk
from tests.harness.tools import escalated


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
    client = restart(rig, client)
    assert client.ask("thread/turns/list", threadId=thread, includeUsage=True)["data"][-1]["usage"] == turn["usage"]
    assert "usage" not in client.turns(thread)[0]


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


def test_input_for_a_running_sub_agent_brings_the_senders_limit(rig, client):
    gate = threading.Event()

    def send(request):
        return agent("send_input", target=first_child(request), message="more")

    errands = [shell(f"echo {n}", login=False) for n in range(20)]
    play(rig, go=[spawn("child")], child=[say("half", gate)], again=[send], more=errands)
    client.turn(thread := client.thread(), "go")
    child = client.until(lambda m: m.get("params", {}).get("delta") == "half")["params"]
    client.turn(thread, "again", limits={"requests": 4})
    gate.set()
    assert "limit of 4 requests" in client.finish(child["turnId"])["error"]["message"]
    assert len(rig.model.requests) == 3 + 4


def goal_is_blocked(message):
    return message.get("method") == "thread/goal/updated" and message["params"]["goal"]["status"] == "blocked"


def test_a_goal_that_the_model_makes_spends_from_the_limit_of_that_turn_until_a_client_sets_it(rig, client):
    rig.model.will(call("create_goal", objective="go on"))
    client.turn(thread := client.thread(), "go", limits={"requests": 4})
    client.until(goal_is_blocked)
    assert len(rig.model.requests) == 4
    rig.model.will(call("update_goal", status="complete"))
    client.forget()
    client.ask("thread/goal/set", threadId=thread, status="active")
    client.expect("turn/started")
    assert client.finish(client.events("turn/started")[0]["turn"]["id"])["status"] == "completed"


def test_the_limit_on_such_a_goal_outlives_the_server(rig, client):
    gate = threading.Event()
    rig.model.will(call("create_goal", objective="go on"), say("ok"), say("half", gate))
    client.turn(thread := client.thread(), "go", limits={"requests": 5})
    client.until(lambda m: m.get("params", {}).get("delta") == "half")
    client.close()
    resumed(rig, thread).until(goal_is_blocked)
    assert len(rig.model.requests) == 5
    gate.set()
