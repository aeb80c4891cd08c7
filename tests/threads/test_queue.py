"""A thread's queue."""

import pytest

from tests.harness.hooking import hook, install
from tests.harness.rig import text
from tests.harness.steps import fork, hold, prompts, refusal, restart, resumed, talk


def add(client, thread, word):
    added = client.ask("thread/queue/add", threadId=thread, clientUserMessageId=word, input=text(word))
    return added["queuedSubmission"]["id"]


def waiting(client, thread):
    return [entry["input"][0]["text"] for entry in client.ask("thread/queue/list", threadId=thread)["data"]]


def turns_end(client, count):
    return [client.expect("turn/completed")["params"]["turn"]["status"] for _ in range(count)]


def test_entries_can_be_changed_and_then_run_in_order_even_past_a_failure(rig, client):
    thread = client.thread()
    _, gate = hold(rig, client, thread, "first")
    a, b, c = (add(client, thread, word) for word in "abc")
    assert add(client, thread, "a") == a
    client.ask("thread/queue/update", threadId=thread, queuedSubmissionId=a, input=text("A"))
    assert client.ask("thread/queue/delete", threadId=thread, queuedSubmissionId=b) == {"deleted": True}
    assert client.ask("thread/queue/delete", threadId=thread, queuedSubmissionId=b) == {"deleted": False}
    assert refusal(client, "thread/queue/reorder", threadId=thread, queuedSubmissionIds=[a, a])[0] == -32600
    client.ask("thread/queue/reorder", threadId=thread, queuedSubmissionIds=[c, a])
    assert refusal(client, "thread/queue/start", threadId=thread)[0] == -32600
    assert (waiting(client, thread), waiting(client, fork(client, thread))) == (["c", "A"], [])
    rig.model.will(400)
    gate.set()
    assert turns_end(client, 3) == ["completed", "failed", "completed"]
    add(client, thread, "a")  # It has been delivered.
    assert (prompts(client.turns(thread)), waiting(client, thread)) == (["first", "c", "A"], [])
    assert len(client.events("thread/queue/changed")) == 8


def test_entries_survive_a_kill_or_a_shutdown_and_a_resume_starts_them(rig):
    for stop in ("kill", "close"):
        client = rig.start()
        thread = client.thread()
        hold(rig, client, thread, "first")
        add(client, thread, "a")
        getattr(client, stop)()
        client = rig.start()
        add(client, thread, "b")
        assert waiting(client, thread) == ["a", "b"]
        client.ask("thread/resume", threadId=thread)
        turns_end(client, 2)
        assert prompts(client.turns(thread)) == ["first", "a", "b"]


def test_after_an_interrupt_entries_wait_for_start_through_a_restart_too(rig, client):
    thread = client.thread()
    turn, _ = hold(rig, client, thread, "first")
    _, b = add(client, thread, "a"), add(client, thread, "b")
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    client.kill()
    client = resumed(rig, thread)
    client.turn(thread, "by hand")
    assert waiting(client, thread) == ["a", "b"]
    client.ask("thread/queue/start", threadId=thread, queuedSubmissionId=b)
    turns_end(client, 2)
    add(client, thread, "at once")
    turns_end(client, 1)
    assert prompts(client.turns(thread)) == ["first", "by hand", "b", "a", "at once"]


def test_what_could_never_run_is_refused(rig, client):
    thread, _ = talk(client, "first")
    for given in ([], text("x" * (2 << 20)), [{"type": "image", "url": "file:///a.png"}]):
        refusal(client, "thread/queue/add", threadId=thread, clientUserMessageId="q", input=given)
    passing = client.thread(ephemeral=True)
    assert (
        "ephemeral"
        in refusal(client, "thread/queue/add", threadId=passing, clientUserMessageId="q", input=text("a"))[1]
    )
    assert "empty" in refusal(client, "thread/queue/start", threadId=thread)[1]
    assert "resume" in refusal(restart(rig, client), "thread/queue/start", threadId=thread)[1]


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_an_entry_stays_until_its_hook_has_judged_it(rig, stop):
    judge = "while [ -e slow ]; do sleep 0.02; done; if grep -q banned; then echo No. >&2; exit 2; fi"
    client = install(rig, UserPromptSubmit=[hook(judge)])
    (rig.workspace / "slow").touch()
    job = add(client, thread := client.thread(), "job")
    client.expect("hook/started")
    add(client, thread, "banned")
    assert "already started" in refusal(client, "thread/queue/delete", threadId=thread, queuedSubmissionId=job)[1]
    getattr(client.process, stop)()
    client.process.wait()
    (rig.workspace / "slow").unlink()
    client = resumed(rig, thread)
    turns_end(client, 2)
    assert (prompts(client.turns(thread)), waiting(client, thread)) == (["job"], [])
    assert len(client.events("thread/queue/changed")) == 2


def test_starting_an_entry_that_was_delivered_meanwhile_does_not_run_it_again(rig, client):
    turn, _ = hold(rig, client, thread := client.thread(), "first")
    add(client, thread, "job"), add(client, thread, "next")
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    client.finish(turn)
    by_hand = client.turn(thread, "job", clientUserMessageId="job")
    assert client.ask("thread/queue/start", threadId=thread)["turn"]["id"] == by_hand["id"]
    turns_end(client, 1)
    assert (prompts(client.turns(thread)), waiting(client, thread)) == (["first", "job", "next"], [])


def test_a_compaction_that_replaces_a_turn_does_not_hold_the_queue(rig, client):
    hold(rig, client, thread := client.thread(), "first")
    add(client, thread, "job")
    client.ask("thread/compact/start", threadId=thread)
    assert turns_end(client, 3) == ["interrupted", "completed", "completed"]
    assert prompts(client.turns(thread)) == ["first", "job"]
