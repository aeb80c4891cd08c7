"""Lists of threads."""

import uuid

import pytest

from tests.harness.steps import listed, refusal, restart, talk
from tests.rollout.story import delegate, path_of


def every_page(client, **params):
    page = client.ask("thread/list", **params)
    rest = every_page(client, **params | {"cursor": page["nextCursor"]}) if page["nextCursor"] else []
    return [thread["id"] for thread in page["data"]] + rest


def copy(path, old="", new=""):
    """Another thread, made in the same millisecond."""
    original, fresh = path.stem[-36:], str(uuid.uuid4())
    text = path.read_text().replace(original, fresh).replace(old, new)
    path.with_name(path.name.replace(original, fresh)).write_text(text)
    return fresh


def test_pages_are_clamped_and_skip_no_thread_made_in_the_same_instant(client):
    thread, _ = talk(client, "hello")
    path = path_of(client, thread)
    threads = sorted([thread, *(copy(path) for _ in range(104))])
    assert [len(listed(client, limit=limit)) for limit in (None, 0, 1000)] == [25, 1, 100]
    for key in ("created_at", "updated_at", "recency_at"):
        assert every_page(client, sortKey=key, limit=35) == threads[::-1]
        assert every_page(client, sortKey=key, limit=52, sortDirection="asc") == threads
        client.forget()


@pytest.mark.parametrize("loaded", ["all", "some"])
def test_a_turn_moves_a_thread_up_but_a_name_does_not(rig, client, loaded):
    a, b, c = (talk(client, "hello")[0] for _ in range(3))
    if loaded == "some":
        client = restart(rig, client)
        client.ask("thread/resume", threadId=b)
    client.turn(b, "again")
    client.ask("thread/name/set", threadId=a, name="Named")
    assert every_page(client, limit=1) == [c, b, a]
    assert every_page(client, limit=1, sortKey="updated_at") == listed(client, sortKey="recency_at") == [b, c, a]
    second = client.ask("thread/list", limit=1, cursor=client.ask("thread/list", limit=1)["nextCursor"])
    assert listed(client, cursor=second["backwardsCursor"], sortDirection="asc") == [b, c]
    for cursor in ("nonsense", second["nextCursor"]):
        assert refusal(client, "thread/list", cursor=cursor, sortKey="updated_at")[1] == f"invalid cursor: {cursor}"


@pytest.mark.parametrize("loaded", [True, False])
def test_every_filter_picks_its_threads(rig, client, loaded):
    plain, _ = talk(client, "  A long\nfirst prompt ", "second")
    away, _ = talk(client, "away", cwd=str(rig.root))
    client.ask("thread/name/set", threadId=away, name="Holiday")
    path = path_of(client, plain)
    other = copy(path, '"model_provider_id":"scripted"', '"model_provider_id":"other"')
    batch, embedded = (copy(path, '"source":"vscode"', f'"source":"{source}"') for source in ("exec", "mcp"))
    child = delegate(rig, client, parent := client.thread())
    grandchild = copy(path_of(client, child), parent, child)
    client = client if loaded else restart(rig, client)
    usual = {plain, away, other, parent}
    for filters, expected in (
        ({}, usual),
        ({"modelProviders": [], "sourceKinds": [], "originators": [], "cwd": None}, usual),
        ({"archived": True}, set()),
        ({"cwd": str(rig.root)}, {away}),
        ({"cwd": [str(rig.root), "."]}, usual),
        ({"searchTerm": "first prompt"}, {plain, other}),
        ({"searchTerm": "Holi"}, {away}),
        ({"searchTerm": "holi"}, set()),
        ({"searchTerm": "second"}, set()),
        ({"excludedThreadIds": [plain, other]}, {away, parent}),
        ({"includedThreadIds": [plain.upper(), other, batch]}, {plain, other}),
        ({"includedThreadIds": [plain, other], "excludedThreadIds": [plain]}, {other}),
        ({"includedThreadIds": [plain, grandchild], "ancestorThreadId": parent}, {grandchild}),
        ({"modelProviders": ["other"]}, {other}),
        ({"sourceKinds": ["exec", "appServer"]}, {batch, embedded}),
        ({"sourceKinds": ["subAgent"]}, {child, grandchild}),
        ({"sourceKinds": ["subAgentThreadSpawn", "cli"]}, {child, grandchild}),
        ({"sourceKinds": ["subAgentReview"]}, set()),
        ({"parentThreadId": parent}, {child}),
        ({"ancestorThreadId": parent}, {child, grandchild}),
        ({"sectionId": plain, "sortKey": "section_position"}, set()),
        ({"projectId": plain}, set()),
    ):
        assert set(every_page(client, limit=2, **filters)) == expected, filters
    assert client.ask("thread/read", threadId=plain)["thread"]["preview"] == "A long\nfirst prompt"
    refused = refusal(client, "thread/list", originators=["rig"])
    assert refused == (-32602, "originator filtering is not supported by the local app-server")


def test_loaded_threads_are_paged_by_ascending_id(client):
    threads = [client.thread(ephemeral=ephemeral) for ephemeral in (False, True, False)]
    assert client.ask("thread/loaded/list") == {"data": threads, "nextCursor": None}
    assert client.ask("thread/loaded/list", limit=2) == {"data": threads[:2], "nextCursor": threads[1]}
    assert client.ask("thread/loaded/list", cursor=threads[1]) == {"data": threads[2:], "nextCursor": None}
    assert refusal(client, "thread/loaded/list", cursor="x")[1] == "invalid cursor: x"
