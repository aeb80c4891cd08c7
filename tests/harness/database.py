"""A scratch PostgreSQL on loopback, a relay in front of it that can be cut, and servers that share nothing else."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import psycopg

from appserver.store.postgres.store import open_postgres
from tests.harness.rig import Client, Rig

PASSWORD = "store-secret-4711"
_names = itertools.count(1)


def _program(name: str) -> str:
    return max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=name)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


async def _make_schema(url: str) -> None:
    async with open_postgres(url, 15) as store:
        await store.check()


class Postgres:
    """A database server of its own, in a folder that goes when it is closed."""

    def __init__(self, fsync: bool = False) -> None:
        """Only a benchmark needs `fsync`: `crash` ends the processes, and the kernel keeps what they wrote."""
        self._fsync = fsync
        self.port = _free_port()
        self._reused = ""
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-", dir="/var/tmp"))
        self.user = "postgres" if os.geteuid() == 0 else None  # It will not run as root.
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(self.folder, self.user)
        login = ("-U", "app", "-A", "scram-sha-256", "--pwfile", "password")
        self._run("initdb", "-D", "data", "-E", "UTF8", "-N", *login)
        self.start()

    def _run(self, name: str, *arguments: str) -> str:
        env = os.environ | {"PGPASSWORD": PASSWORD, "LC_ALL": "C.UTF-8"}
        command = [_program(name), *arguments]
        return subprocess.check_output(command, cwd=self.folder, env=env, user=self.user, text=True).strip()

    def start(self) -> None:
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def crash(self) -> None:
        self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")

    def sql(self, statement: str, database: str = "postgres") -> str:
        return self._run("psql", "-XAtc", statement, "-h", "127.0.0.1", "-p", str(self.port), "-U", "app", database)

    def create(self, options: str = "") -> str:
        name = f"store{next(_names)}"
        self.sql(f"create database {name} {options}")
        return name

    def dump(self, url: str, *options: str) -> str:
        """As plain SQL, without the lines that only psql understands."""
        dumped = self._run("pg_dump", "--no-owner", "--inserts", *options, url)
        return "\n".join(line for line in dumped.splitlines() if not line.startswith("\\"))

    def url(self, database: str, port: int | None = None) -> str:
        return f"postgresql://app:{PASSWORD}@127.0.0.1:{port or self.port}/{database}?sslmode=disable"

    def emptied(self) -> str:
        """The URL of a database that has the schema and no thread. Using it again is quicker than making one."""
        if not self._reused:
            self._reused = self.url(self.create())
            with ThreadPoolExecutor() as worker:  # This thread may have an event loop already.
                worker.submit(anyio.run, _make_schema, self._reused).result()
        with psycopg.connect(self._reused) as connection:
            connection.execute("delete from appserver.threads")
        return self._reused

    def close(self) -> None:
        self.crash()
        shutil.rmtree(self.folder)


class PgBouncer:
    """A pooler in transaction mode. It deals its few backends out in turn, so that any session state goes astray."""

    def __init__(self, postgres: Postgres) -> None:
        self.port = _free_port()
        folder = postgres.folder
        (folder / "users.txt").write_text(f'"app" "{PASSWORD}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users.txt\npool_mode = transaction\n"
            "default_pool_size = 3\nserver_round_robin = 1\nserver_login_retry = 1\n"
            "server_reset_query = discard all\nserver_reset_query_always = 1\nlogfile = pgbouncer.log\n"
        )
        program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        self._process = subprocess.Popen([program, "-q", "pgbouncer.ini"], cwd=folder, user=postgres.user)
        while self._process.poll() is None:
            with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.02)
        raise OSError(f"pgbouncer ended with status {self._process.returncode}")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


class Relay:
    """Passes bytes to and from a loopback port until it is cut."""

    def __init__(self, target: int) -> None:
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.refusing = False
        self.bytes_a_second: float | None = None  # In each direction of each connection.
        self.silent = False  # Bytes are taken, and none is passed on.
        self.lose_reply_to: bytes | None = None  # Once: what holds these bytes arrives, and the link then breaks.
        self.received = 0  # Bytes, from the target.
        self.delay: tuple[bytes, threading.Event] | None = None  # Once: what holds these bytes waits for the event.
        self._sockets: list[socket.socket] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    if self.refusing:
                        raise ConnectionRefusedError
                    far = socket.create_connection(("127.0.0.1", self._target))
                except OSError:
                    near.close()
                    continue
                self._sockets += [near, far]
                for source, sink in (near, far), (far, near):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink, source is near), daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket, outward: bool) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.received += 0 if outward else len(data)
                if outward and (delay := self.delay) and delay[0] in data:
                    self.delay = None
                    delay[1].wait(60)
                if outward and self.lose_reply_to and self.lose_reply_to in data:
                    self.lose_reply_to = None
                    source.shutdown(socket.SHUT_RDWR)
                if self.bytes_a_second:
                    time.sleep(len(data) / self.bytes_a_second)
                if not self.silent:
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def cut(self) -> None:
        """Break every connection that is open. New ones are taken unless `refusing` is set."""
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop() as held:
                held.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()


class Fleet:
    """Each server gets a new home with nothing but the config, as on a machine of its own."""

    def __init__(self, rig: Rig, postgres: Postgres) -> None:
        self.rig = rig
        self.postgres = postgres
        self.database = postgres.create()
        self.relay = Relay(postgres.port)
        self.url = postgres.url(self.database, self.relay.port)
        self.homes: dict[Client, Path] = {}

    def env(self, home: Path) -> dict[str, str]:
        return self.rig.env | {"CODEX_HOME": str(home), "APPSERVER_STORE": self.url}

    def spawn(self, *flags: str) -> Client:
        home = Path(tempfile.mkdtemp(prefix="machine-", dir=self.rig.root))
        shutil.copy(self.rig.home / "config.toml", home)
        argv = [self.rig.binary, "app-server", *flags]
        client = Client(argv, self.env(home), self.rig.workspace, self.rig.timeout)
        self.rig.clients.append(client)
        self.homes[client] = home
        return client

    def start(self, *flags: str) -> Client:
        client = self.spawn(*flags)
        client.initialize()
        return client

    def close(self) -> None:
        for client in self.homes:
            client.close()
        self.relay.close()

    def lose(self, client: Client) -> None:
        """The machine goes, with its disk."""
        client.kill()
        shutil.rmtree(self.homes[client])
