"""What the PostgreSQL store does about broken links, lost replies and other servers."""

import contextlib
import gc
import threading
import time

import anyio
import psutil
import psycopg
import pytest

from appserver.protocol.errors import RpcError
from appserver.rollout.forks_reverts import Cut, revert_records
from appserver.rollout.format.records import event
from appserver.rollout.log import TakenOver
from appserver.rollout.rollout import StorageError
from appserver.store.postgres import connections, lists, local_copies, schema
from appserver.store.postgres.changes import label_digests
from appserver.store.postgres.connections import Address
from appserver.store.postgres.store import CLAIM, open_postgres
from appserver.store.query import Query
from appserver.store.store import NotStored
from appserver.support.tasks import gather
from tests.harness.database import Relay
from tests.harness.storing import begin, content, found, header, message_records, said, stored, turn

pytestmark = pytest.mark.anyio


@pytest.fixture
def url(postgres):
    return postgres.emptied()


@pytest.fixture
def link(postgres):
    with contextlib.closing(Relay(postgres.port)) as relay:
        yield relay


@pytest.fixture
async def ours(url, link, postgres):
    """It reaches the database through the link."""
    async with open_postgres(url.replace(f":{postgres.port}/", f":{link.port}/"), 15) as store:
        yield store


@pytest.fixture
async def theirs(url):
    async with open_postgres(url, 15) as store:
        yield store


@pytest.fixture
def sql(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection.execute


@contextlib.contextmanager
def impatient():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connections, "RETRY_SECONDS", 0.5)
        yield


@contextlib.contextmanager
def stored_but_refused(link, carrying):
    """The commit arrives, its reply is lost, and the link stays down until it has been given up."""
    link.refusing, link.lose_reply_to = True, carrying
    with impatient(), pytest.raises((StorageError, OSError), match="the store at"):
        yield
    assert link.lose_reply_to is None


async def eventually(ask, expected):
    with anyio.fail_after(20):
        while await ask() != expected:
            await anyio.sleep(0.02)


@pytest.mark.parametrize("closed", [False, True])
async def test_a_refused_prompt_that_was_stored_is_taken_back_once_the_link_returns(ours, theirs, link, closed):
    rollout = await ours.open(thread_id := await stored(ours, "before"))
    listed = await theirs.select(Query(9))
    with stored_but_refused(link, b"refused"):
        await begin(rollout, "refused")
    await eventually(lambda: said(theirs, thread_id), ["before", "refused"])  # This cannot be helped.
    if closed:
        await rollout.log.close()
    link.refusing = False
    await eventually(lambda: said(theirs, thread_id), ["before"])
    assert (await found(theirs, said="refused"), await theirs.select(Query(9))) == ([], listed)
    await turn(await theirs.open(thread_id), "after")  # The lease went with it.
    assert await said(ours, thread_id) == ["before", "after"]


async def test_a_server_that_reopens_a_thread_first_takes_back_what_it_refused(ours, link):
    rollout = await ours.open(thread_id := await stored(ours, "before"))
    with stored_but_refused(link, b"refused"):
        await begin(rollout, "refused")
    await rollout.log.close()
    link.refusing = False
    await turn(await ours.open(thread_id), "after")
    assert await said(ours, thread_id) == ["before", "after"]


async def test_a_refused_prompt_is_not_sent_while_it_is_being_taken_back(ours, theirs, link, monkeypatch):
    rollout = await ours.open(thread_id := await stored(ours, "before"))
    seen = []

    async def slowly(work, *arguments, urgent):
        link.refusing = False
        with anyio.move_on_after(0.5):
            await rollout.log.confirm()  # As any request about the thread would.
        seen.append(await said(theirs, thread_id))
        return work(*arguments)

    monkeypatch.setattr("appserver.rollout.rollout.in_worker", slowly)
    link.refusing = True
    link.cut()
    with impatient(), pytest.raises(StorageError):
        await begin(rollout, "refused")
    assert seen == [["before"]]


async def test_a_refused_revert_leaves_its_turns_searchable(ours, theirs, link):
    rollout = await ours.open(thread_id := await stored(ours, "kept"))
    with stored_but_refused(link, b"thread_rolled_back"):
        await rollout.commit(*revert_records(rollout, 0))
    link.refusing = False
    await rollout.confirm()
    assert await found(theirs, said="kept") == await found(theirs, title_part="kept") == [thread_id]


async def test_a_refused_first_prompt_or_fork_leaves_no_thread(ours, theirs, link):
    source = await ours.view(await stored(ours, "source"))
    rollout = await ours.create(header())
    with stored_but_refused(link, b"refused"):
        await begin(rollout, "refused")
    link.refusing = False
    await rollout.confirm()
    with stored_but_refused(link, b"source"):
        await ours.create(copied := header(), Cut(source, 1, None).lines(copied))
    link.refusing = False
    await eventually(lambda: found(theirs, unlisted_too=True), [source.header.id])
    await turn(rollout, "accepted")
    assert await said(theirs, rollout.header.id) == ["accepted"]


async def test_a_write_that_arrives_after_it_was_given_up_does_nothing(ours, theirs, link, sql):
    rollout = await ours.open(thread_id := await stored(ours, "before"))
    link.refusing, link.delay = True, (b"belated", gate := threading.Event())
    with impatient(), pytest.raises(StorageError):
        await begin(rollout, "belated")
    [(backend,)] = sql(
        "select pid from pg_stat_activity where application_name = 'appserver' and query like '%pieces%'"
    )
    gate.set()
    while sql("select from pg_stat_activity where pid = %s", [backend]).rowcount:
        await anyio.sleep(0.02)
    assert await said(theirs, thread_id) == ["before"]


async def test_a_server_that_was_frozen_during_a_commit_finds_out_how_it_ended(ours, theirs, link):
    rollout = await ours.open(thread_id := await stored(ours, "before"))
    link.refusing, link.lose_reply_to = True, b"frozen"

    async def freeze():
        while link.lose_reply_to:
            await anyio.sleep(0.001)
        time.sleep(1.6)  # It stops the event loop until well after the commit's deadline.
        link.refusing = False

    with impatient():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(freeze)
            await begin(rollout, "frozen")
    assert await said(theirs, thread_id) == ["before", "frozen"]


@pytest.mark.parametrize("sent_unasked", [False, True])
async def test_a_commit_counts_if_its_reply_is_lost_and_the_thread_is_then_taken(ours, theirs, link, sent_unasked):
    rollout = await ours.create(header())
    await begin(rollout, "prompt")
    link.refusing, link.lose_reply_to = True, b"task_complete"

    async def take():
        while (await theirs.view(rollout.header.id)).running:
            await anyio.sleep(0.01)
        await theirs.open(rollout.header.id)
        link.refusing = False

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(take)
        rollout.append(event("task_complete", turn_id=rollout.running))
        while sent_unasked and link.lose_reply_to:
            await anyio.sleep(0.01)
        await rollout.commit()
    await rollout.log.lost()


@pytest.mark.parametrize("action", ["archive", "delete"])
async def test_a_change_whose_reply_is_lost_is_not_refused_by_its_own_retry(ours, theirs, link, action):
    thread_id = await stored(ours, "prompt")
    link.lose_reply_to = b"appserver.take"
    await (ours.delete(thread_id) if action == "delete" else ours.set_archived(thread_id, True))
    assert (link.lose_reply_to, await found(theirs)) == (None, [])


@pytest.mark.parametrize("action", ["open", "archive", "delete"])
async def test_the_last_writer_of_an_idle_thread_is_shut_out(ours, theirs, action):
    first, second = [await ours.open(await stored(ours, "before")) for _ in range(2)]
    for thread_id in first.header.id, second.header.id:
        await {"open": theirs.open, "delete": theirs.delete}.get(action, lambda one: theirs.set_archived(one, True))(
            thread_id
        )
    with pytest.raises(TakenOver):
        await first.log.confirm()
    with pytest.raises(StorageError) as refusal:
        await begin(second, "stale")
    assert isinstance(refusal.value.cause, TakenOver)
    await second.log.lost()
    assert await found(theirs, said="stale") == await found(theirs, said="stale", archived=True) == []


async def test_a_server_whose_lease_ran_out_hears_of_it_without_writing(url, theirs, sql):
    async with open_postgres(url, 1) as ours:
        rollout = await ours.create(header())
        await begin(rollout, "prompt")
        sql("update appserver.threads set leased_until = now(), running = null")
        await theirs.open(rollout.header.id)
        with anyio.fail_after(20):
            await rollout.log.lost()


async def test_a_writer_gives_up_a_thread_whose_commits_a_failover_lost(ours, theirs, sql):
    rollout = await ours.open(thread_id := await stored(ours, "kept"))
    size = rollout.log.size
    await turn(rollout, "lost")
    assert await said(theirs, thread_id) == ["kept", "lost"]
    sql("delete from appserver.pieces where start >= %s", [size])
    sql("delete from appserver.said where start >= %s", [size])
    sql("update appserver.threads set size = %s, serial = 0", [size])
    with pytest.raises(StorageError, match="taken"):
        await begin(rollout, "built on sand")
    await rollout.log.close()
    await turn(await ours.open(thread_id), "anew")
    assert await said(theirs, thread_id) == ["kept", "anew"]


async def test_records_are_sent_unasked(ours, theirs):
    rollout = await ours.create(header())
    rollout.append(*message_records(rollout, await begin(rollout, "prompt"), "unasked"))
    await eventually(lambda: said(theirs, rollout.header.id), ["prompt", "unasked"])


async def test_a_server_that_has_had_a_thread_fetches_only_what_is_new(ours, theirs, link):
    thread_id = await stored(theirs, "short", *["long " * 100_000] * 2)
    await ours.view(thread_id)
    link.received = 0
    for store in theirs, ours, theirs, ours:
        await turn(rollout := await store.open(thread_id), "more")
        await rollout.log.close()
    view = await ours.view(thread_id)
    assert link.received < 20_000
    assert (content(view), view.fold.state()) == (content(rollout), (await theirs.view(thread_id)).fold.state())
    assert len(view.fold.history.turns) == 7


async def test_only_so_many_copies_are_kept(ours, monkeypatch):
    monkeypatch.setattr(local_copies, "MOST_THREADS", 3)

    async def open_files(threads):
        for _ in range(threads):
            await ours.view(await stored(ours, "prompt"))
        await eventually(lambda: ours.name("none"), None)
        await anyio.sleep(0.1)
        gc.collect()
        return psutil.Process().num_fds()

    assert await open_files(4) + 5 > await open_files(20)


async def test_a_common_term_is_paged_like_a_rare_one(ours, monkeypatch):
    ids = [await stored(ours, "common words", f"number {number}") for number in range(6)]
    await stored(ours, "other")
    monkeypatch.setattr(lists, "FEW", 2)
    assert await found(ours, 4, said="common", title_part="words") == ids[:1:-1]
    assert await found(ours, said="number 3") == [ids[3]]


async def test_text_does_not_depend_on_the_databases_encoding(postgres):
    async with open_postgres(
        postgres.url(postgres.create("template template0 encoding LATIN1 locale 'C'")), 15
    ) as store:
        thread_id = await stored(store, "数据库 Привет", cwd="/数据")
        await store.rename(thread_id, "名字")
        assert await found(store, said="ПРИВЕТ", name="名字", cwds=["/数据"]) == [thread_id]


async def test_a_newer_schema_is_refused_even_by_a_server_that_is_running(url, ours, theirs, sql):
    await ours.check()
    sql("insert into appserver.migrations values (%s)", [schema.VERSION + 1])
    try:
        for attempt in ours.check(), theirs.select(Query(1)):
            with pytest.raises(OSError, match=f"has schema {schema.VERSION + 1}.*upgrade appserver"):
                await attempt
    finally:
        sql("delete from appserver.migrations where version > %s", [schema.VERSION])


async def test_a_later_migration_is_applied_once_and_whole_or_not_at_all(postgres, tmp_path, monkeypatch):
    url = postgres.url(name := postgres.create())
    async with open_postgres(url, 15) as store:
        thread_id = await stored(store, "old")
    monkeypatch.setattr(schema, "MIGRATIONS", tmp_path)
    monkeypatch.setattr(schema, "VERSION", version := schema.VERSION + 1)
    (migration := tmp_path / f"{version:03}.sql").write_text("create table appserver.later (); select 1 / 0")
    async with open_postgres(url, 15) as store, anyio.create_task_group() as tasks:
        with pytest.raises(OSError, match="division by zero"):
            await store.check()
        migration.write_text("create table appserver.later ()")
        for _ in range(3):
            tasks.start_soon(store.view, thread_id)
        assert await found(store) == [thread_id]
    assert postgres.sql("select count(*) from appserver.migrations", name) == str(version)


async def test_damage_costs_one_thread_and_is_named(ours, theirs, sql):
    torn, whole = await stored(ours, "one", "two"), await stored(ours, "prompt")
    sql("delete from appserver.pieces where thread_id = %s and start > 0", [torn])
    with pytest.raises(OSError, match=f"lacks the bytes of thread {torn}"):
        await theirs.view(torn)
    await theirs.delete(torn)
    with pytest.raises(NotStored):
        await ours.view(torn)
    await (await theirs.open(whole)).commit(event("task_started", turn_id="next"))


@pytest.mark.parametrize("password", ["se@cret", "se/cret", "se%zzcret", "se cret%", "se/cr?et"])
def test_no_part_of_a_password_that_is_not_encoded_reaches_an_error(password):
    with pytest.raises(RpcError, match="Percent-encode") as refusal:
        Address(f"postgresql://app:{password}@127.0.0.1:1/threads")
    assert "cr" not in refusal.value.message


def test_a_url_is_read_as_libpq_reads_it():
    address = Address("postgres://app:se%40cret@127.0.0.1:1,127.0.0.1:2/threads?connect_timeout=9&password=a@b")
    assert address.name == "127.0.0.1,127.0.0.1:1,2/threads"
    assert "connect_timeout=9" in address.conninfo


async def test_a_database_that_takes_no_writes_fails_the_check_until_it_does(postgres):
    name = postgres.create()
    async with open_postgres(postgres.url(name), 15) as store:
        await store.check()
        postgres.sql(f"alter database {name} set default_transaction_read_only = on")
        await store.database.close()
        with impatient(), pytest.raises(OSError, match="read-only"):
            await store.check()
        postgres.sql(f"alter database {name} reset default_transaction_read_only")
        await store.check()


async def test_reads_that_queue_behind_others_on_a_slow_link_are_waited_for(ours, link, monkeypatch):
    async def read(_):
        return len((await ours.database.read("select repeat('x', 400000)::bytea"))[0][0])

    await gather(read, range(4))
    monkeypatch.setattr(connections, "RETRY_SECONDS", 1.5)
    link.bytes_a_second = 400_000
    assert await gather(read, range(12)) == [400_000] * 12


CROWD = """
set session_replication_role = replica;  -- Checking the keys would double the time.
insert into appserver.threads select n, 1, 0, 0 from generate_series(1, 100000) as n;
insert into appserver.summaries
select n, false, true, null, 'vscode', '', '', n, n, n, '', '{}', n % 10 = 0, n % 5000 = 1
from generate_series(1, 100000) as n;
update appserver.summaries set labels = %s where id = '50000';
analyze;
"""


async def test_a_sweep_and_a_page_of_requests_read_a_few_rows_of_a_hundred_thousand(postgres):
    url, labels = postgres.url(postgres.create()), {"job": "7"}
    page = {"descending": False, "unlisted_too": True, "waiting": True}
    queries = [Query(27, start=(0, ""), **page), Query(27, start=(70_000, ""), **page)]
    queries += [Query(27, labels=labels, **page), Query(27, included_ids=["50000"], **page)]
    async with open_postgres(url, 15) as store, await connections.connect(Address(url)) as connection:
        await store.check()
        await connection.execute(CROWD.replace("%s", f"array['\\x{label_digests(labels)[0].hex()}'::bytea]"))

        async def check(statement, values, rows_found):
            [([explained],)] = await connections.rows(connection, f"explain (analyze, format json) {statement}", values)
            nodes = [explained["Plan"]]
            for node in nodes:
                nodes += node.get("Plans", [])
                assert node["Node Type"] != "Seq Scan", explained
                assert node["Actual Rows"] + node.get("Rows Removed by Filter", 0) < 100, explained
            assert nodes[0]["Actual Rows"] == rows_found

        await check(CLAIM, [[], 4], 4)
        await connection.execute(lists.PLANNING.replace("local ", ""))
        for query, rows_found in zip(queries, (27, 27, 1, 1), strict=True):
            await check(*await lists.page_statement(connection, query), rows_found)
