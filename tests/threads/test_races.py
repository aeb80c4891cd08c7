"""Orders of events that only a slow disk, a slow worker or a crash brings about. Each is forced, not waited for."""

import contextlib
import json
import os
import threading

import pytest

from tests.harness.delegating import play, spawn
from tests.harness.rig import Client, say, text
from tests.harness.steps import hold, prompts

# Loaded into the server by Python itself. While GATE is a named pipe, the next sync waits for it to be closed.
GATED_SYNC = """
import os

def gated(real):
    def sync(fd):
        try:
            os.rename(os.environ["GATE"] + "-armed", os.environ["GATE"] + "-taken")
        except FileNotFoundError:
            return real(fd)
        with open(os.environ["GATE"]) as gate:
            if gate.read() == "fail":
                raise OSError(5, "Input/output error")
        return real(fd)
    return sync

os.fsync, os.fdatasync = gated(os.fsync), gated(os.fdatasync)
"""


@pytest.fixture
def slow(rig):
    """A server on which `stuck` sends a request, and holds its sync until the block ends."""
    (rig.root / "sitecustomize.py").write_text(GATED_SYNC)
    os.mkfifo(gate := rig.root / "gate")
    env = rig.env | {"PYTHONPATH": str(rig.root), "GATE": str(gate)}
    rig.clients.append(client := Client([rig.binary, "app-server"], env, rig.workspace, rig.timeout))
    client.initialize()

    @contextlib.contextmanager
    def stuck(method, then="", **params):
        (rig.root / "gate-armed").touch()
        request = client.send(method, **params)
        with gate.open("w") as pipe:
            yield request
            pipe.write(then)

    client.stuck = stuck
    return client


def event_of_another(client, method, thread):
    return client.until(lambda m: m.get("method") == method and m["params"]["threadId"] != thread, method)["params"]


def test_a_report_that_arrives_while_settings_are_synced_does_not_bring_back_the_old_ones(rig, slow):
    gate = threading.Event()
    play(rig, go=[spawn("child")], child=[say("half", gate)])
    slow.turn(thread := slow.thread(), "go")
    event_of_another(slow, "item/agentMessage/delta", thread)
    with slow.stuck("thread/settings/update", threadId=thread, sandboxPolicy={"type": "readOnly"}) as request:
        gate.set()
        event_of_another(slow, "turn/completed", thread)
    slow.result(request)
    slow.close()
    assert rig.start().ask("thread/resume", threadId=thread)["sandbox"]["type"] == "readOnly"


@pytest.mark.parametrize("method", ["turn/start", "turn/steer"])
def test_an_interrupt_does_not_overtake_a_prompt_that_is_still_being_read(rig, client, method):
    (skill := rig.workspace / "SKILL.md").write_text("Be brief.")
    turn, gate = hold(rig, client, thread := client.thread(), "first")
    given = [*text("second"), {"type": "skill", "name": "brief", "path": str(skill)}]
    requests = [
        {"id": "prompt", "method": method, "params": {"threadId": thread, "input": given, "expectedTurnId": turn}},
        {"id": "stop", "method": "turn/interrupt", "params": {"threadId": thread, "turnId": turn}},
    ]
    client.write("".join(json.dumps(request) + "\n" for request in requests).encode())  # They are read together.
    client.result("prompt")
    assert client.finish(turn)["status"] == "interrupted"
    [stored] = client.turns(thread)
    assert prompts([stored]) == ["first", "second"]
    gate.set()


def test_an_interrupt_does_not_wait_for_the_sync_of_a_steer(rig, slow):
    turn, gate = hold(rig, slow, thread := slow.thread(), "first")
    with slow.stuck("turn/steer", threadId=thread, expectedTurnId=turn, input=text("second")):
        slow.ask("turn/interrupt", threadId=thread, turnId=turn)
    assert slow.finish(turn)["status"] == "interrupted"
    assert prompts(slow.turns(thread)) == ["first", "second"]
    gate.set()
