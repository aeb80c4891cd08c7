"""`exec` with a reader that has stopped reading."""

import signal
import subprocess
import threading

import pytest

from tests.harness.execs import events, finish, in_repository, spawn, unread
from tests.harness.rig import say
from tests.harness.steps import shell, soon


@pytest.fixture
def rig(rig):
    with in_repository(rig):
        yield rig


@pytest.mark.parametrize(("flags", "stream"), [((), "stderr"), (("--json",), "stdout")])
def test_exec_ends_at_sigterm_though_nobody_reads_its_progress(rig, flags, stream):
    rig.model.will(*(shell(f"seq {count}", login=False) for count in range(200_000, 200_003)), say(threading.Event()))
    job = spawn(rig, *flags, "go", stdin=subprocess.DEVNULL)
    assert soon(lambda: unread(getattr(job, stream)) > 56_000, 30)
    job.terminate()
    assert job.wait(30) == -signal.SIGTERM
    client = rig.start()
    [thread] = client.ask("thread/list", sourceKinds=["exec"])["data"]
    assert [turn["status"] for turn in client.turns(thread["id"])] == ["interrupted"]


def test_exec_does_not_keep_all_the_output_that_nobody_reads(rig):
    """The turn waits for the reader, and goes on when it reads."""
    script = "echo {}; head -c 1000000 /dev/zero | tr '\\0' x"
    replies = [shell(script.format(n), login=False) for n in range(130)]
    rig.model.default = lambda body: replies.pop() if replies else say("done")
    job = spawn(rig, "--json", "go", stdin=subprocess.DEVNULL)
    assert soon(lambda: len(rig.model.requests) > 15, 60)
    asked = 0
    while soon(lambda: len(rig.model.requests) > asked, 1.5):  # noqa: B023
        asked = len(rig.model.requests)
    with open(f"/proc/{job.pid}/status") as status:
        assert next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) // 1024 < 150
    assert asked < 40
    replies.clear()
    ran = finish(job)
    assert ran.returncode == 0 and events(ran)[-1]["type"] == "turn.completed"
