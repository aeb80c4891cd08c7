"""A refused change leaves no trace, and no one request can stop or stall the server."""

import fcntl
import os
import threading

import pytest

from tests.harness.rig import items, say, text

pytestmark = pytest.mark.beyond


def prompts(client, thread):
    return [item["content"][0]["text"] for item in items(client.turns(thread), "userMessage")]


def test_settings_that_were_refused_do_not_come_back_at_a_resume(rig, frail):
    thread = frail.thread(sandbox="read-only")
    frail.turn(thread, "first")
    frail.refused("thread/settings/update", threadId=thread, sandboxPolicy={"type": "dangerFullAccess"})
    assert frail.turn(thread, "second")["status"] == "completed"
    frail.close()
    assert rig.start().ask("thread/resume", threadId=thread)["sandbox"]["type"] == "readOnly"


def test_a_steer_that_was_refused_is_not_in_the_history(rig, frail):
    thread = frail.thread()
    rig.model.will(say("working", gate := threading.Event()))
    turn = frail.begin(thread, "first")["id"]
    frail.expect("item/agentMessage/delta")
    frail.refused("turn/steer", threadId=thread, expectedTurnId=turn, input=text("refused"))
    gate.set()
    frail.finish(turn)
    assert prompts(frail, thread) == prompts(rig.start(), thread) == ["first"]


def test_a_revert_that_was_refused_drops_no_turn(rig, frail):
    thread = frail.thread()
    frail.refused("thread/revert", threadId=thread, beforeTurnId=frail.turn(thread, "first")["id"])
    assert prompts(frail, thread) == prompts(rig.start(), thread) == ["first"]


def test_a_warning_that_cannot_be_encoded_does_not_end_the_server(rig):
    (rig.home / "rules").mkdir()
    (rig.home / "rules" / os.fsdecode(b"caf\xe9.rules")).write_text("not a rule (\n")
    client = rig.start()
    thread = client.thread()
    assert client.ask("thread/loaded/list")["data"] == [thread]


def test_waiting_for_the_lock_folder_does_not_hold_up_an_interrupt(rig, client):
    thread = client.thread()
    rig.model.will(say("working", threading.Event()))
    turn = client.begin(thread, "go")["id"]
    client.expect("item/agentMessage/delta")
    with open(rig.home / "thread-writer-locks" / ".coordination.lock") as held:
        fcntl.flock(held, fcntl.LOCK_EX)  # As another server does when it is suspended while it tidies up.
        client.send("thread/start")
        client.ask("turn/interrupt", threadId=thread, turnId=turn)


def test_sigterm_does_not_wait_for_a_request_that_is_busy_in_a_worker(rig, client):
    """A held lock stands in for any long job, such as the first list of a large home."""
    thread = client.thread()
    client.turn(thread, "hello")
    with open(rig.home / "session_index.jsonl.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        client.send("thread/name/set", threadId=thread, name="A name")
        for _ in range(3):  # Time for that request to reach the lock.
            client.turn(client.thread(), "hello")
        client.process.terminate()
        client.process.wait(rig.timeout)


def test_a_turn_that_another_server_is_running_is_not_shown_as_interrupted(rig):
    first, second = rig.start(), rig.start()
    thread = first.thread()
    rig.model.will(say("working", gate := threading.Event()))
    first.begin(thread, "go")
    first.expect("item/agentMessage/delta")
    seen = [turn["status"] for turn in second.turns(thread)]
    gate.set()
    assert seen == ["inProgress"]
