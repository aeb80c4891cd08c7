"""The life of a thread: start, resume, list, page, fork, revert, archive."""

import json
import time
from pathlib import Path

import pytest

from tests.harness.rig import call, say, text
from tests.harness.steps import both_modes, hold, listed, prompts, refusal, restart, talk

NOBODY = "01900000-0000-7000-8000-000000000000"


@pytest.mark.beyond
def test_a_thread_with_no_turn_yet_reads_as_empty(client):
    assert client.ask("thread/read", threadId=client.thread(), includeTurns=True)["thread"]["turns"] == []


def test_a_fork_reports_how_full_its_context_is(rig, client):
    rig.model.will(say("ok", tokens=1234))
    thread, _ = talk(client, "go")
    fork = client.ask("thread/fork", threadId=thread)["thread"]["id"]
    update = client.until(lambda m: m.get("method") == "thread/tokenUsage/updated" and m["params"]["threadId"] == fork)
    assert update["params"]["tokenUsage"]["total"]["totalTokens"] == 1234


def test_items_are_read_by_id_in_their_turns_order(rig, client):
    rig.model.will(call("exec_command", cmd="echo hi", login=False))
    thread, [first, second] = talk(client, "one", "two")
    entries = client.ask("thread/items/list", threadId=thread, turnId=first)["data"]
    ids = [entry["item"]["id"] for entry in entries]
    asked = {"threadId": thread, "turnId": first, "itemIds": [ids[1], "unknown", ids[0], ids[0]]}
    assert client.ask("thread/items/read", **asked)["data"] == entries[:2]
    for other in second, "unknown":
        assert client.ask("thread/items/read", **asked | {"turnId": other})["data"] == []
    for wrong in [], ["id"] * 101:
        assert (
            refusal(client, "thread/items/read", **asked | {"itemIds": wrong})[1] == "itemIds must contain 1 to 100 IDs"
        )
    legacy, _ = talk(client, "old", historyMode="legacy")
    assert refusal(client, "thread/items/read", **asked | {"threadId": legacy})[0] == -32601


def test_a_list_keeps_to_the_ids_that_it_is_given(client):
    wanted, _ = talk(client, "one")
    talk(client, "two")
    assert listed(client, includedThreadIds=[wanted]) == [wanted]
    assert listed(client, includedThreadIds=[]) == []
    assert refusal(client, "thread/list", includedThreadIds=[wanted] * 101)


def test_a_thread_is_announced_at_once_but_stored_at_its_first_turn(client):
    thread = client.ask("thread/start")["thread"]
    assert client.expect("thread/started")["params"]["thread"]["id"] == thread["id"]
    assert (thread["historyMode"], thread["status"]) == ("paginated", {"type": "idle"})
    assert not Path(thread["path"]).exists()
    assert listed(client) == []
    client.turn(thread["id"], "first words")
    assert Path(thread["path"]).exists()
    assert [t["preview"] for t in client.ask("thread/list")["data"]] == ["first words"]


def test_instructions_reach_the_model_once_even_after_a_restart(rig, client):
    thread, _ = talk(client, "hi", developerInstructions="DEV-RULE", baseInstructions="BASE-RULE")
    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread)
    client.turn(thread, "again")
    for request in rig.model.requests:
        assert json.dumps(request).count("BASE-RULE") == 1
        assert [i["role"] for i in request["input"] if "DEV-RULE" in json.dumps(i)] == ["developer"]


def test_an_ephemeral_thread_remembers_but_leaves_no_file(rig, client):
    thread, _ = talk(client, "secret", "again", ephemeral=True)
    assert "secret" in rig.model.saw()
    assert client.ask("thread/read", threadId=thread)["thread"]["path"] is None
    assert listed(client) == []
    assert not list(rig.home.rglob("rollout-*"))


def test_unknown_threads_are_refused_in_the_words_clients_match(client):
    missing = (-32600, f"no rollout found for thread id {NOBODY}")
    assert refusal(client, "thread/resume", threadId=NOBODY) == missing
    assert refusal(client, "thread/fork", threadId=NOBODY) == missing
    assert refusal(client, "thread/read", threadId=NOBODY) == (-32600, f"thread not loaded: {NOBODY}")
    assert refusal(client, "turn/start", threadId=NOBODY, input=text("x")) == (-32600, f"thread not found: {NOBODY}")


@both_modes
def test_reading_does_not_load_a_thread_and_resuming_restores_its_context(rig, client, mode):
    rig.model.will(say("a fine name"))
    thread, _ = talk(client, "my dog is Shadow", historyMode=mode)
    client = restart(rig, client)
    read = client.ask("thread/read", threadId=thread, includeTurns=True)["thread"]
    assert (read["status"]["type"], prompts(read["turns"])) == ("notLoaded", ["my dog is Shadow"])
    assert client.ask("thread/loaded/list")["data"] == []
    assert client.ask("thread/resume", threadId=thread)["thread"]["turns"] == read["turns"]
    client.turn(thread, "what is my dog called?")
    assert rig.model.saw().index("my dog is Shadow") < rig.model.saw().index("a fine name")


def test_resuming_restores_settings_unless_they_are_overridden(rig, client):
    thread, _ = talk(client, "hi", model="first-model", approvalPolicy="on-request", sandbox="read-only")
    client = restart(rig, client)
    kept = client.ask("thread/resume", threadId=thread, excludeTurns=True)
    assert (kept["model"], kept["approvalPolicy"], kept["sandbox"]["type"]) == ("first-model", "on-request", "readOnly")
    assert kept["thread"]["turns"] == []
    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread, model="second-model")
    client.turn(thread, "again")
    assert rig.model.requests[-1]["model"] == "second-model"


def test_resuming_mid_turn_rejoins_the_turn(rig, client):
    thread = client.thread()
    turn, gate = hold(rig, client, thread)
    joined = client.ask("thread/resume", threadId=thread)["thread"]
    assert joined["status"]["type"] == "active"
    assert [(t["id"], t["status"]) for t in joined["turns"]] == [(turn, "inProgress")]
    gate.set()
    assert client.finish(turn)["status"] == "completed"
    assert len(client.events("turn/started")) == 1


def test_items_read_after_a_restart_are_the_items_seen_live(rig, client):
    rig.model.will(call("exec_command", cmd="echo hi"), say("done"))
    thread, (turn,) = talk(client, "run it")
    live = [event["item"] for event in client.events("item/completed")]
    assert [item["type"] for item in live] == ["userMessage", "commandExecution", "agentMessage"]
    (stored,) = restart(rig, client).turns(thread)
    assert (stored["id"], stored["items"]) == (turn, live)


def test_threads_are_listed_newest_first_and_can_be_filtered(rig, client):
    (rig.workspace / "sub").mkdir()
    apples, _ = talk(client, "about apples")
    pears, _ = talk(client, "about pears", cwd=str(rig.workspace / "sub"))
    assert listed(client) == [pears, apples]
    assert listed(client, sortDirection="asc") == [apples, pears]
    assert listed(client, cwd=str(rig.workspace)) == [apples]
    assert listed(client, searchTerm="pear") == [pears]
    assert listed(client, modelProviders=["another"]) == []


@pytest.mark.beyond
def test_paging_the_list_skips_no_thread_made_in_the_same_second(client):
    threads = []
    for _ in range(4):
        threads.append(client.thread())
        time.sleep(0.002)  # Threads made in the same millisecond have no promised order.
    for thread in threads:
        client.turn(thread, "hi")
    pages = [client.ask("thread/list", limit=1)]
    while pages[-1]["nextCursor"]:
        pages.append(client.ask("thread/list", limit=1, cursor=pages[-1]["nextCursor"]))
    assert [t["id"] for page in pages for t in page["data"]] == threads[::-1]


@both_modes
def test_turns_page_newest_first_and_can_turn_around(client, mode):
    thread, turns = talk(client, "a", "b", "c", historyMode=mode)
    first = client.ask("thread/turns/list", threadId=thread, limit=2)
    second = client.ask("thread/turns/list", threadId=thread, limit=2, cursor=first["nextCursor"])
    assert [t["id"] for t in first["data"] + second["data"]] == turns[::-1]
    assert second["nextCursor"] is None
    back = client.ask("thread/turns/list", threadId=thread, sortDirection="asc", cursor=second["backwardsCursor"])
    assert [t["id"] for t in back["data"]] == turns


def test_items_page_oldest_first_across_turns_or_within_one(client):
    thread, (one, two) = talk(client, "a", "b")
    first = client.ask("thread/items/list", threadId=thread, limit=3)
    rest = client.ask("thread/items/list", threadId=thread, cursor=first["nextCursor"])
    assert [entry["turnId"] for entry in first["data"]] == [one, one, two]
    assert client.ask("thread/items/list", threadId=thread, turnId=two)["data"] == [first["data"][2], *rest["data"]]


@both_modes
def test_a_fork_shares_the_past_up_to_a_turn_and_none_of_the_future(rig, client, mode):
    parent, (kept, _) = talk(client, "shared past", "CUT-OFF", historyMode=mode)
    child = client.ask("thread/fork", threadId=parent, lastTurnId=kept)["thread"]
    assert (child["forkedFromId"], [t["id"] for t in child["turns"]]) == (parent, [kept])
    client.turn(child["id"], "only in the child")
    assert "shared past" in rig.model.saw()
    assert "CUT-OFF" not in rig.model.saw()
    assert prompts(client.turns(parent)) == ["shared past", "CUT-OFF"]


def test_reverting_drops_a_turn_and_all_later_ones_for_good(rig, client):
    thread, (_, second, _) = talk(client, "keep me", "drop me", "drop me too")
    assert client.ask("thread/revert", threadId=thread, beforeTurnId=second)["thread"]["id"] == thread
    assert client.expect("thread/reverted")["params"]["threadId"] == thread
    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread)
    client.turn(thread, "onwards")
    assert prompts(client.turns(thread)) == ["keep me", "onwards"]
    assert "keep me" in rig.model.saw()
    assert "drop me" not in rig.model.saw()


def test_archiving_unloads_and_hides_a_thread_until_it_is_unarchived(client):
    thread, _ = talk(client, "hi")
    client.ask("thread/archive", threadId=thread)
    assert client.expect("thread/archived")["params"]["threadId"] == thread
    assert (listed(client), listed(client, archived=True)) == ([], [thread])
    assert client.ask("thread/loaded/list")["data"] == []
    assert refusal(client, "thread/resume", threadId=thread)[1].startswith(f"session {thread} is archived.")
    client.ask("thread/unarchive", threadId=thread)
    assert client.expect("thread/unarchived")["params"]["threadId"] == thread
    assert prompts(client.ask("thread/resume", threadId=thread)["thread"]["turns"]) == ["hi"]


def test_deleting_removes_a_thread_and_its_file(rig, client):
    thread, _ = talk(client, "hi")
    client.ask("thread/delete", threadId=thread)
    assert client.expect("thread/deleted")["params"]["threadId"] == thread
    assert listed(client) == listed(client, archived=True) == []
    assert not list(rig.home.rglob(f"rollout-*{thread}*"))


def test_a_name_is_trimmed_announced_and_kept(rig, client):
    thread, _ = talk(client, "hi")
    client.ask("thread/name/set", threadId=thread, name="  Plans ")
    assert client.expect("thread/name/updated")["params"] == {"threadId": thread, "threadName": "Plans"}
    assert refusal(client, "thread/name/set", threadId=thread, name=" ") == (-32600, "thread name must not be empty")
    assert [t["name"] for t in restart(rig, client).ask("thread/list")["data"]] == ["Plans"]


def test_injected_items_reach_the_model_but_not_the_turns(rig, client):
    thread, _ = talk(client, "hi")
    note = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "slipped in"}]}
    client.ask("thread/inject_items", threadId=thread, items=[note])
    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread)
    client.turn(thread, "again")
    assert "slipped in" in rig.model.saw()
    assert prompts(client.turns(thread)) == ["hi", "again"]


def test_an_unsubscribed_thread_stays_loaded_for_a_while(client):
    thread, _ = talk(client, "hi")
    answers = [client.ask("thread/unsubscribe", threadId=t)["status"] for t in (thread, thread, NOBODY)]
    assert answers == ["unsubscribed", "notSubscribed", "notLoaded"]
    assert client.ask("thread/loaded/list")["data"] == [thread]
