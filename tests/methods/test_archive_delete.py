"""Archiving, deleting, naming and marking threads."""

import pytest

from tests.harness.steps import hold, listed, prompts, refusal, restart, talk
from tests.rollout.story import delegate, path_of


def name_of(client, thread):
    return client.ask("thread/read", threadId=thread)["thread"]["name"]


@pytest.mark.parametrize("verb", ["archive", "delete"])
def test_a_running_thread_is_interrupted_and_unloaded_before_the_answer(rig, client, verb):
    thread = client.thread()
    _, gate = hold(rig, client, thread)
    client.forget()
    client.ask(f"thread/{verb}", threadId=thread)
    client.expect(f"thread/{verb}d")
    gate.set()
    *_, completed, unloaded, answer, _ = client.log
    assert completed["params"]["turn"]["status"] == "interrupted"
    assert (unloaded["params"]["status"], answer["result"]) == ({"type": "notLoaded"}, {})


def test_unarchiving_puts_the_file_back_where_it_was(client):
    thread, _ = talk(client, "hello")
    path = path_of(client, thread)
    client.ask("thread/archive", threadId=thread)
    assert path_of(client, thread).parent.name == "archived_sessions"
    back = client.ask("thread/unarchive", threadId=thread)["thread"]
    assert (back["path"], back["status"]) == (str(path), {"type": "notLoaded"})
    assert prompts(client.ask("thread/resume", threadId=thread)["thread"]["turns"]) == ["hello"]


def test_sub_agents_are_archived_unarchived_and_deleted_with_their_parent(rig, client):
    child = delegate(rig, client, parent := client.thread())
    client.ask("thread/archive", threadId=parent)
    assert listed(client, archived=True, parentThreadId=parent) == [child]
    assert client.ask("thread/loaded/list")["data"] == []
    client.ask("thread/unarchive", threadId=parent)
    assert listed(client, parentThreadId=parent) == [child]
    client.ask("thread/delete", threadId=parent)
    assert listed(client, parentThreadId=parent) == [] and not list(rig.home.rglob("rollout-*"))
    for method in ("thread/archived", "thread/unarchived", "thread/deleted"):
        assert [event["threadId"] for event in client.events(method)] == [parent, child]


def test_the_newest_name_wins_whichever_process_gave_it_and_deleting_removes_only_its_own(rig, client):
    kept, deleted = (talk(client, "hello")[0] for _ in range(2))
    for thread in (kept, deleted):
        client.ask("thread/name/set", threadId=thread, name="First")
    with (rig.home / "session_index.jsonl").open("a") as names:
        names.write('[]\n{"id": "torn')
    rig.start().ask("thread/name/set", threadId=kept, name=" Second ")
    client.ask("thread/delete", threadId=deleted)
    assert name_of(client, kept) == name_of(restart(rig, client), kept) == "Second"
    assert deleted not in (rig.home / "session_index.jsonl").read_text()


def test_a_name_that_is_blank_or_too_long_is_refused(client):
    thread = client.thread()
    assert refusal(client, "thread/name/set", threadId=thread, name=" \n")[1] == "thread name must not be empty"
    assert "4000" in refusal(client, "thread/name/set", threadId=thread, name="x" * 4001)[1]


def test_read_state_follows_answers_and_is_changed_only_from_the_revision_last_seen(rig, client):
    thread, (turn, _) = talk(client, "one", "two")
    client = restart(rig, client)
    state = client.ask("thread/read", threadId=thread)["readState"]
    assert state["firstUnread"] == {"type": "turn", "turnId": turn}
    params = {"threadId": thread, "operation": {"type": "read"}, "expectedRevision": state["revision"]}
    read = client.ask("thread/readState/update", **params)["readState"]
    assert read["firstUnread"] is None and client.ask("thread/list")["readStates"] == {thread: read}
    assert refusal(client, "thread/readState/update", **params)[1] == "read state changed"


def test_git_metadata_is_patched_member_by_member_and_kept(rig, client):
    thread, _ = talk(client, "hello")

    def update(**members):
        return client.ask("thread/metadata/update", threadId=thread, gitInfo=members)["thread"]["gitInfo"]

    assert update(branch="fix") == {"sha": None, "branch": "fix", "originUrl": None}
    client = restart(rig, client)
    assert update(sha="abc", branch=None) == {"sha": "abc", "branch": None, "originUrl": None}
    assert client.ask("thread/list")["data"][0]["gitInfo"]["sha"] == "abc"
    for params in ({}, {"gitInfo": {}}, {"gitInfo": {"sha": " "}}, {"projectId": "p"}):
        assert refusal(client, "thread/metadata/update", threadId=thread, **params)[0] == -32600


def test_a_remote_is_stored_without_its_credentials(client):
    thread, _ = talk(client, "hello")
    for given, kept in [
        ("https://me:token@host/a@b", "https://host/a@b"),
        ("https://token@host/a", "https://host/a"),
        ("ssh://git:word@host:22/a", "ssh://host:22/a"),
        ("me@host:a/b", "host:a/b"),
        *((same, same) for same in ("ssh://git@host/a", "git@host:a/b.git", "/local/a@b")),
    ]:
        updated = client.ask("thread/metadata/update", threadId=thread, gitInfo={"originUrl": given})
        assert updated["thread"]["gitInfo"]["originUrl"] == kept
