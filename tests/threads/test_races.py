"""Orders of events that only a slow disk, a slow worker or a crash brings about. Each is forced, not waited for."""

import contextlib
import os
import threading

import pytest

from tests.support.delegating import play, spawn
from tests.support.rig import Client, say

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
