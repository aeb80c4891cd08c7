"""Threads on PostgreSQL: a turn, lists and searches of very many, and several servers at once.

Each run has a scratch database on loopback, with the default settings. The reference has only its files.
"""

import contextlib
import random
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import anyio
import psutil
import psycopg
from codex_cli_bin import bundled_codex_path

from appserver.rollout.message_search import caseless
from appserver.store.postgres import lists, search_grams
from appserver.store.postgres.connections import Address, connect, rows, transaction
from appserver.store.query import Query
from appserver.support.clock import new_id
from scripts.benchmark.workloads import Figures, completed, ms_since, turns
from tests.harness.database import Postgres
from tests.harness.rig import Client, Rig, say
from tests.harness.stores import PostgresRig

THREADS = 100_000
THREADS_A_SERVER = 8
SECONDS = 5
RARE, COMMON = "数据库迁移", "the"


@contextlib.contextmanager
def on_postgres(binary: str) -> Iterator[tuple[PostgresRig, Postgres]]:
    with contextlib.closing(Postgres(fsync=True)) as postgres, PostgresRig(binary, postgres.emptied(), lease=15) as rig:
        rig.timeout, rig.model.keep_requests = 900, False
        yield rig, postgres


def store(rig: Rig, scale: float) -> Figures:
    with contextlib.ExitStack() as stack:
        if rig.binary != str(bundled_codex_path()):
            rig, _ = stack.enter_context(on_postgres(rig.binary))
        return {"empty turn on PostgreSQL, ms": turns(rig, scale)["empty turn, ms"]}


def fleet(server: str, scale: float) -> Figures:
    """Empty turns, as fast as they will go."""
    figures = {}
    with on_postgres(server) as (rig, postgres):
        for count in 1, 2, 4:
            servers = [rig.start() for _ in range(count)]
            with ThreadPoolExecutor(count) as pool:
                threads = list(pool.map(_warm_threads, servers))
                before, start = _spent(postgres, servers), time.perf_counter()
                done = sum(pool.map(_turns_for_a_while, servers, threads, [SECONDS * scale] * count))
            figures[f"turns a second, fleet of {count}"] = done / (time.perf_counter() - start)
            if count == 1:
                spent = _spent(postgres, servers)
                figures |= {name: (spent[name] - before[name]) / done for name in spent}
            for one in servers:
                one.close()
    return figures


def takeover(server: str, scale: float) -> Figures:
    """From a server's death until another, which no client has asked, sends the turn's next request to the model."""
    times, asked = [], threading.Semaphore(0)
    with on_postgres(server) as (rig, _):
        rig.model.default = lambda body: asked.release() or say("ok")
        for _ in range(max(1, round(5 * scale))):
            doomed, heir = rig.start(), rig.start("-c", "recover_turns=1")
            rig.model.will(say("So far", threading.Event()))
            doomed.begin(thread := doomed.thread(durable=True), "Work.")
            doomed.expect("item/agentMessage/delta")
            doomed.ask("thread/read", threadId=thread)  # It renews the lease, which makes this the worst case.
            start = time.perf_counter()
            doomed.kill()
            assert asked.acquire(timeout=60)
            times.append(ms_since(start))
            while heir.turns(thread)[0]["status"] == "inProgress":
                time.sleep(0.05)
            heir.close()
    return {"takeover, 15 s lease, median, ms": statistics.median(times), "takeover, slowest, ms": max(times)}


def crowd(server: str, scale: float) -> Figures:
    """It fails if any of these queries is planned as a scan of a table."""
    count = int(THREADS * scale)
    with on_postgres(server) as (rig, _):
        client = rig.start()
        completed(client, client.thread(), "the model for the rest")
        _fill(rig.url, count)
        assert len(client.ask("thread/search", searchTerm=RARE, limit=100)["data"]) == len(range(0, count, 10_000))
        requests = {
            "first page": ("thread/list", {}),
            "page from the middle": ("thread/list", {"cursor": _middle_cursor(client)}),
            "page by title": ("thread/list", {"searchTerm": RARE}),
            "rare term": ("thread/search", {"searchTerm": RARE}),
            "common term": ("thread/search", {"searchTerm": COMMON}),
            "one letter": ("thread/search", {"searchTerm": "e"}),
        }
        figures = {f"{name} of {count:,}, ms": _timed(client, *request) for name, request in requests.items()}
        for query in Query(26), Query(26, key="updated_at"), Query(26, said=RARE), Query(26, said=COMMON):
            plan = anyio.run(plan_of, rig.url, query)
            assert "Seq Scan" not in plan and ("Bitmap Index Scan on said_grams" in plan or not query.said), plan
    return figures


async def plan_of(url: str, query: Query) -> str:
    """What EXPLAIN says of the statements that answer the query."""
    async with await connect(Address(url)) as connection, transaction(connection):
        await connection.execute(lists.PLANNING)
        statements = [lists.holders_statement("said", caseless(query.said))] if query.said else []
        statements.append(await lists.page_statement(connection, query))
        plans = [await rows(connection, f"explain analyze {text}", values) for text, values in statements]
    return "\n".join(line for plan in plans for (line,) in plan)


def _warm_threads(server: Client) -> list[str]:
    threads = [server.thread() for _ in range(THREADS_A_SERVER)]
    _one_turn_each(server, threads)
    return threads


def _one_turn_each(server: Client, threads: list[str]) -> None:
    server.forget()
    asked = [server.send("turn/start", threadId=one, input=[{"type": "text", "text": "hi"}]) for one in threads]
    assert all(server.finish(server.result(request)["turn"]["id"])["status"] == "completed" for request in asked)


def _turns_for_a_while(server: Client, threads: list[str], seconds: float) -> int:
    done, until = 0, time.perf_counter() + seconds
    while time.perf_counter() < until:
        _one_turn_each(server, threads)
        done += len(threads)
    return done


def _spent(postgres: Postgres, servers: list[Client]) -> Figures:
    def cpu_ms(processes: list[psutil.Process]) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes) * 1000

    database = psutil.Process(int((postgres.folder / "data" / "postmaster.pid").read_text().split()[0]))
    return {
        "server CPU a turn, ms": cpu_ms([psutil.Process(server.process.pid) for server in servers]),
        "database CPU a turn, ms": cpu_ms(database.children()),
        "WAL a turn, KB": float(postgres.sql("select pg_current_wal_lsn() - '0/0'")) / 1000,
    }


def _fill(url: str, count: int) -> None:
    """Rows like those of the one stored thread, with a prompt and an answer of made-up words, but no lines."""
    chance = random.Random(1)
    words = ["".join(chance.choices("etaoinshrdlcumwfgypb", k=chance.randint(2, 9))) for _ in range(20_000)]
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("create temporary table made (id text, number int, turn int, text bytea, grams smallint[])")
        with connection.cursor().copy("copy made from stdin") as copy:
            for number in range(count):
                thread_id = new_id()
                for turn, length in enumerate((6, 30)):
                    said = " ".join([COMMON, *chance.choices(words, k=length), "" if number % 10_000 else RARE])
                    copy.write_row((thread_id, number, turn, said.encode(), search_grams.of_text(said)))
        # Building these afterwards is much quicker than adding to them.
        indexes = connection.execute("select indexname, indexdef from pg_indexes where indexname ~ 'grams'").fetchall()
        for name, _ in indexes:
            connection.execute(f"drop index appserver.{name}")
        connection.execute("""
            insert into appserver.threads select id, 1, 0, 0 from made where turn = 0;
            insert into appserver.summaries
            select made.id, archived, listed, parent_id, source_kind, cwd_digest, provider_digest,
                number, number, number,
                convert_to(regexp_replace(
                    replace(convert_from(summary, 'utf8'), model.id, made.id),
                    '(,\\d+){3},null,false,', format(',%1$s,%1$s,%1$s,null,false,', number)
                ), 'utf8')
            from made, (select * from appserver.summaries) as model where turn = 0;
            insert into appserver.titles select id, 'preview', text, grams from made where turn = 0;
            insert into appserver.said select id, 0, turn, '', null, text, text, grams from made;
        """)
        for _, definition in indexes:
            connection.execute(definition)
        connection.execute("vacuum analyze")


def _middle_cursor(client: Client) -> str:
    half = len(client.ask("thread/search", searchTerm=RARE, limit=100)["data"]) // 2
    page = client.ask("thread/search", searchTerm=RARE, limit=max(1, half))
    return page["nextCursor"] or page["backwardsCursor"]


def _timed(client: Client, method: str, params: dict) -> float:
    times = []
    for _ in range(9):
        start = time.perf_counter()
        assert client.ask(method, **params)["data"]
        times.append(ms_since(start))
    return statistics.median(times)
