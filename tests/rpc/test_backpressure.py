"""A client on stdio that has stopped reading, with more than a full outbox waiting for it."""

import fcntl
import sys
import termios
import threading
from pathlib import Path

import pytest

from appserver.rpc.outbox import Outbox
from tests.harness.rig import say, text
from tests.harness.steps import soon


@pytest.fixture
def stalled(rig, client):
    """A thread, and a client that is 20 MB behind."""
    thread = client.ask("thread/start")["thread"]
    client.turn(thread["id"], "hi")
    client.reading.clear()
    client.send("command/exec", command=["sh", "-c", "yes | head -c 20000000"], disableOutputCap=True)
    client.send("thread/loaded/list")
    assert soon(lambda: unread_bytes(client) > 30_000, rig.timeout)
    return thread


def unread_bytes(client):
    return int.from_bytes(fcntl.ioctl(client.process.stdout, termios.FIONREAD, bytes(4)), sys.byteorder)


def test_requests_keep_their_order_and_an_interrupt_gets_through(rig, client, stalled):
    rig.model.will(say(threading.Event()))
    client.send("turn/start", threadId=stalled["id"], input=text("go"))
    client.send("turn/interrupt", threadId=stalled["id"], turnId="")
    assert soon(lambda: "turn_aborted" in Path(stalled["path"]).read_text(), rig.timeout)


def test_the_end_of_stdin_is_seen_behind_requests_that_cannot_be_read(rig, client, stalled):
    client.write(b"{oops\n" * 2000)
    client.process.stdin.close()
    assert client.process.wait(rig.timeout) == 0


@pytest.mark.anyio
async def test_an_outbox_stays_full_until_half_of_it_has_been_taken():
    outbox = Outbox()
    for _ in range(17):
        outbox.put(bytes(1 << 20))
    taken = 0
    while outbox.full:
        taken += len(await outbox.take())
    assert taken == 9
