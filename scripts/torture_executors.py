"""The fleet torture with an executor: a long command is running whenever its server fails.

    python -m scripts.torture_executors [--faults N] [--seed S]

Three servers share one scratch PostgreSQL and one `appserver exec-server`. Each durable job runs a command that prints
numbered lines until it is told to stop. Meanwhile the server that has the job is killed with its disk, drained or
frozen past its lease, or the link to the executor is cut. The command must have run once, and its thread must have
every line.
"""

import argparse
import contextlib
import itertools
import json
import random
import re
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from scripts.torture_fleet import LEASE, Broken, Machine, require
from tests.harness.database import Postgres
from tests.harness.executors import Relay, running
from tests.harness.rig import Reply, Rig, call, items, say
from tests.harness.steps import soon

KINDS = ("kill", "drain", "kill", "freeze", "cut")
COMMAND = (
    "echo {job} >> began; n=0; until [ -e {job}.stop ]; do echo line-$((n += 1)); sleep 0.02; done; "
    "echo $n > {job}.lines; echo over"
)


def reply(body: bytes) -> Reply:
    """The model starts the job's command, and waits for its end."""
    try:
        context = json.loads(body)["input"]
    except ValueError:  # The server died as it was asking.
        return 400
    if not (outputs := [item["output"] for item in context if "output" in item]):
        job, waiting = re.findall(r"Run (job\d+) for (\d+)", body.decode())[0]
        return call("exec_command", cmd=COMMAND.format(job=job), login=False, yield_time_ms=int(waiting))
    if session := re.search(r"running with session ID (\d+)", outputs[-1]):
        return call("write_stdin", session_id=int(session[1]))
    heard_all = "exited with code 0" in outputs[-1] and any("over\n" in output for output in outputs)
    return say("It is over." if heard_all else outputs[-1])


class ExecutorTorture:
    """One job after another, each through one or two faults."""

    def __init__(self, rig: Rig, postgres: Postgres, relay: Relay, seed: int) -> None:
        self.rig = rig
        self.relay = relay
        self.chance = random.Random(seed)
        self.counts: Counter[str] = Counter()
        rig.model.default, rig.model.keep_requests = reply, False
        rig.variables["CODEX_EXEC_SERVER_URL"] = relay.url
        database = postgres.create()
        self.machines = [Machine(rig, postgres, database) for _ in range(3)]
        for machine in self.machines:
            machine.client.initialize()

    def run_job(self, job: str, faults: list[str], folder: Path) -> None:
        client = self.chance.choice(self.machines).client
        thread_id = client.thread(durable=True)
        client.begin(thread_id, f"Run {job} for {self.chance.choice([250, 30_000])} ms.")
        began = folder / "began"
        require(soon(lambda: began.exists() and job in began.read_text().split(), 60), f"{job} never began")
        for kind in faults:
            holder = soon(lambda: self.holder(thread_id), 60)
            require(holder, f"no server goes on with {job}")
            time.sleep(self.chance.uniform(0, 0.6))
            self.wreak(kind, holder)
            self.counts[f"faults: {kind}"] += 1
        time.sleep(self.chance.uniform(0, 2 * LEASE))  # It may end with no server there to hear it.
        (folder / f"{job}.stop").touch()

        client = self.machines[0].client
        require(soon(lambda: client.turns(thread_id)[0]["status"] != "inProgress", 60), f"{job} never ends")
        [turn] = client.turns(thread_id)
        lines = "".join(f"line-{n + 1}\n" for n in range(int((folder / f"{job}.lines").read_text())))
        outputs = [item["aggregatedOutput"] for item in items([turn], "commandExecution")]
        require(began.read_text().split().count(job) == 1, f"{job} began twice")
        require(outputs == [f"{lines}over\n"], f"after {faults}, {job} printed {lines!r}, and its thread has {outputs}")
        require(turn["items"][-1].get("text") == "It is over.", f"after {faults}, {job} ended as {turn}")
        self.counts.update({"commands run once, with all their output": 1, "lines": lines.count("\n")})

    def holder(self, thread_id: str) -> Machine | None:
        for machine in self.machines:
            machine.client.forget()
            if thread_id in machine.client.ask("thread/loaded/list")["data"]:
                return machine
        return None

    def wreak(self, kind: str, machine: Machine) -> None:
        process = machine.client.process
        if kind == "cut":
            self.relay.open = False
            self.relay.cut()
            time.sleep(self.chance.uniform(0, 2))
            self.relay.open = True
        elif kind == "freeze":
            process.send_signal(signal.SIGSTOP)
            time.sleep(LEASE * self.chance.uniform(1.2, 4))
            process.send_signal(signal.SIGCONT)
        else:
            machine.drained = process
            process.send_signal(signal.SIGKILL if kind == "kill" else signal.SIGTERM)
            machine.replace()
            machine.client.initialize()

    def close(self) -> None:
        for machine in self.machines:
            machine.client.close()
            machine.link.close()


def torture_executors(rig: Rig, postgres: Postgres, faults: int, seed: int) -> Counter[str]:
    """Raises Broken. Returns how much of what was done."""
    with (
        running(rig, rig.binary) as box,
        Relay(box.port) as relay,
        contextlib.closing(ExecutorTorture(rig, postgres, relay, seed)) as run,
    ):
        kinds = itertools.islice(itertools.cycle(KINDS), faults)
        for number in itertools.count():
            if not (some := list(itertools.islice(kinds, run.chance.randint(1, 2)))):
                break
            run.run_job(f"job{number}", some, box.folder)
    require("Traceback" not in rig.stderr, rig.stderr)
    return run.counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with Rig(timeout=60) as rig, contextlib.closing(Postgres()) as postgres:
        try:
            counts = torture_executors(rig, postgres, args.faults, args.seed)
        except Broken as broken:
            print(broken, rig.stderr, file=sys.stderr)
            return 1
    for what, count in sorted(counts.items()):
        print(f"{count:7}  {what}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
