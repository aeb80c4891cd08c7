"""Threads that the model starts itself."""

import json
import threading

from tests.harness.delegating import agent, first_child, play, spawn, wait
from tests.harness.rig import say
from tests.harness.steps import finished, item_event, outputs


def children(client):
    calls = [item for item in finished(client, "collabAgentToolCall") if item["tool"] == "spawnAgent"]
    return [child for item in calls for child in item["receiverThreadIds"]]


def turn_event(client, method, thread):
    return client.until(lambda m: m.get("method") == method and m["params"]["threadId"] == thread)["params"]["turn"]


def test_a_child_works_on_its_own_prompt_and_the_parent_gets_its_answer(rig, client):
    play(rig, delegate=[spawn("count"), wait], count=[say("forty-two")])
    parent = client.thread()
    client.turn(parent, "delegate")
    [child] = children(client)
    spawned, waited = finished(client, "collabAgentToolCall")
    assert (spawned["senderThreadId"], spawned["prompt"], waited["tool"]) == (parent, "count", "wait")
    assert waited["agentsStates"] == {child: {"status": "completed", "message": "forty-two"}}
    result = next(outputs(request)[1]["output"] for request in rig.model.requests if len(outputs(request)) == 2)
    assert json.loads(result) == {"status": {child: {"completed": "forty-two"}}, "timed_out": False}
    [childs_request] = [r for r in rig.model.requests if '"delegate"' not in json.dumps(r["input"])]
    assert childs_request["input"][-1]["content"][0]["text"] == "count"


def test_a_child_thread_names_its_parent_and_is_listed_only_on_request(rig, client):
    play(rig, delegate=[spawn("count"), wait])
    parent = client.thread()
    client.turn(parent, "delegate")
    [child] = children(client)
    thread = client.ask("thread/read", threadId=child)["thread"]
    origin = thread["source"]["subAgent"]["thread_spawn"]
    assert (thread["parentThreadId"], origin["parent_thread_id"], origin["depth"]) == (parent, parent, 1)
    assert [t["id"] for t in client.ask("thread/list")["data"]] == [parent]
    assert [t["id"] for t in client.ask("thread/list", parentThreadId=parent)["data"]] == [child]


def test_turns_of_children_and_grandchildren_carry_the_root_turn_id(rig, client):
    play(rig, delegate=[spawn("again"), wait], again=[spawn("count"), wait])
    root = client.turn(client.thread(config={"agents.max_depth": 2}), "delegate")
    assert root["rootTurnId"] == root["id"] and len(children(client)) == 2
    for thread in children(client):
        for turn in (turn_event(client, "turn/started", thread), turn_event(client, "turn/completed", thread)):
            assert turn["rootTurnId"] == root["id"] != turn["id"]
        assert [turn["rootTurnId"] for turn in client.turns(thread)] == [root["id"]]


def test_by_default_a_child_cannot_start_children(rig, client):
    play(rig, delegate=[spawn("again"), wait], again=[spawn("count")])
    client.turn(client.thread(), "delegate")
    [child] = children(client)
    assert turn_event(client, "turn/completed", child)["status"] == "completed"
    assert len(client.ask("thread/loaded/list")["data"]) == 2


def test_a_finished_child_counts_against_the_limit_until_it_is_closed(rig, client):
    def close(request):
        return agent("close_agent", target=first_child(request))

    play(rig, delegate=[spawn("first"), wait, spawn("too many"), close, spawn("second")])
    client.turn(client.thread(config={"agents.max_threads": 1}), "delegate")
    calls = finished(client, "collabAgentToolCall")
    assert [c["prompt"] for c in calls if c["tool"] == "spawnAgent" and c["receiverThreadIds"]] == ["first", "second"]


def test_interrupting_the_parent_leaves_its_child_running(rig, client):
    gate = threading.Event()
    play(rig, delegate=[spawn("count"), wait], count=[say("forty", gate, "-two")])
    parent = client.thread()
    turn = client.begin(parent, "delegate")
    item_event(client, "item/started", "collabAgentToolCall")
    [child] = item_event(client, "item/started", "collabAgentToolCall")["receiverThreadIds"]
    client.ask("turn/interrupt", threadId=parent, turnId=turn["id"])
    assert client.finish(turn["id"])["status"] == "interrupted"
    gate.set()
    assert turn_event(client, "turn/completed", child)["status"] == "completed"
