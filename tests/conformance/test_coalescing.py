"""Deltas that wait are merged, and a client that comes back is caught up."""

import threading
import time
from pathlib import Path

import pytest

from tests.harness.rig import call, message, response, say, sse
from tests.harness.steps import soon

beyond = pytest.mark.beyond

DELTA = "item/agentMessage/delta"
APPROVAL = "item/commandExecution/requestApproval"
MERGED, BUDGET = 4096, 256 * 1024


def sizes(client):
    return [len(event["delta"].encode()) for event in client.events(DELTA)]


def streamed(client):
    return "".join(event["delta"] for event in client.events(DELTA))


def unread(rig, client, *replies):
    """Runs a turn whose output the client does not read until the turn is stored, or ten seconds pass."""
    started = client.ask("thread/start")["thread"]
    thread, rollout = started["id"], Path(started["path"])
    rig.model.will(*([b"".join(map(sse, reply))] for reply in replies))
    client.forget()
    client.reading.clear()
    request = client.send("turn/start", threadId=thread, input=[{"type": "text", "text": "go"}])
    soon(lambda: rollout.exists() and b"task_complete" in rollout.read_bytes(), 10)
    client.reading.set()
    client.finish(client.result(request)["turn"]["id"])


def away(rig, client, *pieces):
    """Streams the pieces to a thread that nobody watches. Returns it, its turn, and the gate to the last piece."""
    begin, end = threading.Event(), threading.Event()
    rig.model.will(say(begin, *pieces, end, "END"))
    thread = client.thread()
    turn = client.begin(thread, "go")["id"]
    client.ask("thread/unsubscribe", threadId=thread)
    begin.set()
    assert soon(lambda: rig.model.requests, rig.timeout), "the model was not asked"
    time.sleep(1.5)  # Nothing on the wire says when the server has read them all.
    client.forget()
    return thread, turn, end


@beyond
def test_waiting_deltas_are_merged_up_to_four_kibibytes_and_nothing_is_lost(rig, client):
    pieces = [f"é{n}🙂" for n in range(20_000)]
    unread(rig, client, say(*pieces))
    assert streamed(client) == "".join(pieces)
    assert len(sizes(client)) < 2_000 and max(sizes(client)) <= MERGED


def test_deltas_stay_with_their_own_item_and_between_its_start_and_end(rig, client):
    unread(rig, client, response(*message(*"a" * 3_000), *message(*"b" * 3_000)))
    texts, current = {}, None
    for event in client.log:
        if event.get("method") in ("item/started", "item/completed"):
            current = event["params"]["item"]["id"] if event["method"] == "item/started" else None
        elif event.get("method") == DELTA:
            assert event["params"]["itemId"] == current
            texts[current] = texts.get(current, "") + event["params"]["delta"]
    assert list(texts.values()) == ["a" * 3_000, "b" * 3_000]


def test_a_lone_delta_is_sent_at_once(rig, client):
    gate = threading.Event()
    rig.model.will(say("first", gate, "second"))
    client.begin(client.thread(), "go")
    assert client.expect(DELTA)["params"]["delta"] == "first"
    gate.set()
    assert client.expect(DELTA)["params"]["delta"] == "second"


@beyond
def test_a_returning_client_gets_what_it_missed_merged_and_then_the_rest(rig, client):
    thread, turn, end = away(rig, client, *["é"] * 2_049, "🙂")
    assert client.ask("thread/resume", threadId=thread, replay=True)["replay"] == {"complete": True}
    while not streamed(client).endswith("🙂"):  # Or the next delta could merge with one that still waits.
        client.expect(DELTA)
    end.set()
    client.finish(turn)
    assert len(client.events("turn/started")) == 1
    assert streamed(client) == "é" * 2_049 + "🙂END"
    assert sizes(client) == [MERGED, 6, 3]


def test_nothing_is_replayed_unless_asked_for(rig, client):
    thread, turn, end = away(rig, client, "missed")
    client.ask("thread/resume", threadId=thread)
    end.set()
    client.finish(turn)
    assert streamed(client) == "END"


@beyond
def test_only_the_newest_256_kibibytes_are_replayed(rig, client):
    chunks = [f"{n:08}" * (MERGED // 8) for n in range(65)]
    thread, turn, end = away(rig, client, *chunks)
    assert client.ask("thread/resume", threadId=thread, replay=True)["replay"] == {"complete": False}
    end.set()
    assert client.finish(turn)["items"][0]["text"] == "".join(chunks) + "END"
    assert streamed(client) == "".join(chunks[1:]) + "END"


@beyond
def test_a_delta_larger_than_the_budget_is_left_out_and_evicts_nothing(rig, client):
    thread, turn, end = away(rig, client, "retained", "x" * (BUDGET + 1), " text")
    assert client.ask("thread/resume", threadId=thread, replay=True)["replay"] == {"complete": False}
    end.set()
    client.finish(turn)
    assert len(client.events("turn/started")) == 1
    assert streamed(client) == "retained textEND"


@pytest.mark.parametrize("replay", [False, True])
def test_a_pending_approval_is_asked_again_once_when_a_client_returns(rig, client, replay):
    rig.model.will(call("exec_command", cmd="touch made"))
    thread = client.thread(approvalPolicy="untrusted")
    turn = client.begin(thread, "go")["id"]
    first = client.expect(APPROVAL)
    client.ask("thread/unsubscribe", threadId=thread)
    client.forget()
    client.ask("thread/resume", threadId=thread, replay=replay)
    again = client.expect(APPROVAL)
    client.write({"id": again["id"], "result": {"decision": "accept"}})
    client.finish(turn)
    assert client.events(APPROVAL) == [first["params"]]
    assert (rig.workspace / "made").exists()
