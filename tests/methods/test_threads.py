"""Starting, resuming, forking and unloading threads."""

import json

import pytest

from tests.harness.rig import items, say, text
from tests.harness.steps import both_modes, fork, hold, listed, prompts, refusal, restart, shell, talk
from tests.rollout.story import compact, context, marks, path_of

SETTINGS = ("model", "reasoningEffort", "cwd", "approvalPolicy", "sandbox")


def status_of(client, thread):
    return client.ask("thread/read", threadId=thread)["thread"]["status"]["type"]


def test_a_relative_folder_is_resolved_and_need_not_exist(rig, client):
    started = client.ask("thread/start", cwd="not/there")
    assert started["cwd"] == started["thread"]["cwd"] == str(rig.workspace / "not/there")


def test_a_start_that_makes_no_sense_is_refused_and_loads_nothing(client):
    unknown = refusal(client, "thread/start", modelProvider="x")
    assert unknown == (-32600, "failed to load configuration: Model provider `x` not found")
    both = refusal(client, "thread/start", permissions=":workspace", sandbox="read-only")
    assert both == (-32600, "`permissions` cannot be combined with `sandbox`")
    assert client.ask("thread/loaded/list")["data"] == []


@pytest.mark.parametrize("method", ["thread/inject_items", "thread/name/set", "thread/archive"])
def test_more_than_a_turn_makes_the_file_appear_but_does_not_list_it(rig, client, method):
    item = {"type": "message", "role": "developer", "content": []}
    client.ask(method, threadId=client.thread(), items=[item], name="Name")
    assert len(list(rig.home.rglob("rollout-*"))) == 1
    assert listed(client) == listed(client, archived=True) == []


def test_developer_instructions_outlast_a_compaction_and_new_ones_are_added_to_them(rig, client):
    thread, _ = talk(client, "hello", developerInstructions="[rules] and [seeded]")
    for given, expected in (
        (None, ["rules", "seeded"]),
        ("[rules]", ["rules", "seeded"]),
        ("[newer]", ["rules", "seeded", "newer"]),
        ("[newer]", ["rules", "seeded", "newer"]),
    ):
        client = restart(rig, client)
        client.ask("thread/resume", threadId=thread, developerInstructions=given)
        assert [mark for mark in context(rig, client, thread) if mark != "summary"] == expected
        compact(rig, client, thread)
        client.turn(thread, "go on")
        assert marks([item for item in rig.model.requests[-1]["input"] if item.get("role") == "developer"]) == expected


def test_new_instructions_reach_a_thread_that_is_loaded_and_outlast_a_revert(rig, client):
    thread, (_, turn) = talk(client, "one", "two")
    client.ask("thread/resume", threadId=thread, developerInstructions="[newer]")
    assert context(rig, client, thread) == ["newer"]
    client.ask("thread/revert", threadId=thread, beforeTurnId=turn)
    assert context(rig, client, thread) == context(rig, client, fork(client, thread)) == ["newer"]


def test_extended_history_can_be_asked_for_later_and_is_then_kept(rig, client):
    def commands_after_one_more(thread):
        rig.model.will(shell(":", login=False))
        client.turn(thread, "run it")
        return len(list(items(client.turns(thread), "commandExecution")))

    thread, _ = talk(client, "hello", historyMode="legacy")
    assert commands_after_one_more(fork(client, thread, persistExtendedHistory=True)) == 1
    assert commands_after_one_more(thread) == 0
    client.ask("thread/resume", threadId=thread, persistExtendedHistory=True)
    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread, persistExtendedHistory=False)
    assert commands_after_one_more(thread) == 1


def test_overrides_reload_a_loaded_thread_only_if_nobody_is_using_it(client):
    thread, _ = talk(client, "hello")
    assert client.ask("thread/resume", threadId=thread, model="other")["model"] == "scripted"
    client.ask("thread/unsubscribe", threadId=thread)
    refusal(client, "thread/resume", threadId=thread, modelProvider="x")
    assert status_of(client, thread) == "idle"
    assert client.ask("thread/resume", threadId=thread, model="other")["model"] == "other"


def test_resuming_can_embed_a_page_and_points_at_the_newest_entries(rig, client):
    thread, turns = talk(client, "one", "two", "three")
    path = str(path_of(client, thread))
    client = restart(rig, client)
    resumed = client.ask("thread/resume", threadId="", path=path, excludeTurns=True, initialTurnsPage={"limit": 2})
    assert (resumed["thread"]["id"], resumed["thread"]["turns"]) == (thread, [])
    assert prompts(resumed["initialTurnsPage"]["data"]) == ["three", "two"]
    page = client.ask("thread/turns/list", threadId=thread, cursor=resumed["turnsBackwardsCursor"])
    assert [turn["id"] for turn in page["data"]] == turns[::-1]
    page = client.ask(
        "thread/items/list", threadId=thread, cursor=resumed["itemsBackwardsCursor"], sortDirection="desc"
    )
    assert [entry["turnId"] for entry in page["data"][::2]] == turns[::-1]
    assert client.events("thread/tokenUsage/updated")[0]["turnId"] == turns[-1] and not client.events("thread/started")


def test_requests_sent_right_behind_a_resume_find_the_client_subscribed(rig, client):
    thread, _ = talk(client, *["again"] * 50)
    client.forget()
    for follower in ("turn/start", "thread/unsubscribe"):
        client = restart(rig, client)
        client.send("thread/resume", threadId=thread)
        answer = client.ask(follower, threadId=thread, input=text("at once"))
        if follower == "turn/start":
            assert client.expect("turn/started")["params"]["turn"]["id"] == answer["turn"]["id"]
        else:
            assert answer["status"] == "unsubscribed"
        client.forget()


def test_resuming_with_a_history_makes_a_new_thread_with_that_context(rig, client):
    assert refusal(client, "thread/resume", threadId="", history=[])[1] == "history must not be empty"
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "[given]"}]}
    thread = client.ask("thread/resume", threadId="", history=[item])["thread"]
    assert thread["turns"] == [] and context(rig, client, thread["id"]) == ["given"]


def test_a_thread_whose_provider_is_gone_is_still_listed_and_resumes_with_another(rig):
    rig.configure(tables=f'[model_providers.other]\nname = "Other"\nbase_url = "{rig.model.url}/v1"')
    client = rig.start()
    thread, _ = talk(client, "[hello]", modelProvider="other")
    rig.configure()
    client = restart(rig, client)
    assert listed(client) == [thread]
    refused = refusal(client, "thread/resume", threadId=thread)[1]
    assert refused.startswith("This chat uses model provider “other”, which is no longer configured.")
    client.ask("thread/resume", threadId=thread, modelProvider="scripted")
    assert context(rig, client, thread) == ["hello"]


@both_modes
@pytest.mark.parametrize("loaded", [True, False])
def test_a_fork_keeps_the_name_and_settings_is_listed_at_once_and_outlives_its_source(rig, client, mode, loaded):
    chosen = {"model": "chosen", "approvalPolicy": "untrusted", "sandbox": "workspace-write", "cwd": str(rig.root)}
    source = client.thread(historyMode=mode, baseInstructions="Be brief.", developerInstructions="[rules]", **chosen)
    client.turn(source, "[hello]", effort="high")
    client.ask("thread/name/set", threadId=source, name="Named")
    before = client.ask("thread/resume", threadId=source)
    client = client if loaded else restart(rig, client)
    forked = client.ask("thread/fork", threadId=source)
    assert [forked[key] for key in SETTINGS] == [before[key] for key in SETTINGS]
    assert forked["thread"]["turns"] == before["thread"]["turns"]
    client.ask("thread/delete", threadId=source)
    [shown] = client.ask("thread/list")["data"]
    assert (shown["forkedFromId"], shown["name"], shown["historyMode"]) == (source, "Named", mode)
    assert context(rig, client, shown["id"]) == ["rules", "hello"] and "Be brief." in json.dumps(rig.model.requests[-1])


@both_modes
def test_a_fork_is_refused_a_turn_that_is_unknown_or_running(rig, client, mode):
    thread, (first,) = talk(client, "one", historyMode=mode)
    running, gate = hold(rig, client, thread)
    for key in ("lastTurnId", "beforeTurnId"):
        missing = f"{key} 'x' was not found in the source thread" if mode == "legacy" else "turn not found: x"
        assert refusal(client, "thread/fork", threadId=thread, **{key: "x"}) == (-32600, missing)
    refused = refusal(client, "thread/fork", threadId=thread, lastTurnId=running)[1]
    assert refused == f"lastTurnId '{running}' identifies an in-progress turn"
    refused = refusal(client, "thread/fork", threadId=thread, lastTurnId=first, beforeTurnId=first)[1]
    assert refused == "`beforeTurnId` cannot be combined with `lastTurnId`"
    assert client.turns(fork(client, thread, beforeTurnId=first)) == []
    gate.set()
    assert client.finish(running)["status"] == "completed"


def test_an_ephemeral_fork_has_the_context_and_leaves_no_file(rig, client):
    thread, _ = talk(client, "[hello]")
    refused = refusal(client, "thread/fork", threadId=thread, ephemeral=True)[1]
    assert refused == "ephemeral paginated thread/fork requires `excludeTurns: true`"
    forked = client.ask("thread/fork", threadId=thread, ephemeral=True, excludeTurns=True)["thread"]
    assert (forked["path"], forked["ephemeral"]) == (None, True)
    assert context(rig, client, forked["id"]) == ["hello"]
    assert listed(client) == [thread] and not list(rig.home.rglob(f"*{forked['id']}*"))


@pytest.mark.parametrize("delay", [0, 1])
def test_a_thread_is_unloaded_once_it_is_idle_and_nobody_is_subscribed(rig, delay):
    rig.configure(top=f"thread_unload_delay_secs = {delay}")
    client = rig.start()
    thread, _ = talk(client, *["again"] * 20)
    client.forget()
    _, gate = hold(rig, client, thread)
    assert client.ask("thread/unsubscribe", threadId=thread)["status"] == "unsubscribed"
    assert status_of(client, thread) == "active"
    gate.set()
    assert client.expect("thread/closed")["params"] == {"threadId": thread}
    assert [event["status"]["type"] for event in client.events("thread/status/changed")][-2:] == ["idle", "notLoaded"]
    assert not client.events("turn/completed")
    assert client.ask("thread/unsubscribe", threadId=thread)["status"] == "notLoaded"
    assert refusal(client, "turn/start", threadId=thread, input=text("hi"))[1] == f"thread not found: {thread}"
    rig.model.will(say("[still]"))
    other = rig.start()  # The lock is free.
    assert other.ask("thread/resume", threadId=thread)["thread"]["turns"][-1]["status"] == "completed"
    other.turn(thread, "hello")
    assert context(rig, other, fork(other, thread)) == ["still"]


def test_an_id_in_capitals_names_the_same_thread(rig, client):
    thread, _ = talk(client, "one")
    client = restart(rig, client)
    assert client.ask("thread/resume", threadId=thread.upper())["thread"]["id"] == thread
    assert client.ask("hooks/list", threadId=thread.upper())["data"][0]["hooks"] == []


def test_a_resume_of_a_thread_in_use_drops_neither_a_provider_nor_a_restriction(rig):
    rig.configure(tables=f'[model_providers.other]\nbase_url = "{rig.model.url}/v1"')
    client = rig.start()
    thread, _ = talk(client, "hello")
    turn, gate = hold(rig, client, thread)
    assert "modelProvider" in refusal(client, "thread/resume", threadId=thread, modelProvider="other")[1]
    gate.set()
    client.finish(turn)
    changed = client.ask("thread/resume", threadId=thread, modelProvider="other", model="m", sandbox="read-only")
    assert (changed["modelProvider"], changed["sandbox"]["type"]) == ("other", "readOnly")
    rig.model.will(shell("touch made", login=False))
    client.turn(thread, "go")
    assert (rig.model.requests[-1]["model"], list(rig.workspace.iterdir())) == ("m", [])
