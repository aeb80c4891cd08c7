"""Kills the server at random moments, and checks that it kept everything it had acknowledged.

    python -m scripts.torture [--kills N] [--seed S] [--server EXECUTABLE] [--daemon | --undo]

Each life of the server prompts, steers, interrupts, runs commands, forks and reverts until a timer sends SIGKILL.
The next life must show every acknowledged message exactly once and in order, in history and to the model, must
show nothing of a reverted turn, and must complete a new turn. The seed fixes the choices, but not the timing.
Each life also submits the durable jobs of torture_jobs.py, answers them, and goes on with those of earlier lives.
With --daemon the client is served by the home's daemon, and it is the daemon that is killed.
With --undo the kills come during snapshots, restores and redos, and it is the files that are checked.
"""

import argparse
import contextlib
import copy
import itertools
import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from scripts.torture_jobs import FLAGS, JobLost, Jobs
from scripts.torture_undo import FilesLost, torture_undo
from tests.harness.rig import Client, Json, Reply, Rig, RpcError, call, items, say, text

MODES = (
    {"historyMode": "paginated"},
    {"historyMode": "legacy"},
    {"historyMode": "legacy", "persistExtendedHistory": True},
)
MAX_TURNS = 25  # A longer thread is left alone, so that checks stay quick.
MARK = re.compile(r"<\d+>")  # Every message begins with one of its own.


class Lost(Exception):
    """The server broke a promise."""


@dataclass
class Turn:
    """What the server has said of a turn."""

    marks: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    status: str | None = None


@dataclass
class Thread:
    shows_commands: bool
    turns: dict[str, Turn] = field(default_factory=dict)
    reverted: set[str] = field(default_factory=set)  # Marks that must never be seen again.
    reverting: str | None = None  # A revert that has had no answer may or may not have happened.

    def drop_from(self, turn_id: str) -> None:
        for dropped in list(self.turns)[list(self.turns).index(turn_id) :]:
            self.reverted.update(self.turns.pop(dropped).marks)


class Torture:
    def __init__(self, rig: Rig, seed: int, daemon: bool) -> None:
        self.rig = rig
        self.seed = seed
        self.daemon = daemon
        self._victim = 0
        self.threads: dict[str, Thread] = {}
        self.touched: set[str] = set()
        self.counts: Counter[str] = Counter()
        self.jobs = Jobs(rig, self.counts)
        self.doing = ""
        self._numbers = itertools.count()
        self._contexts: list[list[Json]] = []
        rig.model.default, rig.model.keep_requests = self.reply, False

    def mark(self) -> str:
        return f"<{next(self._numbers)}>"

    def reply(self, body: bytes) -> Reply:
        """The model does as the newest message says."""
        try:
            self._contexts.append(context := json.loads(body)["input"])
        except ValueError:  # The server died as it was asking.
            return 400
        if reply := self.jobs.reply(context):
            return reply
        newest = json.dumps(context[-1])
        if "run a command" in newest:
            return call("exec_command", cmd="sleep 0.02; echo done", login=False)
        pause = 0.15 if "stream slowly" in newest else 0.003 if "stream" in newest else 0.0
        return say(self.mark(), *[" word", pause] * 10)

    def live(self, number: int) -> None:
        """Check what the last life left, then work until killed."""
        client, chance = self.restart(), random.Random(f"{self.seed}/{number}")
        slow = chance.random() < 0.04  # Text is stored while it streams only after a second.
        lifetime = chance.uniform(1.0, 1.6) if slow else chance.uniform(0, 0.25)
        killer = threading.Timer(lifetime, os.kill, (self._victim, signal.SIGKILL))
        deadline = time.monotonic() + self.rig.timeout
        killer.start()
        try:
            with contextlib.suppress(EOFError, BrokenPipeError):
                while True:
                    require(time.monotonic() < deadline, "the kill did not reach whatever serves the client")
                    self.doing = "a job"
                    self.jobs.act(client, chance)
                    self.act(client, chance, slow)
        finally:
            killer.join()
        with contextlib.suppress(EOFError):
            client.until(lambda message: False)
        self.hear(client)
        self.counts[f"kills during {self.doing}"] += 1
        if client.process.wait() != -9:
            raise Lost(f"the server ended by itself, with status {client.process.returncode}")

    def restart(self) -> Client:
        for earlier in self.rig.clients:
            earlier.close()
        self.rig.clients.clear()
        daemon = self.tell_daemon("restart")["pid"] if self.daemon else None
        flags = () if daemon else FLAGS  # A caller with settings for a whole server would run its own.
        client, touched, self.touched = self.rig.start(*flags), self.touched, set()
        self._victim = daemon or client.process.pid
        if not self.threads:
            self.act(client, random.Random(self.seed), slow=False)
        # At least one, so that the kill does not find the server still importing.
        for thread_id in sorted(touched & self.threads.keys() or list(self.threads)[-1:]):
            self.check(client, thread_id)
        return client

    def tell_daemon(self, verb: str) -> Json:
        command = [self.rig.binary, "app-server", *FLAGS, "daemon", verb]
        return json.loads(subprocess.run(command, env=self.rig.env, stdout=subprocess.PIPE, check=True).stdout)

    def act(self, client: Client, chance: random.Random, slow: bool) -> None:
        short = [thread_id for thread_id, thread in self.threads.items() if len(thread.turns) < MAX_TURNS][-3:]
        if not short or chance.random() < 0.04:
            self.doing, mode = "a start", chance.choice(MODES)
            thread_id = client.thread(**mode)
            thread = Thread(shows_commands=mode != MODES[1])
        else:
            self.doing, thread_id = "a resume", chance.choice(short)
            thread = self.threads[thread_id]
            client.ask("thread/resume", threadId=thread_id, excludeTurns=True)
        self.touched.add(thread_id)
        wish = "stream slowly" if slow else chance.choice(["answer", "stream", "run a command"])
        self.doing, mark = "a prompt", self.mark()
        turn_id = client.begin(thread_id, f"{mark} {wish}")["id"]
        self.threads[thread_id], thread.turns[turn_id] = thread, Turn([mark])
        self.counts["prompts"] += 1
        waiting = "a command" if "command" in wish else "a stream"
        for _ in range(chance.randrange(3)):
            self.doing = waiting
            time.sleep(chance.uniform(0, 0.02))
            meddle = chance.choices([self.steer, self.interrupt, self.fork, self.revert], [6, 1, 2, 2])[0]
            self.doing = f"a {meddle.__name__}".replace("a i", "an i")
            if turn_id in thread.turns:
                meddle(client, chance, thread_id, turn_id)
        self.doing = waiting
        client.finish(turn_id)
        self.hear(client)

    def steer(self, client: Client, chance: random.Random, thread_id: str, turn_id: str) -> None:
        mark = self.mark()
        with unless_refused("no active turn"):
            client.ask("turn/steer", threadId=thread_id, expectedTurnId=turn_id, input=text(f"{mark} answer"))
            self.threads[thread_id].turns[turn_id].marks.append(mark)
            self.counts["steers"] += 1

    def interrupt(self, client: Client, chance: random.Random, thread_id: str, turn_id: str) -> None:
        with unless_refused("no active turn"):
            client.ask("turn/interrupt", threadId=thread_id, turnId=turn_id)

    def fork(self, client: Client, chance: random.Random, thread_id: str, turn_id: str) -> None:
        self.hear(client)
        child = copy.deepcopy(self.threads[thread_id])
        if before := chance.choice([None, None, *list(child.turns)[1:][-2:]]):
            child.drop_from(before)
        forked = client.ask("thread/fork", threadId=thread_id, beforeTurnId=before, excludeTurns=True)["thread"]["id"]
        self.threads[forked] = child
        self.touched.add(forked)
        self.counts["forks"] += 1

    def revert(self, client: Client, chance: random.Random, thread_id: str, turn_id: str) -> None:
        thread = self.threads[thread_id]
        thread.reverting = before = chance.choice(list(thread.turns)[-3:])
        client.ask("thread/revert", threadId=thread_id, beforeTurnId=before)
        self.hear(client)
        thread.drop_from(before)
        thread.reverting = None
        self.counts["reverts"] += 1

    def hear(self, client: Client) -> None:
        """A completed item or turn is an acknowledgement too."""
        for params in client.events("item/completed") + client.events("turn/completed"):
            turns = self.threads[params["threadId"]].turns if params["threadId"] in self.threads else {}
            if not (turn := turns.get(params.get("turnId") or params["turn"]["id"])):
                continue
            match params:
                case {"turn": {"status": status}}:
                    turn.status = status
                case {"item": {"type": "commandExecution", "id": call_id}}:
                    turn.commands.append(call_id)
                case {"item": item}:
                    turn.marks += [mark for mark in marks_in(item) if mark not in turn.marks]
        client.log.clear()

    def check(self, client: Client, thread_id: str) -> None:
        thread, stored = self.threads[thread_id], client.turns(thread_id)
        if thread.reverting and thread.reverting not in [turn["id"] for turn in stored]:
            thread.drop_from(thread.reverting)
        thread.reverting = None
        resumed = client.ask("thread/resume", threadId=thread_id)["thread"]["turns"]
        require(resumed == stored, f"{thread_id}: resuming changed its history")
        self._contexts.clear()
        probe = client.turn(thread_id, mark := self.mark())
        require(probe["status"] == "completed", f"{thread_id}: a new turn ended as {probe}")
        context = next(context for context in self._contexts if mark in marks_in(context))
        compare(thread_id, thread, stored, context)
        # What was there unacknowledged has been shown now, so it too must stay.
        thread.turns = {
            turn["id"]: Turn(marks_in(turn), [item["id"] for item in items([turn], "commandExecution")], turn["status"])
            for turn in stored
        } | {probe["id"]: Turn()}
        self.hear(client)
        self.counts["checks"] += 1


def compare(thread_id: str, thread: Thread, stored: list[Json], context: list[Json]) -> None:
    shown, told = marks_in(stored), marks_in(context)
    by_id = {turn["id"]: turn for turn in stored}
    require(
        [key for key in by_id if key in thread.turns] == list(thread.turns), f"{thread_id}: a turn is lost or moved"
    )
    for where, found in (("history", shown), ("context", told)):
        require(len(found) == len(set(found)), f"{thread_id}: its {where} has a message twice: {found}")
        require(thread.reverted.isdisjoint(found), f"{thread_id}: its {where} has a reverted message: {found}")
    known = {mark for turn in thread.turns.values() for mark in turn.marks}
    in_history, in_context = ([mark for mark in found if mark in known] for found in (shown, told))
    require(in_history == in_context, f"{thread_id}: history has {in_history}, and the context {in_context}")
    calls, outputs = (
        [i["call_id"] for i in context if i.get("type") == t] for t in ("function_call", "function_call_output")
    )
    require(calls == outputs and len(calls) == len(set(calls)), f"{thread_id}: calls {calls} have outputs {outputs}")
    for turn_id, turn in thread.turns.items():
        kept, place = by_id[turn_id], f"{thread_id}, turn {turn_id}"
        require(set(turn.marks) <= set(marks_in(kept)), f"{place}: has {marks_in(kept)} of {turn.marks}")
        require(kept["status"] in ([turn.status] if turn.status else ["completed", "interrupted"]), f"{place}: {kept}")
        commands = [item["id"] for item in items([kept], "commandExecution")] if thread.shows_commands else calls
        require(set(turn.commands) <= set(calls) & set(commands), f"{place}: a command of {turn.commands} is lost")


def marks_in(value: object) -> list[str]:
    return MARK.findall(json.dumps(value))


def require(holds: bool, complaint: str) -> None:
    if not holds:
        raise Lost(complaint)


@contextlib.contextmanager
def unless_refused(reason: str):
    try:
        yield
    except RpcError as error:
        if reason not in error.message:
            raise


def torture(rig: Rig, kills: int, seed: int, daemon: bool = False) -> Counter[str]:
    """Raises Lost or JobLost. Returns how much of what was done."""
    run = Torture(rig, seed, daemon)
    try:
        for number in range(kills):
            run.live(number)
        run.touched = set(run.threads)
        with contextlib.closing(run.restart()) as client:
            run.jobs.check(client)
    finally:
        if daemon:
            run.tell_daemon("stop")
    log = (rig.root / "stderr.log").read_text(errors="replace")
    require("Traceback" not in log, log)
    return run.counts + Counter(threads=len(run.threads))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--server", default=str(Path(sys.executable).with_name("appserver")))
    parser.add_argument("--daemon", action="store_true")
    parser.add_argument("--undo", action="store_true")
    parser.add_argument("--fleet", action="store_true", help="three servers on PostgreSQL; see torture_fleet.py")
    parser.add_argument("--faults", type=int, default=300, help="with --fleet")
    args = parser.parse_args()
    if args.fleet:
        from scripts import torture_fleet

        return torture_fleet.main(args.server, args.faults, args.seed)
    with Rig(args.server, timeout=60) as rig:
        try:
            run = torture_undo if args.undo else partial(torture, daemon=args.daemon)
            counts = run(rig, args.kills, args.seed)
        except (Lost, FilesLost, JobLost) as lost:
            print(f"{lost}\nThe home is kept in {rig.home.rename(f'{rig.root}-home')}", file=sys.stderr)
            return 1
    for what, count in sorted(counts.items()):
        print(f"{count:7}  {what}")
    print(f"Nothing was lost in {args.kills} kills.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
