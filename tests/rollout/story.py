"""An eventful thread that either server can be taken through, and ways to look at what it left."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from tests.harness.rig import message, output, response, say, text
from tests.harness.steps import DATA, PATCHING_MODEL, finished, function, hold, outputs, patch, shell

FROZEN = DATA / "format-1"
FROZEN_ADDITIONS = DATA / "format-1b"  # The same format, with queues, snapshots, usage and roles.
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "[musing]"}]}


def marks(value):
    """Texts that a test follows are written [so]."""
    return re.findall(r"\[([a-z][a-z0-9-]*)\]", json.dumps(value))


def context(rig, client, thread):
    """The marks that the model is given at the thread's next turn."""
    assert client.turn(thread, "go on")["status"] == "completed"
    return marks(rig.model.requests[-1]["input"])


def work(rig, client, **params):
    """A new thread with reasoning, a command, a patch, a failure, a steer and an interrupt."""
    thread = client.thread(model=PATCHING_MODEL, **params)
    edit = patch("*** Add File: note.txt", "+[patched]")
    answer = response(output(REASONING), *message("[done]"))
    rig.model.will(shell("printf '[%s]' ran", login=False), edit, answer, 400)
    client.turn(thread, "[work]", clientUserMessageId="mine", rootTurnId="root")
    client.turn(thread, "[fail]")
    steered(rig, client, thread)
    turn, gate = hold(rig, client, thread, "[stop]")
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    client.finish(turn)
    gate.set()
    return thread


WORK = ["work", "ran", "patched", "musing", "done", "fail", "slow", "steer", "stop"]


def steered(rig, client, thread):
    turn, gate = hold(rig, client, thread, "[slow]")
    client.ask("turn/steer", threadId=thread, expectedTurnId=turn, input=text("[steer]"))
    client.finish(turn)
    gate.set()
    return turn


def compact(rig, client, thread):
    known = {event["turn"]["id"] for event in client.events("turn/started")}
    rig.model.will(say("[summary]"))
    client.ask("thread/compact/start", threadId=thread)
    started = client.until(lambda m: m.get("method") == "turn/started" and m["params"]["turn"]["id"] not in known)
    return client.finish(started["params"]["turn"]["id"])["id"]


def delegate(rig, client, thread):
    """A turn in which the model has a sub-agent do the work. Returns the sub-agent's thread."""

    def reply(body):
        request = json.loads(body)
        if "delegate" not in marks(request["input"]):
            return say("[counted]")
        last = request["input"][-1]
        if marks(last) == ["delegate"]:
            return response(function("spawn_agent", {"message": "[count]"}, namespace="multi_agent_v1"))
        if "agent_id" in str(last.get("output")):
            child = json.loads(outputs(request)[-1]["output"])["agent_id"]
            return response(function("wait_agent", {"targets": [child]}, namespace="multi_agent_v1"))
        return say("ok")

    usual, rig.model.default = rig.model.default, reply
    client.turn(thread, "[delegate]")
    rig.model.default = usual
    return [item for item in finished(client, "collabAgentToolCall") if item["tool"] == "spawnAgent"][-1][
        "receiverThreadIds"
    ][0]


def path_of(client, thread):
    return Path(client.ask("thread/read", threadId=thread)["thread"]["path"])


def thaw(rig, frozen=FROZEN):
    """Copy the frozen home in. Returns what its writer showed of each thread."""
    # The copies get new times, as snapshots expire by theirs.
    shutil.copytree(frozen / "home", rig.home, dirs_exist_ok=True, copy_function=shutil.copy)
    return json.loads((frozen / "expected.json").read_text())


def command(rig, *words):
    """Line ends are left as they were printed."""
    ran = subprocess.run([rig.binary, *words], env=rig.env, cwd=rig.workspace, input=b"", capture_output=True)
    ran.stdout, ran.stderr = ran.stdout.decode(), ran.stderr.decode()
    return ran
