"""Running checks that were written for files on PostgreSQL too. STORE=postgres runs any check there."""

import os
import time

import psycopg

from tests.harness.rig import Rig

ON_BOTH = (
    "tests/conformance/test_threads.py",
    "tests/conformance/test_lineage.py",
    "tests/conformance/test_compaction.py",
    "tests/threads/test_queue.py",
)
ABOUT_FILES = (
    "test_a_thread_is_announced_at_once_but_stored_at_its_first_turn",
    "test_history_older_than_lineage_has_null_roots",
)


def choose_stores(metafunc):
    """For `pytest_generate_tests`. The `rig` fixture gets the store's name as its parameter."""
    path, _, name = metafunc.definition.nodeid.partition("::")
    if "rig" not in metafunc.fixturenames or "postgres" in metafunc.fixturenames or name in ABOUT_FILES:
        return
    if os.environ.get("STORE") == "postgres":
        metafunc.parametrize("rig", ["postgres"], indirect=True)
    elif path in ON_BOTH and "SERVER" not in os.environ:
        metafunc.parametrize("rig", ["files", "postgres"], indirect=True)


def rig_for(request, binary):
    if getattr(request, "param", "files") == "files":
        return Rig(binary)
    return PostgresRig(binary, request.getfixturevalue("postgres").emptied())


class PostgresRig(Rig):
    """Its servers share a database as well as a home."""

    def __init__(self, binary, url, lease=1):
        super().__init__(binary)
        self.url = url
        (self.home / "appserver").mkdir()
        (self.home / "appserver" / "config.toml").write_text(f"store_lease_secs = {lease}\n")

    @property
    def env(self):
        return super().env | {"APPSERVER_STORE": self.url}

    def spawn(self, *flags, binary=None):
        if self.clients and all(client.process.poll() is not None for client in self.clients):
            self._outwait_leases()
        return super().spawn(*flags, binary=binary)

    def _outwait_leases(self):
        """A dead server's file locks go at once, but its leases have to run out."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            while connection.execute("select from appserver.threads where leased_until > now()").rowcount:
                time.sleep(0.05)
