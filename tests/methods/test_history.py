"""Reading threads, and what is said of one that cannot be used."""

import pytest

from tests.harness.rig import call, text
from tests.harness.steps import both_modes, hold, prompts, refusal, talk

UNKNOWN = "019b7ca9-8c88-7000-8000-00000000dead"
ITEM = {"type": "message", "role": "user", "content": []}
# Enough for any of the requests below.
PARAMS = {"input": text("hi"), "expectedTurnId": "t", "turnId": "t", "items": [ITEM], "name": "n", "includeTurns": True}
NO_ROLLOUT = "no rollout found for thread id {}"
NO_ITEMS = (-32601, "thread/items/list is not supported yet")
NOT_YET = "thread {} is not materialized yet; %s is unavailable before first user message"
LOADED_ONLY = "turn/start turn/steer turn/interrupt thread/revert thread/inject_items"

REFUSALS = {
    "unknown": {
        LOADED_ONLY: "thread not found: {}",
        "thread/resume thread/fork thread/archive thread/delete thread/name/set": NO_ROLLOUT,
        "thread/read thread/turns/list": "thread not loaded: {}",
        "thread/unarchive": "no archived rollout found for thread id {}",
        "thread/items/list": NO_ITEMS,
    },
    "no file yet": {
        "thread/resume thread/fork": NO_ROLLOUT,
        "thread/turns/list": NOT_YET % "thread/turns/list",
        "thread/items/list": NO_ITEMS,
    },
    "ephemeral": {
        "thread/resume thread/fork thread/archive": NO_ROLLOUT,
        "thread/read": "ephemeral threads do not support includeTurns",
        "thread/turns/list": "ephemeral threads do not support thread/turns/list",
        "thread/revert": "ephemeral threads do not support thread/revert",
        "thread/name/set": "ephemeral thread does not support metadata updates: {}",
        "thread/delete": "thread is not persisted and cannot be deleted: {}",
        "thread/items/list": NO_ITEMS,
    },
    "legacy": {"thread/items/list": NO_ITEMS, "thread/unarchive": "no archived rollout found for thread id {}"},
    "archived": {
        LOADED_ONLY: "thread not found: {}",
        "thread/archive": NO_ROLLOUT,
        "thread/resume thread/fork": "session {} is archived. Call `thread/unarchive` to unarchive it first.",
    },
    "held": {"thread/resume thread/archive thread/delete": "thread {} already has an active writer"},
}


def refused(client, method, thread):
    return refusal(client, method, threadId=thread, **PARAMS, **{"beforeTurnId": "t"} if "revert" in method else {})


def test_a_thread_that_cannot_be_used_is_refused_in_the_words_that_clients_match(rig, client):
    threads = {
        "unknown": UNKNOWN,
        "no file yet": client.thread(),
        "ephemeral": talk(client, "hi", ephemeral=True)[0],
        "legacy": talk(client, "hi", historyMode="legacy")[0],
        "archived": talk(client, "hi")[0],
        "held": talk(rig.start(), "hi")[0],
    }
    client.ask("thread/archive", threadId=threads["archived"])
    for state, rows in REFUSALS.items():
        for methods, said in rows.items():
            for method in methods.split():
                expected = (-32600, said.format(threads[state])) if isinstance(said, str) else said
                assert refused(client, method, threads[state]) == expected, (state, method)
    for state in ("archived", "held"):
        assert prompts(client.ask("thread/read", threadId=threads[state], includeTurns=True)["thread"]["turns"]) == [
            "hi"
        ]


def test_an_id_that_is_no_uuid_is_refused_by_every_method(client):
    for noun, methods in {
        "session": "thread/resume thread/fork thread/archive thread/unarchive",
        "thread": f"{LOADED_ONLY} thread/read thread/turns/list thread/items/list thread/delete thread/name/set",
    }.items():
        for method in methods.split():
            code, message = refused(client, method, "../not-a-uuid")
            assert code == -32600 and message.startswith(f"invalid {noun} id: "), method


@both_modes
def test_a_page_of_turns_shows_as_many_items_as_asked_and_includes_a_running_turn(rig, client, mode):
    rig.model.will(call("exec_command", cmd=":", login=False))
    thread, _ = talk(client, "one", historyMode=mode, persistExtendedHistory=True)
    _, gate = hold(rig, client, thread)
    for view, kinds in {
        None: ["userMessage", "agentMessage"],
        "full": ["userMessage", "commandExecution", "agentMessage"],
        "notLoaded": [],
    }.items():
        running, done = client.ask("thread/turns/list", threadId=thread, itemsView=view)["data"]
        assert (running["status"], done["itemsView"]) == ("inProgress", view or "summary")
        assert [item["type"] for item in done["items"]] == kinds
    gate.set()


def test_items_page_both_ways_and_from_an_anchor(client):
    thread, turns = talk(client, "one", "two", "three")

    def walk(**params):
        page = client.ask("thread/items/list", threadId=thread, **params)
        rest = walk(**params | {"cursor": page["nextCursor"]}) if page["nextCursor"] else []
        return [entry["item"]["id"] for entry in page["data"]] + rest

    ids = [item["id"] for turn in client.turns(thread) for item in turn["items"]]
    assert walk(limit=0) == walk(limit=4) == walk(limit=5, sortDirection="desc")[::-1] == ids
    assert walk(turnId=turns[1], limit=1) == ids[2:4] and walk(turnId="unknown") == []
    anchor = {"type": "item", "itemId": ids[2]}
    assert walk(turnId=turns[1], cursor=anchor) == [ids[3]]
    assert walk(turnId=turns[1], cursor=anchor, sortDirection="desc") == []
    for params, message in (
        ({}, "turnId is required when cursor is an item anchor"),
        ({"turnId": turns[0]}, "cursor.itemId does not identify an item in the requested history scope"),
    ):
        assert refusal(client, "thread/items/list", threadId=thread, cursor=anchor, **params) == (-32602, message)


@pytest.mark.parametrize("method", ["thread/turns/list", "thread/items/list"])
def test_a_cursor_that_is_bad_or_another_threads_or_reverted_is_refused(client, method):
    (thread, turns), (other, _) = talk(client, "one", "two"), talk(client, "one", "two")
    own, foreign = (client.ask(method, threadId=t, sortDirection="desc")["backwardsCursor"] for t in (thread, other))
    client.ask("thread/revert", threadId=thread, beforeTurnId=turns[1])
    for cursor in ("nonsense", "é", "W10=", "MQ==", foreign, own):
        assert refusal(client, method, threadId=thread, cursor=cursor) == (-32600, f"invalid cursor: {cursor}")
