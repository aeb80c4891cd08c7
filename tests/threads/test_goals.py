"""Goals that start turns."""

import json
import threading
from pathlib import Path

from tests.harness.rig import call, response, say
from tests.harness.steps import fork, hold, refusal, restart, soon, told

DONE = call("update_goal", status="complete")


def goal(client, thread):
    return client.ask("thread/goal/get", threadId=thread)["goal"]


def reaches(client, status):
    client.until(lambda m: m.get("method") == "thread/goal/updated" and m["params"]["goal"]["status"] == status)


def test_three_empty_replies_block_a_goal(rig, client):
    rig.model.default = lambda body: response()
    client.ask("thread/goal/set", threadId=client.thread(), objective="Sing")
    reaches(client, "blocked")
    assert len(rig.model.requests) == 3


def test_a_spent_quota_is_told_apart(rig, client):
    rig.model.will([{"type": "response.failed", "response": {"error": {"code": "insufficient_quota"}}}])
    thread = client.thread()
    client.ask("thread/goal/set", threadId=thread, objective="Sing")
    client.expect("turn/completed")
    assert goal(client, thread)["status"] == "usageLimited"


def test_an_interrupted_goal_waits_and_goes_on_at_a_resume_but_not_in_a_fork(rig, client):
    thread = client.thread()
    rig.model.will(say("so far", threading.Event()), DONE)
    client.ask("thread/goal/set", threadId=thread, objective="Sing")
    turn = client.expect("item/agentMessage/delta")["params"]["turnId"]
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    client.finish(turn)
    assert goal(client, fork(client, thread)) is None
    client = restart(rig, client)
    assert goal(client, thread)["status"] == "active" and len(rig.model.requests) == 1
    client.ask("thread/resume", threadId=thread)
    done = client.expect("turn/completed")["params"]["turn"]
    assert goal(client, thread)["status"] == "complete" and done["rootTurnId"] == done["id"]


def test_a_new_objective_reaches_the_running_turn(rig, client):
    thread = client.thread()
    turn, gate = hold(rig, client, thread)
    rig.model.will(DONE)
    client.ask("thread/goal/set", threadId=thread, objective="NEW-AIM")
    gate.set()
    client.finish(turn)
    assert "NEW-AIM" in rig.model.saw(1) and len(client.turns(thread)) == 1


def test_the_model_creates_a_goal_but_not_over_an_unfinished_one(rig, client):
    thread = client.thread()
    rig.model.will(call("create_goal", objective="First", token_budget=500), call("create_goal", objective="Second"))
    rig.model.will(call("get_goal"), DONE)
    client.turn(thread, "set a goal")
    created, refused, read, _ = (item["output"] for item in rig.model.requests[-1]["input"] if "output" in item)
    assert json.loads(created)["remainingTokens"] == 500 and "unfinished" in refused
    assert json.loads(read)["goal"]["objective"] == "First" and json.loads(told(rig))["goal"]["status"] == "complete"


def test_plan_mode_starts_no_turn_and_ephemeral_threads_have_no_goal(rig, client):
    thread = client.thread()
    client.turn(thread, "plan", collaborationMode={"mode": "plan", "settings": {"model": "scripted"}})
    client.ask("thread/goal/set", threadId=thread, objective="Sing")
    client.turn(thread, "more")
    assert len(rig.model.requests) == 2
    assert "ephemeral" in refusal(client, "thread/goal/get", threadId=client.thread(ephemeral=True))[1]


def test_an_interrupt_holds_a_goal_whenever_it_lands(rig, client):
    for _ in range(8):
        thread = client.thread()
        client.ask("thread/goal/set", threadId=thread, objective="Sing")
        client.until(lambda m, t=thread: m.get("method") == "item/completed" and m["params"]["threadId"] == t)
        client.ask("turn/interrupt", threadId=thread, turnId="")
        client.forget()
        client.turn(client.thread(), "meanwhile")
        for started in client.events("turn/started"):
            if started["threadId"] == thread:  # It was being stored when the interrupt came.
                assert client.finish(started["turn"]["id"])["status"] == "interrupted"
        assert client.ask("thread/read", threadId=thread)["thread"]["status"] == {"type": "idle"}


def test_a_response_is_charged_even_if_its_tools_are_interrupted(rig, client):
    rig.model.will(response(call("exec_command", cmd="sleep 60")[1], tokens=5000))
    thread = client.ask("thread/start")["thread"]
    client.ask("thread/goal/set", threadId=thread["id"], objective="Sing", tokenBudget=1000)
    turn = client.expect("turn/started")["params"]["turn"]["id"]
    assert soon(lambda: "token_count" in Path(thread["path"]).read_text(), rig.timeout)
    client.ask("turn/interrupt", threadId=thread["id"], turnId=turn)
    client.finish(turn)
    assert (goal(client, thread["id"])["status"], goal(client, thread["id"])["tokensUsed"]) == ("budgetLimited", 5000)


def test_a_compaction_restates_the_goal_once(rig, client):
    thread = client.thread(config={"model_auto_compact_token_limit": 50_000})
    rig.model.will(say("one"), say("two"), response(call("get_goal")[1], tokens=60_000), say("SUMMARY"), DONE)
    client.ask("thread/goal/set", threadId=thread, objective="THE-AIM")
    reaches(client, "complete")
    assert [rig.model.saw(n).count("THE-AIM") for n in (2, 4)] == [3, 1]


def test_a_goal_is_charged_up_to_the_response_that_completes_it_and_lists_its_thread(rig, client):
    rig.model.will(response(call("update_goal", status="complete")[1], tokens=10), say("done", tokens=5000))
    client.ask("thread/goal/set", threadId=(thread := client.thread()), objective="Sing")
    client.expect("turn/completed")
    assert client.ask("thread/goal/get", threadId=thread)["goal"]["tokensUsed"] == 10
    client.close()
    assert [listed["preview"] for listed in rig.start().ask("thread/list")["data"]] == ["Sing"]
