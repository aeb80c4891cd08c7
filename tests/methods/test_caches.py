"""The caches of a home may be slow, but they hold up no turn, lose no work and keep nothing alive."""

import os

from tests.support.steps import talk

FOLDER = "sessions/2025/01/01"
NAME = "rollout-2025-01-01T00-00-00-00000000-0000-7000-8000-{:012d}.jsonl"


def test_lists_and_searches_that_wait_for_an_index_leave_workers_for_turns(rig, client):
    (rig.home / FOLDER).mkdir(parents=True)
    os.mkfifo(stuck := rig.home / FOLDER / NAME.format(1))  # Whoever opens it waits.
    requests = [client.send("thread/list") for _ in range(45)]
    requests += [client.send("thread/search", searchTerm="hello") for _ in range(45)]
    thread, _ = talk(client, "hello")
    with stuck.open("wb"):
        stuck.unlink()
    for request in requests:
        client.result(request)
    assert [found["id"] for found in client.ask("thread/list")["data"]] == [thread]
