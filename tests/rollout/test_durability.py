"""Kills, full disks, and files that move while they are in use."""

import os
import resource
import shutil
import stat

import pytest

from scripts.torture import torture
from tests.harness.rig import Rig, say, text
from tests.harness.steps import both_modes, fork, hold, item_event, listed, refusal, restart, resumed, shell, talk
from tests.rollout.story import context, marks, path_of

UNLIMITED = resource.RLIM_INFINITY


def limit_files(client, size):
    """To the server this is a full disk: a write past the size is cut short, and the next one fails."""
    resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, (size, UNLIMITED))


def history(client, thread):
    return [(turn["status"], marks(turn["items"])) for turn in client.turns(thread)]


def test_nothing_acknowledged_is_lost_to_kills_at_random_moments(rig):
    with Rig(rig.binary, timeout=60) as scratch:
        counts = torture(scratch, kills=10, seed=3)
    assert counts["checks"] >= 10


@both_modes
def test_a_full_disk_refuses_every_request_that_writes_and_the_thread_works_once_there_is_room(rig, client, mode):
    thread, (turn,) = talk(client, "[before]", historyMode=mode)
    path, empty = path_of(client, thread), client.thread()
    before, item = path.read_bytes(), {"type": "message", "role": "user", "content": []}
    limit_files(client, 20)
    for method, params in {
        "turn/start": {"input": text("[refused]")},
        "thread/inject_items": {"items": [item]},
        "thread/revert": {"beforeTurnId": turn},
        "thread/name/set": {"name": "Refused"},
        "thread/fork": {},
    }.items():
        code, message = refusal(client, method, threadId=thread, **params)
        assert code == -32603 and "File too large" in message, method
    assert refusal(client, "turn/start", threadId=empty, input=text("[refused]"))[0] == -32603
    assert listed(client) == [thread] and path.read_bytes() == before
    limit_files(client, UNLIMITED)
    for each in (thread, empty):
        assert client.turn(each, "[after]")["status"] == "completed"
    client = restart(rig, client)
    assert history(client, thread) == [("completed", ["before"]), ("completed", ["after"])]
    assert history(client, empty) == [("completed", ["after"])]
    assert len([path for path in (rig.home / "sessions").rglob("*") if path.is_file()]) == 2


@both_modes
def test_a_disk_that_fills_at_any_point_of_a_turn_fails_it_and_loses_nothing_that_was_shown(rig, client, mode):
    reader = rig.start()
    rig.model.default = lambda body: say("[answer]") if b"function_call_output" in body else shell(":", login=False)
    thread, _ = talk(client, "[prompt]", historyMode=mode)
    lines = path_of(client, thread).read_bytes().splitlines(keepends=True)
    first = next(n for n, line in enumerate(lines) if b'"type":"function_call"' in line)
    for count in range(first, len(lines)):
        thread = client.thread(historyMode=mode)
        limit_files(client, len(b"".join(lines[:count])) + 30)
        ended = client.turn(thread, "[prompt]")
        assert ended["status"] == "failed" and "failed to store the thread" in ended["error"]["message"]
        shown = marks([event["item"] for event in client.events("item/completed") if event["threadId"] == thread])
        limit_files(client, UNLIMITED)
        assert context(rig, client, thread)[: len(shown)] == shown
        assert history(reader, thread)[0] == ("failed", shown)
        client.forget()


def test_a_steer_that_cannot_be_stored_is_refused_and_the_turn_goes_on(rig, client):
    thread = client.thread()
    turn, gate = hold(rig, client, thread, "[prompt]")
    path = path_of(client, thread)
    limit_files(client, path.stat().st_size + 2000)
    steer = text("[refused]" + " " * 2000)
    assert refusal(client, "turn/steer", threadId=thread, expectedTurnId=turn, input=steer)[0] == -32603
    limit_files(client, UNLIMITED)
    gate.set()
    client.finish(turn)
    assert history(client, thread) == [("completed", ["prompt"])]


def test_a_home_that_is_moved_even_while_in_use_loses_nothing(rig, client):
    thread, _ = talk(client, "[one]")
    assert listed(restart(rig, client)) == [thread]
    client = resumed(rig, thread)
    rig.home = rig.home.rename(rig.root / "moved")
    client.turn(thread, "[two]")
    client = restart(rig, client)
    [found] = client.ask("thread/list")["data"]
    assert found["path"].startswith(str(rig.home)) and os.path.exists(found["path"])
    client.ask("thread/resume", threadId=thread)
    assert context(rig, client, thread) == ["one", "two"]


@pytest.mark.parametrize("swap", ["copy", "stale copy", "other text", "removed", "moved"])
@pytest.mark.parametrize("then", ["turn", "exit"])
def test_a_loaded_rollout_that_is_swapped_is_put_back(rig, client, swap, then):
    thread, _ = talk(client, "[one]")
    path, copy = path_of(client, thread), rig.root / "copy"
    shutil.copy(path, copy)
    client.turn(thread, "[two]")
    if swap != "stale copy":
        copy.write_bytes(path.read_bytes() + b"written elsewhere\n" * (swap == "other text"))
    if swap == "removed":
        path.unlink()
    elif swap == "moved":
        path.replace(copy)
    else:
        copy.replace(path)
    if then == "turn":
        client.turn(thread, "go on")
    client.close()
    assert context(rig, resumed(rig, thread), thread) == ["one", "two"]
    aside = [file.read_bytes()[-18:] for file in path.parent.glob("*.displaced-*")]
    assert aside == [b"written elsewhere\n"] * (swap == "other text")


def test_new_files_are_private_to_their_owner(rig, client):
    thread, _ = talk(client, "hello")
    client.ask("thread/name/set", threadId=thread, name="Mine")
    client.ask("thread/archive", threadId=fork(client, thread))
    listed(client)
    made = [path for path in rig.home.rglob("*") if path.name != "config.toml"]
    assert len(made) > 10 and [path for path in made if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@pytest.mark.parametrize("crash", [False, True])
def test_what_a_full_disk_held_up_is_shown_forked_and_not_delivered_again(rig, client, crash):
    thread = client.thread()
    rig.model.will(shell("until [ -e go ]; do sleep 0.01; done", login=False))
    turn, steer = client.begin(thread, "[prompt]")["id"], {"input": text("[steer]"), "clientUserMessageId": "mine"}
    item_event(client, "item/started", "commandExecution")
    client.ask("turn/steer", threadId=thread, expectedTurnId=turn, **steer)
    size = path_of(client, thread).stat().st_size
    if crash:
        client.kill()
        limit_files(client := rig.start(), size)
        client.ask("thread/resume", threadId=thread)
    else:
        limit_files(client, size)
        (rig.workspace / "go").touch()
        client.finish(turn)
    expected = [("interrupted" if crash else "failed", ["prompt", "steer"])]
    assert history(client, thread) == expected
    limit_files(client, UNLIMITED)
    assert history(client, fork(client, thread)) == expected
    assert client.ask("turn/start", threadId=thread, **steer)["turn"]["id"] == turn
    assert context(rig, client, thread) == ["prompt", "steer"]
    assert history(restart(rig, client), thread)[:1] == expected


def test_archiving_sets_aside_a_stale_copy_that_is_in_the_way(rig, client):
    thread, _ = talk(client, "[one]")
    (archive := rig.home / "archived_sessions").mkdir()
    shutil.copy(path_of(client, thread), archive)
    client.turn(thread, "[two]")
    client.ask("thread/archive", threadId=thread)
    assert (listed(client), listed(client, archived=True)) == ([], [thread])
    assert marks(client.turns(thread)) == ["one", "two"] and len(list(archive.glob("*.displaced-*"))) == 1
