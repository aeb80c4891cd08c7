"""Whatever change is refused for want of a sync, the thread is as it was: in memory, on disk and for its model."""

import pytest

from tests.harness.rig import text
from tests.harness.steps import hold, listed, prompts, refusal, resumed, talk, with_one_turn

NOTE = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "REFUSED"}]}
CHANGES = {
    "turn/start": {"input": text("REFUSED"), "sandboxPolicy": {"type": "dangerFullAccess"}, "model": "REFUSED"},
    "thread/settings/update": {"model": "REFUSED"},
    "thread/inject_items": {"items": [NOTE]},
    "thread/goal/set": {"objective": "REFUSED", "status": "paused"},
    "thread/name/set": {"name": "REFUSED"},
    "thread/metadata/update": {"gitInfo": {"branch": "REFUSED"}},
    "thread/queue/add": {"clientUserMessageId": "q", "input": text("REFUSED")},
    "thread/resume": {"developerInstructions": "REFUSED"},
    "thread/rollback": {"numTurns": 1},
    "thread/compact/start": {},
    "thread/archive": {},
}


def everything(client, thread):
    asked = {"thread/read": {"includeTurns": True}, "thread/goal/get": {}, "thread/queue/list": {}}
    return [client.ask(method, threadId=thread, **params) for method, params in asked.items()]


def traces(rig):
    return [path for path in rig.home.rglob("*") if path.is_file() and b"REFUSED" in path.read_bytes()]


def test_no_refused_change_leaves_a_trace(rig, frail):
    thread, _ = talk(frail, "first", sandbox="read-only")
    before = everything(frail, thread)
    for method, params in CHANGES.items():
        frail.refused(method, threadId=thread, **params)
        assert (everything(frail, thread), traces(rig)) == (before, []), method
    frail.turn(thread, "second")
    assert "REFUSED" not in str(rig.model.requests[-1])
    frail.close()
    assert rig.start().ask("thread/resume", threadId=thread)["sandbox"]["type"] == "readOnly"


@pytest.mark.parametrize("method", ["turn/start", "thread/inject_items", "thread/goal/set", "thread/queue/add"])
def test_a_failed_sync_fails_the_running_turn_and_keeps_what_it_had_said(rig, frail, method):
    thread = frail.thread()
    turn, gate = hold(rig, frail, thread, "first")
    frail.refused(method, threadId=thread, **CHANGES[method])
    assert "failed to store" in frail.finish(turn)["error"]["message"]
    gate.set()
    frail.close()
    [stored] = resumed(rig, thread).turns(thread)
    assert ([item.get("text") for item in stored["items"]], traces(rig)) == ([None, "half"], [])


def test_a_thread_whose_first_turn_is_refused_is_not_stored(rig, frail):
    thread = frail.thread()
    frail.refused("turn/start", threadId=thread, input=text("REFUSED"))
    assert (listed(frail), list(rig.home.rglob("rollout-*"))) == ([], [])
    frail.turn(thread, "first")
    assert prompts(rig.start().turns(thread)) == ["first"]


def test_the_queue_goes_on_after_a_failed_sync(rig, frail):
    turn, gate = hold(rig, frail, thread := frail.thread(), "first")
    frail.ask("thread/queue/add", threadId=thread, clientUserMessageId="job", input=text("job"))
    frail.refused("thread/metadata/update", threadId=thread, gitInfo={"sha": "a"})
    assert frail.finish(turn)["status"] == "failed"
    assert frail.expect("turn/completed")["params"]["turn"]["status"] == "completed"
    gate.set()


def test_a_queued_turn_that_cannot_be_stored_is_warned_of_and_tried_again(rig, frail):
    earlier = rig.start()
    thread, _ = talk(earlier, "first")
    earlier.close()
    frail.ask("thread/queue/add", threadId=thread, clientUserMessageId="job", input=text("job"))
    (rig.root / "fail").touch()
    frail.ask("thread/resume", threadId=thread)
    assert "could not start: failed to store" in frail.expect("warning")["params"]["message"]
    frail.expect("turn/completed")
    assert prompts(frail.turns(thread)) == ["first", "job"]


def test_an_archive_that_is_bound_to_fail_leaves_the_turn_running(rig, client):
    turn, gate = hold(rig, client, thread := client.thread())
    (rig.home / "archived_sessions").touch()
    assert "archived_sessions is not a folder" in refusal(client, "thread/archive", threadId=thread)[1]
    gate.set()
    assert client.finish(turn)["status"] == "completed"
    assert client.ask("thread/loaded/list")["data"] == [thread]


def test_a_delete_that_fails_once_the_thread_is_closed_says_that_it_is(rig, frail):
    thread, _ = talk(frail, "first")
    listed(frail)  # Making the index takes a sync too.
    (rig.root / "fail").touch()
    refusal(frail, "thread/delete", threadId=thread)
    assert frail.events("thread/closed") == [{"threadId": thread}]
    assert prompts(frail.turns(thread)) == ["first"]


def test_a_thread_of_a_later_format_can_be_read_but_not_built_upon(rig, client):
    thread, path = with_one_turn(client)
    client.close()
    path.write_bytes(later := path.read_bytes().replace(b'"format":1', b'"format":2'))
    client = rig.start()
    for method in ("thread/resume", "thread/fork", "thread/goal/set", "thread/queue/add"):
        assert "stored in format 2" in refusal(client, method, threadId=thread, **CHANGES.get(method, {}))[1]
    assert (prompts(client.turns(thread)), path.read_bytes()) == (["first prompt"], later)
