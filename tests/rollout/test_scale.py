"""The index and the checkpoints spare work, and are only caches. Work is counted in bytes read, never in time."""

import json
import os
import re
import sqlite3
import uuid
from pathlib import Path

import pytest

from tests.harness.rig import say
from tests.harness.steps import listed, peak_megabytes, restart, resumed, talk
from tests.rollout.story import compact, context, marks, path_of

UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def bytes_read(client):
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{client.process.pid}/io").read_text())[1])


def previews(client, **filters):
    return [thread["preview"] for thread in client.ask("thread/list", **filters)["data"]]


def grow(path, size):
    """Repeat the file's turns under new ids, until it has this size."""
    records = [json.loads(line) for line in path.read_text().splitlines()]
    block, ordinal = json.dumps(records[1:]), len(records)
    with path.open("a") as file:
        while file.tell() < size:
            ids = {old: str(uuid.uuid4()) for old in re.findall(UUID, block)}
            for record in json.loads(re.sub(UUID, lambda found, ids=ids: ids[found[0]], block)):
                print(json.dumps(record | {"ordinal": ordinal}), file=file)
                ordinal += 1


@pytest.fixture
def long_thread(rig, client):
    """Makes a thread of so many bytes that has a small context, and returns its id and its file."""

    def make(size):
        rig.model.will(say("word " * 20_000))
        thread, _ = talk(client, "[question]")
        compact(rig, client, thread)
        path = path_of(client, thread)
        client.close()
        grow(path, size)
        return thread, path

    return make


@pytest.mark.parametrize("key", ["created_at", "updated_at"])
def test_a_list_opens_no_rollout_that_has_not_changed(rig, client, key):
    thread, _ = talk(client, "before")
    path = path_of(client, thread)
    client = restart(rig, client)
    assert previews(client, sortKey=key) == ["before"]
    # A change that leaves the size and the time as they were can show only if the file is opened.
    stamp = path.stat()
    path.write_text(path.read_text().replace("before", "behind"))
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    client = restart(rig, client)
    assert previews(client, sortKey=key) == ["before"]
    path.touch()
    assert previews(client, sortKey=key) == ["behind"]


def test_a_thread_that_was_closed_cleanly_is_listed_and_resumed_without_being_read_again(rig, client):
    rig.model.will(say("word " * 200_000))
    thread, _ = talk(client, "[question]")
    compact(rig, client, thread)
    shown = client.turns(thread)
    client = restart(rig, client)
    client.ask("thread/resume", threadId=talk(client, "so that all is imported")[0])
    listed(client, archived=True)
    before = bytes_read(client)
    assert thread in listed(client)
    client.ask("thread/resume", threadId=thread, excludeTurns=True)
    assert bytes_read(client) - before < 500_000
    assert client.turns(thread) == shown and context(rig, client, thread) == ["question", "summary"]


@pytest.mark.parametrize("change", ["appended while loaded", "rewritten in place"])
def test_a_checkpoint_hides_nothing_that_another_program_wrote(rig, client, change):
    thread, _ = talk(client, "[one]")
    client.ask("thread/goal/set", threadId=thread, objective="[old]", status="paused")
    path = path_of(client, thread)
    if change == "appended while loaded":
        with path.open("a") as file:
            file.write(path.read_text().splitlines(keepends=True)[-1].replace("[old]", "[new]"))
    rig.model.will(say("word " * 100_000))
    client.turn(thread, "[two]")
    client = restart(rig, client)
    if change == "rewritten in place":
        path.write_text(path.read_text().replace("[old]", "[new]"))
    assert client.ask("thread/goal/get", threadId=thread)["goal"]["objective"] == "[new]"


def test_the_checkpoint_of_a_rollout_that_another_program_deleted_goes_too(rig, client):
    rig.model.will(say("word " * 100_000))
    thread, _ = talk(client, "one")
    path, checkpoint = path_of(client, thread), rig.home / "appserver/checkpoints" / thread
    client = restart(rig, client)
    assert checkpoint.exists()
    path.unlink()
    assert listed(client) == [] and not checkpoint.exists()


def test_a_list_keeps_up_with_another_process(rig, client):
    writer = rig.start()
    first, second = writer.thread(), talk(writer, "second")[0]
    writer.ask("thread/name/set", threadId=first, name="Not listed yet")
    assert previews(client) == ["second"]
    writer.turn(first, "first")
    assert previews(client) == ["second", "first"]
    writer.turn(second, "again")
    assert previews(client, sortKey="updated_at") == ["second", "first"]
    writer.turn(first, "again")
    assert previews(client, sortKey="updated_at") == ["first", "second"]
    writer.ask("thread/archive", threadId=second)
    assert (previews(client), previews(client, archived=True)) == (["first"], ["second"])
    path_of(writer, second).unlink()
    assert previews(client, archived=True) == []


@pytest.mark.parametrize("harm", ["removed", "garbled", "bad rows", "locked", "a folder"])
def test_a_list_is_whole_whatever_has_happened_to_the_index(rig, client, harm):
    threads = [talk(client, "hello")[0] for _ in range(3)][::-1]
    client, index = restart(rig, client), rig.home / "appserver" / "index.sqlite"
    page = client.ask("thread/list", limit=1, sortKey="updated_at")
    db = sqlite3.connect(index, isolation_level=None)
    if harm in ("removed", "a folder"):
        index.unlink()
    match harm:
        case "garbled":
            index.write_bytes(b"not a database" * 500)
        case "bad rows":
            db.execute("update rollouts_3 set summary = x'7b7d'")
        case "locked":
            db.execute("begin exclusive")
        case "a folder":
            index.mkdir()
    assert listed(client, cursor=page["nextCursor"], sortKey="updated_at") == threads[1:]
    assert listed(client) == threads
    db.close()


def test_a_long_thread_takes_memory_for_its_context_and_is_read_whole_only_once(rig, long_thread):
    thread, path = long_thread(40 << 20)
    read = []
    for _ in range(2):
        client = rig.start()
        talk(client, "so that the imports are done")
        memory, before = peak_megabytes(client), bytes_read(client)
        client.ask("thread/resume", threadId=thread, excludeTurns=True)
        assert context(rig, client, thread)[:2] == ["question", "summary"]
        assert len(client.ask("thread/turns/list", threadId=thread, limit=5)["data"]) == 5
        assert peak_megabytes(client) - memory < 15
        read.append(bytes_read(client) - before)
        client.close()
    assert read[1] < path.stat().st_size / 10 < read[0]


@pytest.mark.parametrize("change", ["checkpoint garbled", "checkpoint cut", "line lost", "end cut", "lines doubled"])
def test_a_checkpoint_that_no_longer_fits_is_not_believed(rig, long_thread, change):
    thread, path = long_thread(3 << 20)
    client, checkpoint = rig.start(), rig.home / "appserver" / "checkpoints" / thread
    client.ask("thread/read", threadId=thread)
    lines = path.read_bytes().splitlines(keepends=True)
    match change:
        case "checkpoint garbled":
            checkpoint.write_bytes(checkpoint.read_bytes().replace(b"completed", b"interrupt"))
        case "checkpoint cut":
            checkpoint.write_bytes(checkpoint.read_bytes()[:500])
        case "line lost":
            path.write_bytes(b"".join(lines[:5] + lines[6:]))
        case "end cut":
            path.write_bytes(b"".join(lines[:-30]))
        case "lines doubled":
            path.write_bytes(b"".join(lines + [line for line in lines if b"output_text" in line][-1:]))

    def seen():
        client = resumed(rig, thread)
        turns, said = client.turns(thread), path.read_bytes()
        client.turn(thread, "next")
        client.forget()
        client.close()
        path.write_bytes(said)
        return [(turn["id"], turn["status"], marks(turn)) for turn in turns], rig.model.saw()

    with_checkpoint = seen()
    checkpoint.unlink()
    assert with_checkpoint == seen()


def test_deleting_a_thread_leaves_nothing_of_it_in_the_caches(rig, long_thread):
    thread, _ = long_thread(3 << 20)
    client = rig.start()
    client.ask("thread/name/set", threadId=thread, name="[question]")
    assert listed(client) == [thread] and (rig.home / "appserver" / "checkpoints" / thread).exists()
    client.ask("thread/delete", threadId=thread)
    left = b"".join(path.read_bytes() for path in rig.home.rglob("*") if path.is_file())
    assert b"[question]" not in left and not list(rig.home.rglob(f"*{thread}*"))
