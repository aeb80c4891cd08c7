"""What every store does. Each test has two handles on one store, as two servers would."""

import random

import pytest

from appserver.protocol.errors import RpcError
from appserver.rollout.fold.in_flight import settling, waiting
from appserver.rollout.forks_reverts import Cut, revert_records
from appserver.rollout.format.records import Record, event
from appserver.rollout.message_search import caseless
from appserver.rollout.summary import summarize
from appserver.store.files import search_index
from appserver.store.files.store import FileStore
from appserver.store.query import Query
from appserver.store.store import Archived, Busy, NotStored
from appserver.support.clock import new_id
from tests.harness.storing import begin, content, end, found, header, message_records, said, stored, turn

pytestmark = pytest.mark.anyio
AWKWARD = "nul \0, quote ' \", backslash \\u0000, percent %s %(id)s, \U0001f600"


def spawned_by(parent_id):
    source = {"subagent": {"thread_spawn": {"parent_thread_id": parent_id, "depth": 1}}}
    return {"parent_id": parent_id, "source": source}


async def test_a_thread_is_stored_from_its_first_record_on(stores):
    ours, theirs = stores
    rollout = await ours.create(header())
    await rollout.confirm()
    assert await found(theirs, unlisted_too=True) == []
    with pytest.raises(NotStored):
        await theirs.view(rollout.header.id)
    await turn(rollout, AWKWARD)
    view = await theirs.view(rollout.header.id)
    assert (content(view), view.header) == (content(rollout), rollout.header)
    assert await theirs.select(Query(9)) == [summarize(view)]
    assert await said(theirs, rollout.header.id) == [AWKWARD]
    await rollout.log.close()


@pytest.mark.parametrize("thread_id", ["01a2c184-7849-7000-a217-b6becfaeaf3f", "' or true --\0é"])
async def test_a_thread_that_is_not_there_is_refused_by_every_method(stores, thread_id):
    store, _ = stores
    await stored(store, "another")
    for method, *arguments in [("open",), ("view",), ("rename", "x"), ("set_archived", True), ("delete",)]:
        with pytest.raises(NotStored):
            await getattr(store, method)(thread_id, *arguments)
    with pytest.raises(RpcError, match="no rollout found at"):
        await store.id_at("/no/such/rollout.jsonl")
    assert (await store.name(thread_id), await store.descendants(thread_id)) == (None, [])
    await store.check()


async def test_a_running_turn_has_one_writer_and_any_number_of_readers(stores):
    ours, theirs = stores
    thread_id = await stored(ours, "first")
    rollout = await ours.open(thread_id)
    turn_id = await begin(rollout, "second")
    for store in stores:
        for attempt in store.open(thread_id), store.set_archived(thread_id, True), store.delete(thread_id):
            with pytest.raises(Busy):
                await attempt
        with pytest.raises(NotStored):
            await store.set_archived(thread_id, False)
    assert (await theirs.view(thread_id)).running == turn_id
    await end(rollout)
    assert (await theirs.view(thread_id)).running is None
    await rollout.log.close()


async def test_a_turn_that_its_writer_left_is_not_running_even_once_the_thread_has_a_new_one(stores):
    ours, theirs = stores
    rollout = await ours.create(header())
    await begin(rollout, "cut off")
    await rollout.log.close()
    assert (await theirs.view(rollout.header.id)).running is None
    taken = await theirs.open(rollout.header.id)
    assert (await ours.view(rollout.header.id)).running is None
    await taken.log.close()


async def test_servers_take_turns_and_a_view_stays_as_it_was(stores):
    thread_id = await stored(stores[0], "0")
    early = await stores[1].view(thread_id)
    before = content(early)
    for number in range(1, 5):
        rollout = await stores[number % 2].open(thread_id)
        await turn(rollout, str(number))
        await rollout.log.close()
        await stores[number % 2].tidy()
    assert [await said(store, thread_id) for store in stores] == [list("01234")] * 2
    assert content(early) == before and content(rollout).startswith(before)


async def test_what_is_confirmed_or_closed_can_be_read_elsewhere(stores):
    ours, theirs = stores
    rollout = await ours.create(header())
    turn_id = await begin(rollout, "committed")
    rollout.append(*message_records(rollout, turn_id, "confirmed"))
    await rollout.confirm()
    assert await said(theirs, rollout.header.id) == ["committed", "confirmed"]
    rollout.append(*message_records(rollout, turn_id, "closed"))
    await rollout.log.close()
    assert await said(theirs, rollout.header.id) == ["committed", "confirmed", "closed"]


async def test_a_first_prompt_that_was_still_waiting_is_listed_and_read(stores):
    ours, theirs = stores
    rollout = await ours.create(header())
    records = settling("key", message_records(rollout, turn_id := new_id(), "still waiting"))
    await rollout.commit(event("task_started", turn_id=turn_id), waiting(records))
    await rollout.log.close()
    assert [summary.thread["preview"] for summary in await theirs.select(Query(9))] == ["still waiting"]
    assert await said(theirs, rollout.header.id) == ["still waiting"]
    (resumed := await theirs.open(rollout.header.id)).flush()
    await resumed.log.close()
    assert await found(ours, said="waiting") == [rollout.header.id]


async def test_a_long_copy_is_stored_whole_and_outlives_its_source(stores):
    ours, theirs = stores
    prompts = [f"word{number} " + "filler " * 100_000 for number in range(7)]
    source = await ours.view(await stored(ours, *prompts))
    fork = await ours.create(copied := header(forked_from=source.header.id), Cut(source, 7, None).lines(copied))
    await ours.check_deletable(source.header.id)
    await ours.delete(source.header.id)
    assert await said(theirs, copied.id) == prompts
    await turn(fork, "more")
    await fork.log.close()
    assert await said(theirs, copied.id) == [*prompts, "more"]
    assert [await found(theirs, said=term) for term in ("word0", "word6", "word7")] == [[copied.id], [copied.id], []]


async def test_any_server_can_name_a_thread_and_its_writer_does_not_undo_that(stores):
    ours, theirs = stores
    rollout = await ours.create(header())
    await begin(rollout, "prompt")
    thread_id = rollout.header.id
    await ours.rename(thread_id, "Old")
    await theirs.rename(thread_id, AWKWARD)
    await end(rollout)
    await rollout.log.close()
    for store in stores:
        [summary] = await store.select(Query(9, name=AWKWARD, title_part="quote '"))
        assert {summary.thread["name"], await store.name(thread_id), (await store.view(thread_id)).name} == {AWKWARD}
        assert await found(store, title_part="Old") == await found(store, name="nul") == []


async def test_an_archived_thread_can_be_read_and_found_but_not_written(stores):
    ours, theirs = stores
    thread_id = await stored(ours, "kept")
    with pytest.raises(NotStored):
        await ours.set_archived(thread_id, False)
    await ours.set_archived(thread_id, True)
    assert (await found(theirs), await found(theirs, archived=True, said="kept")) == ([], [thread_id])
    assert (await theirs.view(thread_id)).archived
    with pytest.raises(Archived):
        await theirs.open(thread_id)
    await theirs.set_archived(thread_id, False)
    await (await ours.open(thread_id)).log.close()
    assert await found(ours) == [thread_id]


async def test_a_deleted_thread_is_gone_for_a_server_that_had_it(stores):
    ours, theirs = stores
    thread_id = await stored(ours, "secret")
    await ours.rename(thread_id, "Secret")
    assert await found(ours, said="secret") == [(await ours.view(thread_id)).header.id]
    await theirs.delete(thread_id)
    assert await found(ours, said="secret") == await found(ours, unlisted_too=True) == []
    assert await ours.name(thread_id) is None
    with pytest.raises(NotStored):
        await ours.view(thread_id)


async def test_descendants_come_after_their_parents(stores):
    ours, theirs = stores
    root = await stored(ours, "root")
    child = await stored(ours, "child", **spawned_by(root))
    grandchild = await stored(theirs, "grandchild", **spawned_by(child))
    await stored(ours, "stranger")
    assert await ours.descendants(root) == [child, grandchild]
    assert await found(ours, ancestor_id=root, descending=False) == [child, grandchild]
    assert await found(ours, parent_id=root) == [child]
    assert await found(ours, ancestor_id=root, said="grand") == [grandchild]


async def test_a_search_leaves_out_reverted_turns_and_shows_the_first_match(stores):
    ours, theirs = stores
    rollout = await ours.create(header())
    for prompt in "the first apple", "a second apple", "a pear":
        await turn(rollout, prompt)
    assert await found(theirs, said="pear") == [rollout.header.id]
    await rollout.commit(*revert_records(rollout, 2))
    await turn(rollout, "a plum")
    assert [await found(theirs, said=term) for term in ("pear", "plum")] == [[], [rollout.header.id]]
    assert [summary.snippet for summary in await theirs.select(Query(9, said="APPLE"))] == ["the first apple"]
    await rollout.log.close()


async def test_a_search_finds_just_the_threads_that_hold_the_term_in_any_script(stores):
    ours, theirs = stores
    texts = ["Straße ÉTÉ", "数据库迁移 失败", "Привет, МИР", "ΟΔΟΣ", "cafe\u0301 au\tlait", "100% a_b\\c", "x", AWKWARD]
    threads = {await stored(ours, text): text for text in texts}
    chance = random.Random(1)
    terms = ["STRASSE", "été", "库", "迁移", "мир", "café", "%", "_", "移 失", "lait au", "zz", "l \0,"]
    terms += [text[(start := chance.randrange(len(text))) : start + chance.randint(1, 9)].upper() for text in texts * 3]
    for term in filter(str.strip, terms):
        expected = [thread_id for thread_id, text in threads.items() if caseless(term) in caseless(text)]
        assert await found(theirs, said=term, descending=False) == expected, term


async def test_every_filter_order_and_page_agrees_with_the_query(stores):
    ours, theirs = stores
    chance = random.Random(2)
    root = await stored(ours, "Root")
    origins = [{"source": "cli"}, {"source": "exec"}, {"source": {"subagent": "review"}}, spawned_by(root)]
    ids = [root]
    for number in range(16):
        fields = {"cwd": chance.choice(["/a", "/é" * 2000]), "provider": chance.choice(["ours", "theirs"])}
        ids.append(await stored(ours, f"Task {number}", created_ms=1000 + number // 4, **fields, **origins[number % 4]))
    silent = await ours.create(header())
    await silent.commit(Record("appserver_git", {"git": None}))
    await silent.log.close()
    everything = [summarize(await ours.view(thread_id)) for thread_id in (*ids, silent.header.id)]
    filters = {
        "unlisted_too": [True],
        "cwds": [["/a"], ["/é" * 2000, "/b"]],
        "providers": [["theirs"], ["\0"]],
        "source_kinds": [["cli", "exec"], ["subAgent"], ["subAgentReview"], ["unknown"]],
        "excluded_ids": [ids[:5], ["\0"]],
        "id_part": [ids[3][-6:], "-7"],
        "title_part": ["Task 1", "task", " ", "k"],
        "parent_id": [root, "'"],
    }
    for _ in range(60):
        chosen = {name: chance.choice(filters[name]) for name in chance.sample(list(filters), chance.randrange(3))}
        chosen |= {
            "key": chance.choice(["created_at", "updated_at", "recency_at"]),
            "descending": chance.random() < 0.5,
        }
        start = chance.choice([None, Query(1, **chosen).position(chance.choice(everything))])
        query = Query(chance.choice([3, 99]), start=start, **chosen)
        admitted = [summary for summary in everything if query.admits(summary) and query.reaches(summary)]
        assert (
            await theirs.select(query) == sorted(admitted, key=query.position, reverse=query.descending)[: query.count]
        )


async def test_a_sqlite_without_trigrams_searches_and_forgets_beside_one_that_has_them(tmp_path, monkeypatch):
    new = FileStore(tmp_path)
    kept, deleted = await stored(new, "a needle"), await stored(new, "a secret needle")
    assert len(await found(new, said="needle")) == 2
    monkeypatch.setattr(search_index, "HAS_TRIGRAMS", False)
    monkeypatch.setattr(search_index, "TRIGRAMS", search_index.TRIGRAMS.replace("'trigram ", "'unknown "))
    old = FileStore(tmp_path)
    assert await found(old, said="SECRET") == [deleted]
    await old.delete(deleted)
    assert await found(old, said="needle") == [kept]
    assert not [path for path in tmp_path.rglob("*.sqlite*") if b"secret" in path.read_bytes()]
