"""A page of threads, as indexed queries. Only fixed fragments are joined, and every value is a bound parameter."""

from psycopg import AsyncConnection

from appserver.rollout.message_search import caseless, first_snippet
from appserver.rollout.summary import Summary
from appserver.store.postgres import search_grams
from appserver.store.postgres.changes import digest, label_digests
from appserver.store.postgres.connections import Database, Row, key, raw, rows, transaction
from appserver.store.query import Query
from appserver.support.jsons import Json
from appserver.support.tasks import in_worker

# A term with up to so many matches is looked up in its index. A commoner one fills a page sooner if the threads are
# tried in the page's order. The planner cannot tell the two apart, as it takes a word's grams to be unrelated.
FEW = 2000
SLOW_SECONDS = 25
ARRIVAL_SECONDS = 300  # The database is idle while a page that it has sent is on its way. No row is locked meanwhile.
# Statistics lag behind a growing table, and compiling a query takes longer than running it.
PLANNING = "set local enable_seqscan = off; set local jit = off"
SUB_AGENT_KINDS = ("subAgentReview", "subAgentCompact", "subAgentThreadSpawn", "subAgentOther")
ORDERS = {"created_at": "created_at", "updated_at": "updated_at", "recency_at": "recency_at"}

# For each field of a query that is a term: its table, and what a row that has the term satisfies.
TERMS = {
    "said": ("appserver.said", "reverted_at is null and position(%(said)s in caseless) > 0"),
    "title_part": ("appserver.titles", "position(%(title_part)s in text) > 0"),
    "name": ("appserver.titles", "kind = 'name' and text = %(name)s"),
}
DESCENDANTS = """
with recursive family (id) as (
    select id from appserver.summaries where parent_id = %(ancestor_id)s
    union select child.id from appserver.summaries as child join family on child.parent_id = family.id
)
select id from family where id != %(ancestor_id)s
"""
# `offset 0` keeps the planner from reading the messages of more threads than the page needs.
PAGE = """
select summary,
    (select text from appserver.titles where thread_id = id and kind = 'name'),
    (select text from appserver.titles where thread_id = id and kind = 'preview'),
    {message}
from (select * from appserver.summaries where {filters} order by {order} {bound}) as ordered {joins}
order by {order} limit %(count)s
"""


async def select(database: Database, query: Query) -> list[Summary]:
    async def work(connection: AsyncConnection, _: float) -> list[Row]:
        async with transaction(connection, ARRIVAL_SECONDS):
            await connection.execute(PLANNING)
            return await rows(connection, *await page_statement(connection, query))

    found = await database.run(work, "reads", SLOW_SECONDS if _terms(query) or query.count > FEW else 0)
    return await in_worker(lambda: [_summary(row, query.said) for row in found])


async def page_statement(connection: AsyncConnection, query: Query) -> tuple[str, Json]:
    filters, values = _filters(query)
    joins = []
    for field, term in _terms(query).items():
        table, matches = TERMS[field]
        values[field] = raw(term)
        holders = await rows(connection, *holders_statement(field, term))
        if len(holders) <= FEW:
            filters.append(f"id = any(%({field}_ids)s::text[])")
            values[f"{field}_ids"] = list({thread_id for (thread_id,) in holders})
        first = "order by start, number" if field == "said" else ""
        lookup = f"select text from {table} where thread_id = ordered.id and {matches} {first} limit 1"
        joins.append(f", lateral ({lookup}) as {field}_match")
    direction = "desc" if query.descending else "asc"
    statement = PAGE.format(
        message="said_match.text" if query.said else "null",
        filters=" and ".join(filters),
        order=f"{ORDERS[query.key]} {direction}, id {direction}",
        joins="".join(joins),
        # Unless it knows that few are wanted, the planner reads and sorts every thread that waits.
        bound="limit %(count)s" if query.waiting and not (joins or query.labels) else "offset 0",
    )
    return statement, values


def holders_statement(field: str, term: str) -> tuple[str, Json]:
    table, matches = TERMS[field]
    statement = f"select thread_id from {table} where grams @> %(grams)s::smallint[] and {matches} limit %(limit)s"
    return statement, {field: raw(term), "grams": search_grams.of_term(term), "limit": FEW + 1}


def _terms(query: Query) -> dict[str, str]:
    terms = {"said": query.said and caseless(query.said), "title_part": query.title_part, "name": query.name}
    return {field: term for field, term in terms.items() if term}


def _filters(query: Query) -> tuple[list[str], Json]:
    kinds = [*query.source_kinds, *(SUB_AGENT_KINDS if "subAgent" in query.source_kinds else ())]
    optional = {
        "cwds": ("cwd_digest = any(%(cwds)s)", list(map(digest, query.cwds))),
        "providers": ("provider_digest = any(%(providers)s)", list(map(digest, query.providers))),
        "kinds": ("source_kind = any(%(kinds)s)", list(map(key, kinds))),
        "included_ids": ("id = any(%(included_ids)s)", list(map(key, query.included_ids))),
        "excluded_ids": ("id != all(%(excluded_ids)s)", list(map(key, query.excluded_ids))),
        "labels": ("labels != '{}' and labels @> %(labels)b", label_digests(query.labels)),
        "waiting": ("waiting", query.waiting),
        "runnable": ("runnable", query.runnable),
        "id_part": ("strpos(id, %(id_part)s) > 0", key(query.id_part or "")),
        "parent_id": ("parent_id = %(parent_id)s", key(query.parent_id or "")),
        "ancestor_id": (f"id = any(array({DESCENDANTS}))", key(query.ancestor_id or "")),
    }
    filters = ["archived = %(archived)s", *(condition for condition, value in optional.values() if value)]
    values: Json = {name: value for name, (_, value) in optional.items()}
    values |= {"archived": query.archived, "count": query.count}
    if not query.unlisted_too:
        filters.append("listed")
    if query.start:
        filters.append(f"({ORDERS[query.key]}, id) {'<=' if query.descending else '>='} (%(time)s, %(id)s)")
        values |= {"time": query.start[0], "id": key(query.start[1])}
    return filters, values


def _summary(row: Row, term: str | None) -> Summary:
    data, name, preview, message = row
    summary = Summary.unpack(data)
    summary.thread["name"] = name and name.decode()
    summary.thread["preview"] = preview.decode()
    return summary._replace(snippet=first_snippet([message.decode()], term) if term else None)
