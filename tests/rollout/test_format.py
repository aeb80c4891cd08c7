"""A home that was written in format 1. Never edit it: every later version has to open it as it is."""

from tests.rollout.story import context, thaw
from tests.support.steps import listed


def within(expected, found):
    """A later version may say more, but nothing else."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {key: within(expected[key], found[key]) for key in expected if key in found}
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(within, expected, found))
    return found


def test_the_frozen_home_opens_whole(rig, client):
    threads = thaw(rig)
    ids = {name: expected["thread"]["id"] for name, expected in threads.items()}
    assert set(listed(client)) == {ids[name] for name in ids.keys() - {"archived", "sub-agent"}}
    assert listed(client, archived=True) == [ids["archived"]]
    for name, expected in threads.items():
        found = client.ask("thread/read", threadId=ids[name], includeTurns=True)
        found["thread"]["path"] = found["thread"]["path"].removeprefix(f"{rig.home}/")
        if name == "archived":
            client.ask("thread/unarchive", threadId=ids[name])
        resumed = client.ask("thread/resume", threadId=ids[name], cwd=str(rig.workspace), excludeTurns=True)
        found["settings"] = resumed | {"sandbox": resumed["sandbox"]["type"]}
        found["goal"] = client.ask("thread/goal/get", threadId=ids[name])["goal"]
        found["context"] = context(rig, client, ids[name])
        assert within(expected, found) == expected, name
