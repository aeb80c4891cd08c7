"""Reverting, rolling back and injecting."""

import pytest

from tests.harness.rig import say
from tests.harness.steps import both_modes, fork, hold, listed, prompts, refusal, resumed, talk
from tests.rollout.story import compact, context, marks


def said(words):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": words}]}


@both_modes
def test_a_revert_interrupts_the_turn_keeps_the_thread_as_it_was_and_leaves_forks_alone(rig, client, mode):
    thread, (_, second) = talk(client, "[one]", "[two]", historyMode=mode)
    before, forked = client.ask("thread/read", threadId=thread)["thread"], fork(client, thread)
    running, gate = hold(rig, client, thread, "[three]", model="other", effort="low")
    assert refusal(client, "thread/revert", threadId=thread, beforeTurnId="x") == (-32600, "turn not found: x")
    after = client.ask("thread/revert", threadId=thread, beforeTurnId=second)["thread"]
    gate.set()
    assert client.finish(running)["status"] == "interrupted"
    assert client.expect("thread/reverted")["params"] == {"threadId": thread}
    assert [after[key] for key in ("path", "createdAt", "turns")] == [before["path"], before["createdAt"], []]
    assert context(rig, client, forked) == ["one", "two"]
    client.kill()
    assert context(rig, resumed(rig, thread), thread) == ["one"]
    assert (rig.model.requests[-1]["model"], rig.model.requests[-1]["reasoning"]["effort"]) == ("other", "low")


@both_modes
def test_reverting_a_compaction_brings_back_what_it_had_dropped(rig, client, mode):
    rig.model.will(say("[answer]"))
    thread, _ = talk(client, "[one]", historyMode=mode)
    turn = compact(rig, client, thread)
    assert context(rig, client, thread) == ["one", "summary"]
    client.ask("thread/revert", threadId=thread, beforeTurnId=turn)
    assert context(rig, client, thread) == ["one", "answer"]


@both_modes
def test_a_rollback_drops_so_many_turns_or_all_that_there_are(rig, client, mode):
    thread, _ = talk(client, "[one]", "[two]", "[three]", historyMode=mode, developerInstructions="[rules]")
    assert refusal(client, "thread/rollback", threadId=thread, numTurns=0)[1] == "numTurns must be >= 1"
    assert prompts(client.ask("thread/rollback", threadId=thread, numTurns=2)["thread"]["turns"]) == ["[one]"]
    for _ in range(2):
        assert client.ask("thread/rollback", threadId=thread, numTurns=9)["thread"]["turns"] == []
    assert listed(client) == [thread]
    assert client.ask("thread/read", threadId=thread)["readState"]["firstUnread"] is None
    assert context(rig, client, thread) == ["rules"]


def test_a_prompt_that_was_reverted_can_be_sent_again_under_its_client_id(client):
    thread = client.thread()
    first = client.turn(thread, "hello", clientUserMessageId="mine")["id"]
    client.ask("thread/revert", threadId=thread, beforeTurnId=first)
    assert client.turn(thread, "hello", clientUserMessageId="mine")["id"] != first


def test_items_injected_during_a_turn_follow_the_reply_and_cause_one_more_request(rig, client):
    thread = client.thread()
    turn, gate = hold(rig, client, thread, "[prompt]")
    client.ask("thread/inject_items", threadId=thread, items=[said("[injected]"), {"type": "novelty", "note": "[no]"}])
    gate.set()
    client.finish(turn)
    *_, reply, last = rig.model.requests[1]["input"]
    assert (reply["content"][0]["text"], last) == ("half done", said("[injected]")) and len(rig.model.requests) == 2
    assert marks(client.turns(thread)) == ["prompt"]


def test_bad_items_are_refused_and_none_of_them_is_stored(rig, client):
    thread = client.thread()
    assert refusal(client, "thread/inject_items", threadId=thread, items=[])[1] == "items must not be empty"
    refused = refusal(client, "thread/inject_items", threadId=thread, items=[said("[good]"), {"type": "message"}])
    assert refused == (-32600, "items[1] is not a valid response item: missing field `role`")
    assert context(rig, client, thread) == []


@pytest.mark.parametrize("part", [{}, {"type": "text", "text": "hi"}, {"type": "input_text"}, {"type": "input_image"}])
def test_a_part_that_a_provider_would_refuse_is_not_injected(client, part):
    thread = client.thread()
    for item in ({"type": "message", "role": "user"}, {"type": "function_call_output", "call_id": "c"}):
        given = [item | {"content": [part], "output": [part]}]
        assert "items[0] is not a valid" in refusal(client, "thread/inject_items", threadId=thread, items=given)[1]
