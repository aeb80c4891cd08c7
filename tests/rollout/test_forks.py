"""Where a fork cuts its source, and what a revert leaves."""

import json
import shutil
import uuid

from tests.harness.rig import output, response, say
from tests.harness.steps import both_modes, fork, item_event, listed, refusal, restart, resumed, shell, talk
from tests.rollout.story import compact, context, marks, path_of


def said(text):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


@both_modes
def test_a_command_that_ends_after_its_turn_was_reverted_does_not_bring_it_back(rig, client, mode):
    thread, kept = talk(client, "[one]", historyMode=mode, persistExtendedHistory=True)
    rig.model.will(shell("until [ -e go ]; do sleep 0.01; done", yield_time_ms=0, login=False))
    client.ask("thread/revert", threadId=thread, beforeTurnId=client.turn(thread, "[two]")["id"])
    (rig.workspace / "go").touch()
    item_event(client, "item/completed", "commandExecution")
    assert [turn["id"] for turn in client.turns(fork(client, thread))] == kept


def test_items_injected_between_turns_go_with_the_later_cut_only(rig, client):
    thread, (first,) = talk(client, "[one]")
    client.ask("thread/inject_items", threadId=thread, items=[said("[injected]")])
    second = client.turn(thread, "[two]")["id"]
    assert context(rig, client, fork(client, thread, lastTurnId=first)) == ["one"]
    assert context(rig, client, fork(client, thread, beforeTurnId=second)) == ["one", "injected"]


def test_in_a_rollout_that_does_not_mark_turns_a_prompt_goes_with_its_turn(rig, client):
    thread = str(uuid.uuid4())
    header = {"id": thread, "timestamp": "2025-01-02T03:04:05.000Z", "cwd": "/", "model_provider": "scripted"}
    records = [("session_meta", header)]
    for prompt in ("[one]", "[two]"):
        records += [("response_item", said(prompt)), ("event_msg", {"type": "user_message", "message": prompt})]
    (folder := rig.home / "sessions/2025/01/02").mkdir(parents=True)
    lines = (json.dumps({"type": kind, "payload": payload}) + "\n" for kind, payload in records)
    (folder / f"rollout-2025-01-02T03-04-05-{thread}.jsonl").write_text("".join(lines))
    first, second = (turn["id"] for turn in client.ask("thread/resume", threadId=thread)["thread"]["turns"])
    assert context(rig, client, fork(client, thread, lastTurnId=first)) == ["one"]
    client.ask("thread/revert", threadId=thread, beforeTurnId=second)
    assert context(rig, client, fork(client, thread)) == ["one"]


def test_a_change_of_provider_outlasts_a_revert_in_a_fork_too(rig):
    rig.configure(tables=f'[model_providers.other]\nname = "OpenAI"\nbase_url = "{rig.model.url}/v1"')
    thread, (_, second) = talk(client := rig.start(), "one", "two")
    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread, modelProvider="other")
    client.ask("thread/revert", threadId=thread, beforeTurnId=second)
    rig.model.will(response(output({"type": "compaction", "encrypted_content": "[sealed]"})))
    compact(rig, client, thread)
    assert context(rig, client, fork(client, thread)) == ["sealed"]


def test_a_fork_that_is_refused_leaves_no_thread(client):
    thread, _ = talk(client, "one")
    servers = {"mcp_servers": {"dead": {"command": "/bin/false", "required": True}}}
    assert "dead" in refusal(client, "thread/fork", threadId=thread, config=servers)[1]
    assert listed(client) == [thread]


def test_the_path_of_an_older_copy_is_refused(rig, client):
    thread, _ = talk(client, "one")
    copy = shutil.copy(path_of(client, thread), rig.root)
    assert "stale path" in refusal(client, "thread/fork", threadId=thread, path=copy)[1]


def test_a_read_that_is_sent_before_a_revert_has_every_turn(client):
    thread, turns = talk(client, *[f"[p{number}]" for number in range(40)])
    requests = [("thread/read", {"includeTurns": True}), ("thread/revert", {"beforeTurnId": turns[5]})]
    sent = [{"id": method, "method": method, "params": {"threadId": thread, **more}} for method, more in requests]
    client.write("".join(json.dumps(request) + "\n" for request in sent).encode())
    assert len(marks(client.result("thread/read")["thread"]["turns"])) == 40


def test_after_a_revert_the_context_is_reported_as_smaller(rig, client):
    rig.model.will(say("ok", tokens=100), say("ok", tokens=5000))
    thread, (_, second) = talk(client, "one", "two")
    client.ask("thread/revert", threadId=thread, beforeTurnId=second)
    client.close()
    usage = resumed(rig, thread).expect("thread/tokenUsage/updated")["params"]["tokenUsage"]
    assert (usage["last"]["totalTokens"], usage["total"]["totalTokens"]) == (100, 5100)
