"""Databases that were written with each schema. Never edit them: every later version has to open them as they are."""

import gzip
import json

import psycopg
import pytest

from appserver.store.postgres import schema
from tests.harness.frozen import FROZEN_DATABASES, check_that_they_go_on, everything, unfinished, within

KEPT = {"threads": "*", "pieces": "*", "titles": "*", "said": "*", "summaries": "id, archived, listed, summary"}


def content(connection):
    queries = (f"select {columns} from appserver.{table} order by 1, 2, 3" for table, columns in KEPT.items())
    return [connection.execute(query).fetchall() for query in queries]


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_the_frozen_database_opens_whole(rig, fleet, version):
    folder = FROZEN_DATABASES / f"schema-{version}"
    frozen = json.loads((folder / "expected.json").read_bytes())
    with psycopg.connect(fleet.url, autocommit=True) as connection:
        connection.execute(gzip.decompress((folder / "dump.sql.gz").read_bytes()))
        before, client = content(connection), fleet.start()
        client.ask("thread/list")
        assert content(connection) == before
    if left := frozen.get("left"):
        assert within(frozen["unfinished"], unfinished(client, left)) == frozen["unfinished"]
    assert within(frozen["shown"], everything(rig, client, frozen["ids"])) == frozen["shown"]
    if left:
        check_that_they_go_on(rig, client, frozen)

    # Migrating it gives what a new database has, so no released migration has been edited.
    assert fleet.postgres.sql("select max(version) from appserver.migrations", fleet.database) == str(schema.VERSION)
    migrated, new = (fleet.postgres.dump(url, "--schema-only") for url in (fleet.url, fleet.postgres.emptied()))
    assert migrated == new
