"""Durable jobs for the tortures. Each is submitted once, to whichever server, and nothing is ever sent for it again.

A job runs a few commands that need approval, or has a sub-agent do so. Whichever server lists an approval is given its
answer. In the end every job must have ended as the turn that it began as, and no command may have begun twice.
"""

import itertools
import json
import random
import re
import time
from collections import Counter

from appserver.support.clock import new_id
from tests.harness.delegating import agent, spawn
from tests.harness.rig import Client, Json, Reply, Rig, RpcError, call, say

FLAGS = ("-c", "recover_turns=4", "-c", "durable_wait_secs=1")
LABELS = {"kind": "job"}
COMMANDS = 3
FEW_WAITING = 3
STEP = re.compile(r"step-\d+\.")
TOO_LATE = "has been answered"
GIVEN_UP = "The turn is given up"


class JobLost(Exception):
    """A server broke a promise about a durable thread."""


class Jobs:
    """The model's part in the jobs, the clients' part, and what the servers have acknowledged of them."""

    def __init__(self, rig: Rig, counts: Counter[str]) -> None:
        self.rig = rig
        self.counts = counts
        self.roots: dict[str, str] = {}  # Of each job that may have been stored, by thread.
        self.turns: dict[str, str] = {}  # Of each that was acknowledged.
        self.allowed: set[str] = set()  # Commands for which an acceptance was sent.
        self.declined: set[str] = set()  # Those whose refusal was acknowledged.
        self._checked: set[str] = set()
        self._numbers = itertools.count()

    def reply(self, context: list[Json]) -> Reply | None:
        """None unless the request is a job's."""
        said = [item["content"][0].get("text") for item in context if item.get("role") == "user"]
        outputs = [str(item["output"]) for item in context if "output" in item]
        if "Do the job." in said and len(outputs) < COMMANDS:
            return call("exec_command", cmd=f"echo step-{next(self._numbers)}. >> began; sleep 0.1", login=False)
        if "Delegate the job." in said and not outputs:
            return spawn("Do the job.")
        if "Delegate the job." in said and len(outputs) == 1 and "agent_id" in outputs[0]:
            return agent("wait_agent", targets=[json.loads(outputs[0])["agent_id"]])
        return say("The job", 0.05, " is done.") if {"Do the job.", "Delegate the job."} & set(said) else None

    def act(self, client: Client, chance: random.Random) -> None:
        """Answer what waits, and if that is little, submit a job."""
        if self.answer(client, chance) < FEW_WAITING and chance.random() < 0.4:
            thread_id = client.thread(durable=True, labels=LABELS, approvalPolicy="untrusted")
            self.roots[thread_id] = root = new_id()
            prompt = "Delegate the job." if chance.random() < 0.2 else "Do the job."
            self.turns[thread_id] = client.begin(thread_id, prompt, rootTurnId=root)["id"]
            self.counts["jobs acknowledged"] += 1

    def answer(self, client: Client, chance: random.Random) -> int:
        """Returns how many requests were waiting."""
        waiting = client.ask("thread/requests/list", labels=LABELS)["data"]
        for request in chance.sample(waiting, min(len(waiting), 2)):
            [step] = STEP.findall(request["params"]["command"])
            decision = "decline" if chance.random() < 0.15 else "accept"
            self.allowed |= {step} if decision == "accept" else set()
            names = {"threadId": request["threadId"], "id": request["id"]}
            try:
                client.ask("thread/requests/answer", **names, result={"decision": decision})
            except RpcError as error:
                if TOO_LATE not in error.message:
                    raise
            else:
                self.declined |= {step} if decision == "decline" else set()
                self.counts["approvals answered"] += 1
        return len(waiting)

    def check(self, client: Client) -> None:
        """The server must have been started with `FLAGS`. It is given answers, and nothing else."""
        chance, left, deadline = random.Random(0), None, 0.0
        while unended := [one["id"] for one in self._threads(client) if not self._check_job(client, one)]:
            if unended != left:
                left, deadline = unended, time.monotonic() + 60
            require(time.monotonic() < deadline, f"these jobs never end: {unended}")
            while self.answer(client, chance):
                client.forget()
            time.sleep(0.2)
        require(not self.turns, f"acknowledged and lost: {self.turns}")
        began = path.read_text().split() if (path := self.rig.workspace / "began").exists() else []
        require(len(began) == len(set(began)), f"a command began twice: {Counter(began).most_common(1)}")
        require(not (forbidden := set(began) - (self.allowed - self.declined)), f"begun and not allowed: {forbidden}")
        self.counts["jobs' commands begun"] += len(began)

    def _threads(self, client: Client) -> list[Json]:
        found, cursor, kinds = [], None, ["vscode", "subAgent"]
        while True:
            page = client.ask("thread/list", labels=LABELS, sourceKinds=kinds, limit=100, cursor=cursor)
            found += page["data"]
            if not (cursor := page["nextCursor"]):
                return [thread for thread in found if thread["id"] not in self._checked]

    def _check_job(self, client: Client, thread: Json) -> bool:
        """False if it has yet to end."""
        turns = client.turns(thread["id"])
        require(len(turns) == 1, f"{thread['id']}: it has {len(turns)} turns")
        if (turn := turns[0])["status"] == "inProgress":
            return False
        given_up = GIVEN_UP in (turn["error"] or {}).get("message", "")
        require(turn["status"] == "completed" or given_up, f"{thread['id']}: it ended as {turn}")
        require(turn["id"] == self.turns.pop(thread["id"], turn["id"]), f"{thread['id']}: it is another turn")
        root = self.roots[thread["parentThreadId"] or thread["id"]]
        require(turn["rootTurnId"] == root, f"{thread['id']}: its root is {turn['rootTurnId']}, not {root}")
        self._checked.add(thread["id"])
        kind = "sub-agents" if thread["parentThreadId"] else "jobs"
        self.counts[f"{kind} {'given up' if given_up else 'completed'}"] += 1
        return True


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise JobLost(complaint)
