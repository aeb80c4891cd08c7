"""A database that was written with schema 1. Never edit it: every later version has to open it as it is."""

import gzip
import json

import psycopg

from appserver.store.postgres import schema
from tests.harness.frozen import FROZEN_DATABASES, everything, within

SCHEMA_1 = FROZEN_DATABASES / "schema-1"


def test_the_frozen_database_opens_whole(rig, fleet):
    with psycopg.connect(fleet.url) as connection:
        connection.execute(gzip.decompress((SCHEMA_1 / "dump.sql.gz").read_bytes()))
    frozen = json.loads((SCHEMA_1 / "expected.json").read_bytes())
    assert within(frozen["shown"], everything(rig, fleet.start(), frozen["ids"])) == frozen["shown"]

    # Migrating it gives what a new database has, so no released migration has been edited.
    assert fleet.postgres.sql("select max(version) from appserver.migrations", fleet.database) == str(schema.VERSION)
    migrated, new = (fleet.postgres.dump(url, "--schema-only") for url in (fleet.url, fleet.postgres.emptied()))
    assert migrated == new
