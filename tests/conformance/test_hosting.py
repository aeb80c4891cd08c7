"""What a host needs of the server: limits, search and the queue."""

import threading

import pytest

from tests.harness.rig import call, say, text

beyond = pytest.mark.beyond


@beyond
def test_a_turn_stops_at_its_limit_and_the_thread_goes_on(rig, client):
    rig.model.will(*(call("exec_command", cmd=f"echo {n}", login=False) for n in range(3)))
    thread = client.thread()
    turn = client.turn(thread, "go", limits={"requests": 3})
    assert (turn["status"], len(rig.model.requests)) == ("failed", 3) and "limit" in turn["error"]["message"]
    assert client.turn(thread, "go on")["status"] == "completed"


def test_search_finds_what_the_assistant_said(rig, client):
    thread = client.thread()
    rig.model.will(say("It is a Giraffe project."))
    client.turn(thread, "what is it?")
    found = client.ask("thread/search", searchTerm="giraffe")["data"]
    assert [(hit["thread"]["id"], hit["snippet"]) for hit in found] == [(thread, "It is a Giraffe project.")]


def test_a_queued_prompt_runs_as_the_next_turn(rig, client):
    thread, gate = client.thread(), threading.Event()
    rig.model.will(say("working", gate, "done"))
    running = client.begin(thread, "first")
    client.expect("item/agentMessage/delta")
    try:
        client.ask("thread/queue/add", threadId=thread, clientUserMessageId="q", input=text("second job"))
    finally:
        gate.set()
    client.finish(running["id"])
    assert client.expect("turn/completed")["params"]["turn"]["id"] != running["id"]
    assert "second job" in rig.model.saw()
