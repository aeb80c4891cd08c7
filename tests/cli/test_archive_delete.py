"""`appserver archive`, `unarchive`, `delete` and `prune`."""

import json
import os
import pty
import subprocess
import time

from appserver.cli.find_thread import short_ids
from tests.harness.steps import talk
from tests.rollout.story import command, thaw


def listed(rig, *words):
    return {thread["id"]: thread for thread in json.loads(command(rig, "threads", "--json", *words).stdout)}


def rollouts(rig):
    return {path.name for path in rig.home.rglob("rollout-*")}


def test_a_short_id_grows_until_no_other_id_ends_the_same():
    ids = ["0-aaaa12345678", "1-aaab12345678", "2-ffff87654321"]
    assert [short_ids(ids)[thread] for thread in ids] == ["a12345678", "b12345678", "87654321"]


def test_a_thread_is_archived_by_name_brought_back_by_short_id_and_deleted_only_when_confirmed(rig, client):
    thread, _ = talk(client, "hello")
    client.ask("thread/name/set", threadId=thread, name="Mine")
    assert "active writer" in command(rig, "archive", "Mine").stderr
    client.close()
    assert command(rig, "archive", "Mine").stdout == f"Archived session {thread}.\n"
    assert "already archived" in command(rig, "archive", "Mine").stderr
    short = listed(rig, "--archived")[thread]["shortId"]
    assert command(rig, "unarchive", short).returncode == 0 and list(listed(rig)) == [thread]
    for words in ([short], ["--force", "Mine"], ["--force", short[-3:]]):
        assert command(rig, "delete", *words).returncode == 1
    for answer, status, left in ((b"\n", 1, 1), (b"y\n", 0, 0)):
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        ran = subprocess.run([rig.binary, "delete", "Mine"], env=rig.env, stdin=theirs, capture_output=True)
        assert (ran.returncode, len(rollouts(rig))) == (status, left) and b"Mine" in ran.stderr
        os.close(ours)
        os.close(theirs)


def test_prune_lists_old_threads_and_deletes_them_only_when_told_to(rig, client):
    ids = {name: expected["thread"]["id"] for name, expected in thaw(rig).items()}
    frozen = rollouts(rig)
    hours = int(time.time() - max(thread["updatedAt"] for thread in listed(rig).values())) // 3600
    age = f"{hours - 1}h"
    recent, _ = talk(client, "recent")
    before = rollouts(rig)
    shown = command(rig, "prune", "--older-than", age).stdout
    assert f"Deleting {len(ids) - 1} threads would free" in shown and recent[-8:] not in shown
    assert ids["archived"][-8:] in shown and rollouts(rig) == before
    assert command(rig, "prune", "--older-than", "6m").returncode == 2

    assert command(rig, "prune", "--older-than", age, "--archived", "--force").stdout.startswith("Deleted 1 thread,")
    client.ask("thread/resume", threadId=ids["legacy"])
    ran = command(rig, "prune", "--older-than", "0h", "--force")
    assert ran.returncode == 1 and f"{ids['legacy']} is kept" in ran.stderr and f"{recent} is kept" in ran.stderr
    assert [name[-42:-6] for name in rollouts(rig) & frozen] == [ids["legacy"]]
