"""Three servers compete for a few threads in one scratch PostgreSQL, while things go wrong around them.

    python -m scripts.torture --fleet [--faults N] [--seed S] [--server EXECUTABLE]

At each random moment a server is killed and its disk deleted, a server is frozen past its lease or drained, a link is
cut, or the database crashes. Afterwards everything acknowledged must be there exactly once, every command that ran must
have been stored, and each thread must read as the work of one writer at a time. The servers also run the durable jobs
of torture_jobs.py.
"""

import contextlib
import itertools
import json
import random
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import psycopg

from scripts.torture_jobs import FLAGS, JobLost, Jobs
from tests.harness.database import Postgres, Relay
from tests.harness.rig import Client, Json, Reply, Rig, RpcError, call, items, say, text

LEASE = 1
DRAIN = 2
LONG_OUTAGE = 6.5  # Longer than a request retries.
CONTESTED = 3  # The newest threads, which all servers ask for.
MAX_TURNS = 20
MARK = re.compile(r"<[pa]\d+>")  # Every prompt and every answer begins with one of its own.
TURNED_AWAY = ("active writer", "thread not found", "no active turn", "shutting down")
# The store may have these all the same, if the link broke just then.
FAILED = ("the store at", "has taken the thread", "the connection ended")


class Broken(Exception):
    """The fleet broke a promise."""


@dataclass
class Ledger:
    """What the servers have said of one thread."""

    prompts: list[str] = field(default_factory=list)  # Acknowledged, steers included.
    finished: dict[str, list[str]] = field(default_factory=dict)  # The messages of each turn that was said to complete.
    inherited: list[str] = field(default_factory=list)  # The prompts that its source had when it was forked.


class Machine:
    """One server, with a disk and a link of its own."""

    def __init__(self, rig: Rig, postgres: Postgres, database: str) -> None:
        self.rig = rig
        self.link = Relay(postgres.port)
        self.url = postgres.url(database, self.link.port)
        self.busy_until = 0.0  # With a fault that lasts.
        self.drained: object = None  # The process that was last told to stop.
        self.boot()

    def boot(self) -> None:
        self.home = Path(tempfile.mkdtemp(prefix="machine-", dir=self.rig.root))
        shutil.copy(self.rig.home / "config.toml", self.home)
        env = self.rig.env | {"CODEX_HOME": str(self.home), "TMPDIR": str(self.home), "APPSERVER_STORE": self.url}
        argv = [self.rig.binary, "app-server", "-c", f"store_lease_secs={LEASE}", *FLAGS]
        argv += ["-c", f"shutdown_drain_secs={DRAIN}"]
        self.client = Client(argv, env, self.rig.workspace, self.rig.timeout)

    def replace(self) -> None:
        status = self.client.process.wait()
        log = (self.rig.root / "stderr.log").read_text(errors="replace")
        told = (0, -signal.SIGTERM) if self.drained is self.client.process else ()  # The second, if it was starting.
        require(status in (-signal.SIGKILL, *told), f"a server ended by itself, with status {status}\n{log}")
        self.client.close()
        shutil.rmtree(self.home)
        self.boot()


class FleetTorture:
    """The work that the servers do, the faults, and the ledgers that the store is held to."""

    def __init__(self, rig: Rig, postgres: Postgres, seed: int) -> None:
        self.rig = rig
        self.postgres = postgres
        self.seed = seed
        self.database = postgres.create()
        self.machines = [Machine(rig, postgres, self.database) for _ in range(3)]
        self.ledgers: dict[str, Ledger] = {}
        self.turned_away: set[str] = set()
        self.failed: set[str] = set()
        self.told: dict[str, list[str]] = {}  # For a request's newest prompt, all the prompts that the model was sent.
        self.counts: Counter[str] = Counter()
        self.jobs = Jobs(rig, self.counts)
        self.over = threading.Event()
        self.progress = threading.Event()
        self._numbers = itertools.count()
        self._timers: list[threading.Timer] = []
        rig.model.default, rig.model.keep_requests = self.reply, False

    def mark(self, kind: str) -> str:
        return f"<{kind}{next(self._numbers)}>"

    def reply(self, body: bytes) -> Reply:
        """The model does as the newest message says."""
        try:
            context = json.loads(body)["input"]
        except ValueError:  # The server died as it was asking.
            return 400
        if reply := self.jobs.reply(context):
            return reply
        prompts = prompts_in(context)
        self.told[prompts[-1]] = prompts
        if "run a command" in (newest := json.dumps(context[-1])):
            return call("exec_command", cmd=f"echo command-{next(self._numbers)}. >> ran", login=False)
        return say(self.mark("a"), *[" word", 0.03 if "stream" in newest else 0.0] * 10)

    def drive(self, number: int) -> None:
        machine, chance = self.machines[number], random.Random(f"{self.seed}/{number}")
        while not self.over.is_set():
            try:
                machine.client.initialize()
                while not self.over.is_set():
                    self.act(machine.client, chance)
            except (EOFError, BrokenPipeError):
                machine.replace()

    def act(self, client: Client, chance: random.Random) -> None:
        client.forget()
        with self.unless_refused():
            self.jobs.act(client, chance)
        short = [thread_id for thread_id, ledger in list(self.ledgers.items()) if len(ledger.prompts) < MAX_TURNS]
        mark = self.mark("p")
        with self.unless_refused(mark):
            if len(short) < CONTESTED:
                thread_id = client.thread(historyMode=chance.choice(["paginated", "legacy"]))
            else:
                client.ask("thread/resume", threadId=(thread_id := chance.choice(short)), excludeTurns=True)
            wish = chance.choice(["answer", "stream", "stream", "run a command"])
            turn_id = client.begin(thread_id, f"{mark} {wish}")["id"]
            self.ledgers.setdefault(thread_id, Ledger()).prompts.append(mark)
            self.counts["prompts acknowledged"] += 1
            self.follow(client, chance, thread_id, turn_id)
        time.sleep(chance.uniform(0, 0.05))

    def follow(self, client: Client, chance: random.Random, thread_id: str, turn_id: str) -> None:
        ledger = self.ledgers[thread_id]
        if chance.random() < 0.3:
            with self.unless_refused(mark := self.mark("p")):
                client.ask("turn/steer", threadId=thread_id, expectedTurnId=turn_id, input=text(f"{mark} answer"))
                ledger.prompts.append(mark)
                self.counts["steers acknowledged"] += 1
        if chance.random() < 0.03:
            inherited = list(ledger.prompts)
            with self.unless_refused():
                fork = client.ask("thread/fork", threadId=thread_id, excludeTurns=True)["thread"]["id"]
                self.ledgers[fork] = Ledger(inherited=inherited)
                self.counts["forks acknowledged"] += 1
        status = client.finish(turn_id)["status"]
        self.counts[f"turns {status}"] += 1
        if status == "completed":
            shown = [seen["item"] for seen in client.events("item/completed") if seen["turnId"] == turn_id]
            ledger.finished[turn_id] = marks_in(shown)
            self.progress.set()

    @contextlib.contextmanager
    def unless_refused(self, mark: str = ""):
        try:
            yield
        except RpcError as error:
            if any(reason in error.message for reason in TURNED_AWAY):
                self.turned_away.add(mark)
                self.counts["requests turned away"] += 1
            elif any(reason in error.message for reason in FAILED):
                self.failed.add(mark)
                self.counts["requests failed by the store"] += 1
            else:
                raise

    def wreak(self, faults: int, drivers: list) -> None:
        chance = random.Random(self.seed)
        kinds = itertools.cycle([self.kill, self.freeze, self.cut, self.crash, self.drain, self.freeze, self.cut])
        for fault in itertools.islice(kinds, faults):
            self.progress.clear()
            recovered = self.progress.wait(self.rig.timeout)
            for driver in drivers:
                if driver.done():
                    driver.result()
            require(recovered, "no turn completes any more")
            time.sleep(chance.uniform(0, 0.4))
            while not (well := [one for one in self.machines if one.busy_until < time.monotonic()]):
                time.sleep(0.05)
            fault(chance.choice(well), chance)
            self.counts[f"faults: {fault.__name__}"] += 1

    def kill(self, machine: Machine, chance: random.Random) -> None:
        machine.client.process.kill()

    def drain(self, machine: Machine, chance: random.Random) -> None:
        machine.drained = process = machine.client.process
        process.terminate()
        machine.busy_until = time.monotonic() + DRAIN

    def freeze(self, machine: Machine, chance: random.Random) -> None:
        process = machine.client.process
        process.send_signal(signal.SIGSTOP)
        seconds = LONG_OUTAGE if chance.random() < 0.1 else LEASE * chance.uniform(1.2, 2)
        self.mend(machine, seconds, lambda: process.send_signal(signal.SIGCONT))

    def cut(self, machine: Machine, chance: random.Random) -> None:
        """At once, or just as a commit has gone through, so that its reply is lost."""
        link = machine.link
        link.refusing = True
        link.lose_reply_to = chance.choice([None, b"task_started", b"task_complete", b"function_call"])
        if not link.lose_reply_to:
            link.cut()
        seconds = LONG_OUTAGE if chance.random() < 0.2 else chance.uniform(0, 2 * LEASE)
        self.mend(machine, seconds, lambda: setattr(link, "refusing", False))

    def crash(self, machine: Machine, chance: random.Random) -> None:
        self.postgres.crash()
        self.postgres.start()

    def mend(self, machine: Machine, seconds: float, action) -> None:
        machine.busy_until = time.monotonic() + seconds
        self._timers.append(threading.Timer(seconds, action))
        self._timers[-1].start()

    def run(self, faults: int) -> None:
        try:
            with ThreadPoolExecutor() as pool:
                drivers = [pool.submit(self.drive, number) for number in range(len(self.machines))]
                try:
                    self.wreak(faults, drivers)
                finally:
                    self.over.set()
                    for timer in self._timers:
                        timer.join()
            for driver in drivers:
                driver.result()
        finally:
            for machine in self.machines:
                machine.client.close()
                machine.link.close()

    def check(self) -> None:
        """From a new machine, and from the tables themselves."""
        machine = Machine(self.rig, self.postgres, self.database)
        with contextlib.closing(machine.link), contextlib.closing(machine.client) as client:
            client.initialize()
            time.sleep(LEASE)  # The last server to be killed may have held one.
            self.jobs.check(client)
            for thread_id, ledger in self.ledgers.items():
                self.check_history(thread_id, ledger, client.turns(thread_id))
                # A steer that a crash left waiting is indexed at a resume, and the next request waits for that.
                client.ask("thread/resume", threadId=thread_id, excludeTurns=True)
                client.ask("thread/read", threadId=thread_id)
                for mark in ledger.prompts:
                    found = client.ask("thread/search", searchTerm=mark, limit=100)["data"]
                    placed = thread_id in [one["thread"]["id"] for one in found]
                    require(placed, f"{thread_id}: a search does not find {mark}")
        stored: set[str] = set()
        with psycopg.connect(self.postgres.url(self.database)) as connection:
            for thread_id, size in connection.execute("select id, size from appserver.threads").fetchall():
                query = "select start, epoch, data from appserver.pieces where thread_id = %s order by start"
                pieces = connection.execute(query, [thread_id]).fetchall()
                stored.update(re.findall(r"command-\d+\.", check_pieces(thread_id, size, pieces)))
                self.counts["changes of writer"] += len({epoch for _, epoch, _ in pieces}) - 1
        ran = path.read_text().split() if (path := self.rig.workspace / "ran").exists() else []
        require(len(ran) == len(set(ran)), "a command ran twice")
        require(set(ran) <= stored, f"commands ran that were not stored: {set(ran) - stored}")
        self.counts.update({"commands run": len(ran), "threads": len(self.ledgers)})

    def check_history(self, thread_id: str, ledger: Ledger, turns: list[Json]) -> None:
        marks, prompts = marks_in(turns), prompts_in(list(items(turns, "userMessage")))
        require(len(marks) == len(set(marks)), f"{thread_id}: a message is there twice: {marks}")
        lost = {*ledger.prompts, *ledger.inherited} - set(prompts)
        require(not lost, f"{thread_id}: acknowledged and lost: {lost}")
        require(self.turned_away.isdisjoint(prompts), f"{thread_id}: it has a prompt that was turned away")
        self.counts["prompts stored although their request failed"] += len(self.failed.intersection(prompts))
        by_id = {turn["id"]: turn for turn in turns}
        for turn_id, shown in ledger.finished.items():
            kept = by_id.get(turn_id, {})
            whole = kept.get("status") == "completed" and marks_in(kept) == shown
            require(whole, f"{thread_id}: a turn that completed with {shown} reads as {kept}")
        for position, mark in enumerate(prompts, 1):
            told = self.told.get(mark, prompts[:position])
            require(told == prompts[:position], f"{thread_id}: it has {prompts}, but a server told the model {told}")


def check_pieces(thread_id: str, size: int, pieces: list[tuple[int, int, bytes]]) -> str:
    """Returns the rollout. A second writer would show as an older epoch, a repeated number or a turn out of place."""
    starts, epochs, data = zip(*pieces, strict=True)
    require([*starts, size] == list(itertools.accumulate(map(len, data), initial=0)), f"{thread_id}: it has a gap")
    require(list(epochs) == sorted(epochs), f"{thread_id}: a writer came back after it was replaced")
    rollout = b"".join(data).decode()
    lines = [json.loads(line) for line in rollout.splitlines()]
    numbers = [line.get("ordinal", line.get("line")) for line in lines]
    require(numbers == list(range(len(lines))), f"{thread_id}: its lines are numbered {numbers}")
    newest = None
    for payload in (line["payload"] for line in lines):
        if payload.get("type") == "task_started":
            newest = payload["turn_id"]
        require(payload.get("turn_id", newest) == newest, f"{thread_id}: a turn went on after the next began")
    return rollout


def marks_in(value: object) -> list[str]:
    return MARK.findall(json.dumps(value))


def prompts_in(value: object) -> list[str]:
    return [mark for mark in marks_in(value) if mark.startswith("<p")]


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise Broken(complaint)


def torture_fleet(rig: Rig, postgres: Postgres, faults: int, seed: int) -> Counter[str]:
    """Raises Broken or JobLost. Returns how much of what was done."""
    run = FleetTorture(rig, postgres, seed)
    run.run(faults)
    run.check()
    log = (rig.root / "stderr.log").read_text(errors="replace")
    require("Traceback" not in log, log)
    return run.counts


def main(server: str, faults: int, seed: int) -> int:
    with Rig(server, timeout=60) as rig, contextlib.closing(Postgres()) as postgres:
        try:
            counts = torture_fleet(rig, postgres, faults, seed)
        except (Broken, JobLost) as broken:
            print(broken, file=sys.stderr)
            return 1
    for what, count in sorted(counts.items()):
        print(f"{count:7}  {what}")
    print(f"Nothing was lost in {faults} faults.")
    return 0
