"""Homes that earlier versions wrote. Never edit them: every later version has to open them as they are."""

import json

import pytest

from appserver.snapshots.repository import SnapshotStore
from tests.harness.frozen import check_that_they_go_on, everything, unfinished, within
from tests.harness.steps import listed
from tests.harness.undoing import kinds, redo, restore, tree
from tests.rollout.story import DATA, FROZEN, FROZEN_ADDITIONS, context, thaw


@pytest.mark.parametrize("frozen", [FROZEN, FROZEN_ADDITIONS], ids=lambda path: path.name)
def test_the_frozen_home_opens_whole(rig, client, frozen):
    threads = thaw(rig, frozen)
    ids = {name: expected["thread"]["id"] for name, expected in threads.items()}
    assert set(listed(client)) == {ids[name] for name in ids.keys() - {"archived", "sub-agent"}}
    assert listed(client, archived=True) == [ids[name] for name in ids.keys() & {"archived"}]
    for name, expected in threads.items():
        found = client.ask("thread/read", threadId=ids[name], includeTurns=True)
        found["thread"]["path"] = found["thread"]["path"].removeprefix(f"{rig.home}/")
        page = client.ask("thread/turns/list", threadId=ids[name], sortDirection="asc", includeUsage=True)
        for turn, paged in zip(found["thread"]["turns"], page["data"], strict=True):
            turn["usage"] = paged.get("usage", [])
        if name == "archived":
            client.ask("thread/unarchive", threadId=ids[name])
        resumed = client.ask("thread/resume", threadId=ids[name], cwd=str(rig.workspace), excludeTurns=True)
        found["settings"] = resumed | {"sandbox": resumed["sandbox"]["type"]}
        found["goal"] = client.ask("thread/goal/get", threadId=ids[name])["goal"]
        found["queue"] = client.ask("thread/queue/list", threadId=ids[name])["data"]
        found["context"] = context(rig, client, ids[name])
        assert within(expected, found) == expected, name


def test_frozen_turns_that_were_cut_off_go_on(rig, client):
    frozen = json.loads(json.dumps(thaw(rig, DATA / "format-1c")).replace("$HOME", str(rig.home)))
    assert within(frozen["unfinished"], unfinished(client, frozen["left"])) == frozen["unfinished"]
    assert within(frozen["shown"], everything(rig, client, frozen["ids"])) == frozen["shown"]
    check_that_they_go_on(rig, client, frozen)


def test_a_frozen_sub_agent_keeps_the_limits_of_a_role_that_is_gone(rig, client):
    thread = thaw(rig, FROZEN_ADDITIONS)["sub-agent"]["thread"]["id"]
    resumed = client.ask("thread/resume", threadId=thread, cwd=str(rig.workspace), sandbox="danger-full-access")
    client.turn(thread, "go on")
    assert resumed["sandbox"]["type"] == "readOnly"
    assert "exec_command" not in [tool.get("name") for tool in rig.model.requests[-1]["tools"]]


def test_frozen_snapshots_can_still_be_restored_and_redone(rig, client):
    """The thread's second turn had been undone. It worked in /workspace, so the copy is moved to a real folder."""
    frozen = thaw(rig, FROZEN_ADDITIONS)["undone"]["thread"]
    thread, rollout = frozen["id"], rig.home / frozen["path"]
    rollout.write_text(rollout.read_text().replace("/workspace", str(rig.workspace)))
    store = SnapshotStore(rig.home, {})
    store.repository("/workspace").path.rename(store.repository(str(rig.workspace)).path)
    (rig.workspace / "note.txt").write_text("first\n")
    (rig.workspace / "d").mkdir()
    (rig.workspace / "d/run").write_text("x\n")
    (rig.workspace / "d/run").chmod(0o755)

    assert kinds(client.ask("thread/files/diff", threadId=thread)) == {"note.txt": "update", "d/run": "add"}
    redo(client, thread)
    assert tree(rig.workspace) == {"note.txt": (b"second\n", False), "link": "note.txt"}
    restore(client, thread, frozen["turns"][0]["id"])
    assert tree(rig.workspace) == {"note.txt": (b"original\n", False)}
