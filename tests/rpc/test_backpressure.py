"""A client on stdio that has stopped reading, with more than a full outbox waiting for it."""

import fcntl
import sys
import termios
import threading
from pathlib import Path

import pytest

from appserver.rpc.outbox import Outbox
from tests.harness.rig import say, text
from tests.harness.steps import peak_megabytes, soon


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


def test_an_interrupt_passes_reads_that_wait_for_the_client(rig, client, stalled):
    rig.model.will(say(threading.Event()))
    client.send("turn/start", threadId=stalled["id"], input=text("go"))
    assert soon(lambda: Path(stalled["path"]).read_text().count("task_started") == 2, rig.timeout)
    for _ in range(3):
        client.send("thread/read", threadId=stalled["id"], includeTurns=True)
    client.send("turn/interrupt", threadId=stalled["id"], turnId="")
    assert soon(lambda: "turn_aborted" in Path(stalled["path"]).read_text(), rig.timeout)


@pytest.mark.parametrize("method", ["thread/read", "thread/resume", "fs/readFile"])
def test_requests_for_large_answers_do_not_pile_up_in_memory(rig, client, method):
    thread = client.thread()
    rig.model.will(say("x" * 3_000_000))
    client.turn(thread, "go")
    for _ in range(20):  # A longer history is read in several steps.
        client.turn(thread, "more")
    (large := rig.workspace / "large").write_bytes(bytes(2_000_000))
    params = {"threadId": thread, "includeTurns": True, "path": str(large) if method == "fs/readFile" else None}
    client.ask(method, **params)
    before = peak_megabytes(client)
    for _ in range(150):
        client.send(method, **params)
    for _ in range(150):
        assert "result" in client.until(lambda message: "id" in message)
        client.log.clear()
    assert peak_megabytes(client) - before < 200


def test_long_requests_that_have_to_wait_are_not_all_read(rig, client, stalled):
    def flood():
        for _ in range(150):
            sent.append(client.send("thread/read", threadId=stalled["id"], padding="x" * 2_000_000))

    sent, before = [], peak_megabytes(client)
    (sender := threading.Thread(target=flood)).start()
    assert soon(lambda: len(sent) >= 15, rig.timeout)
    sender.join(1)
    client.reading.set()
    sender.join()
    assert client.result(sent[-1]) and peak_megabytes(client) - before < 120
