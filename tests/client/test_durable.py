"""The library and work that outlives its server: other processes, other servers, and other addresses."""

import asyncio
import contextlib
import signal
import ssl
import subprocess
import threading

import anyio
import pytest

from appserver.client import RpcError, ThreadBusy, ThreadEmpty, TurnFailed, connect
from tests.harness.delegating import play, spawn, wait
from tests.harness.rig import call, response, say
from tests.harness.sockets import Listening
from tests.harness.steps import function, shell

pytestmark = pytest.mark.anyio

DELTA = "item/agentMessage/delta"
PAY = "echo paid >> ledger"
JOB = {"durable": True, "approval_policy": "untrusted"}


@pytest.fixture
def listen(rig):
    started = []

    def start(*flags):
        started.append(Listening(rig, "ws://127.0.0.1:0", *flags))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def shared(rig, fleet):
    rig.configure(top="store_lease_secs = 2")
    rig.variables["APPSERVER_STORE"] = fleet.url


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


async def eventually(look):
    with anyio.fail_after(40):
        while not (found := await look()):
            await anyio.sleep(0.05)
    return found


def ledger(rig):
    return (rig.workspace / "ledger").read_text().split()


async def test_a_job_is_submitted_by_one_process_and_answered_and_awaited_by_another(rig, connected):
    patch = "*** Begin Patch\n*** Add File: ledger\n+paid\n*** End Patch"
    rig.model.will(call("apply_patch", input=patch), say('{"value": 7}'))
    async with connected() as client:
        thread = await client.start(**JOB, labels={"job": "7"})
        with pytest.raises(ThreadEmpty):
            await thread.wait()
        turn_id = await thread.submit("Pay.", output=int)
        await eventually(client.requests)
    async with connected(on_approval=lambda approval: "decline") as client:
        [listed] = await client.threads(labels={"job": "7"})
        seen = await client.read(listed.id)
        assert (seen.durable, seen.labels, listed.labels) == (True, {"job": "7"}, {"job": "7"})
        with anyio.move_on_after(0.3):  # To give up waiting does not stop the turn.
            await seen.wait()
        [request] = await client.requests(labels={"job": "7"})
        assert "ledger" in request.approval.description and "paid" in request.approval.params["changes"][0]["diff"]
        with pytest.raises(ValueError, match="one of accept"):
            await client.answer(request, "yes")
        with pytest.raises(RpcError, match="no answer to"):
            await client.answer(request, {"decision": 1})
        await client.answer(request, "accept")
        with pytest.raises(RpcError, match="has been answered"):
            await client.answer(request, "decline")
        result = await seen.wait(output=int)
        assert (result.turn_id, result.output, result.usage.requests, ledger(rig)) == (turn_id, 7, 2, ["paid"])
        with pytest.raises(TurnFailed, match="does not fit"):
            await seen.wait(turn_id, output=list[str])


async def test_run_ends_when_its_parked_turn_has_been_answered_on_another_server(rig, connected):
    rig.configure(top="durable_wait_secs = 0")
    rig.model.will(shell(PAY, login=False), say("Paid."))
    async with connected() as client, connected() as other:

        async def is_parked():
            return await other.requests() and not (await client.request("thread/loaded/list"))["data"]

        running = asyncio.create_task((await client.start(**JOB)).run("Pay."))
        await eventually(is_parked)
        await other.answer(*await other.requests(), "accept")
        assert (await running).text == "Paid." and ledger(rig) == ["paid"]


async def test_tools_that_outlast_their_threads_unloading_run_once_each(rig, connected):
    rig.configure(top="durable_wait_secs = 0")
    rig.model.will(response(function("slow", {"number": 0}), function("slow", {"number": 1})), say("Done."))
    calls, may_end = [], [anyio.Event(), anyio.Event()]

    async def slow(number: int) -> str:
        calls.append(number)
        await may_end[number].wait()
        return f"result {number}"

    async with connected() as client:
        running = asyncio.create_task((await client.start(durable=True, tools=[slow])).run("Work."))
        for number in 0, 1:

            async def is_parked(waiting=2 - number):
                unloaded = not (await client.request("thread/loaded/list"))["data"]
                return unloaded and len(await client.requests()) == waiting

            await eventually(is_parked)
            may_end[number].set()
        assert (await running).text == "Done." and sorted(calls) == [0, 1]
    assert "result 0" in rig.model.saw() and "result 1" in rig.model.saw()


async def test_run_goes_on_at_the_next_address_and_its_tool_runs_once(rig, shared, listen):
    servers, calls, events = [listen(), listen()], [], []

    def charge() -> str:
        calls.append(servers[0].process.kill())
        return "charged"

    rig.model.will(shell(PAY, login=False), call("charge"), say("Done."))
    async with connect(url=[server.url for server in servers]) as client:
        thread = await client.start(durable=True, tools=[charge])
        result = await thread.run("Pay.", on_event=events.append)
        assert (await thread.run("More.")).status == "completed"
    kinds = ["userMessage", "commandExecution", "dynamicToolCall", "agentMessage"]
    assert [item["type"] for item in result.items] == kinds and events[-1].method == "turn/completed"
    assert (result.text, len(calls), ledger(rig)) == ("Done.", 1, ["paid"]) and "charged" in rig.model.saw()


async def test_a_sub_agents_approval_reaches_the_handler_from_a_server_that_the_client_is_not_on(rig, listen, gate):
    first, second = listen(), listen()
    play(rig, Delegate=[spawn("Pay"), wait, say("All done.")], Pay=[shell(PAY, login=False), say("Paid.")])
    rig.model.will(say("Thinking", gate))
    asked = []

    def move(event):
        if event.method == DELTA and first.process.poll() is None:  # It blocks, so the client redials only afterwards.
            first.process.kill()
            first.process.wait()
            rig.start().ask("thread/resume", threadId=event.thread_id)

    async with connect(url=[first.url, second.url], on_approval=lambda one: asked.append(one) or "accept") as client:
        thread = await client.start(**JOB)
        assert (await thread.run("Delegate", on_event=move)).text == "All done."
    assert [one.thread_id != thread.id for one in asked] == [True] and ledger(rig) == ["paid"]


async def test_a_refusal_is_not_remembered(rig, listen):
    first, second = listen(), listen()
    async with connect(url=[f"unix://{rig.root}/absent", first.url, second.url], reconnect_seconds=3) as client:
        thread = await client.start()
        await thread.run("One.")
        first.process.kill()
        first.process.wait()
        (holder := rig.start()).ask("thread/resume", threadId=thread.id)
        with pytest.raises(ThreadBusy):
            await thread.run("Two.")
        holder.close()
        assert (await thread.run("Three.")).status == "completed" and len(await thread.turns()) == 2


async def test_an_ordinary_turn_ends_as_interrupted_once_its_dead_servers_lease_has_run_out(rig, shared, listen, gate):
    first, second = listen(), listen()
    rig.model.will(say("half", gate))
    async with connect(url=[first.url, second.url]) as client:
        thread = await client.start()
        result = await thread.run("One.", on_event=lambda event: event.method == DELTA and first.process.kill())
        assert (result.status, (await thread.run("Two.")).status) == ("interrupted", "completed")


async def test_a_prompt_that_a_draining_server_refuses_goes_to_the_next(rig, listen, gate):
    first, second = listen("-c", "shutdown_drain_secs=60"), listen()
    rig.model.will(say("half", gate))
    (other := first.connect()).begin(other.thread(), "Hold the drain up.")
    other.expect(DELTA)
    async with connect(url=[first.url, second.url]) as client:
        thread, probe = await client.start(durable=True), await client.start()

        async def is_draining():
            try:
                await client.request("thread/shellCommand", {"threadId": probe.id, "command": "true"})
            except RpcError as error:
                return "shutting down" in error.message

        first.process.send_signal(signal.SIGTERM)
        await eventually(is_draining)
        running = asyncio.create_task(thread.run("Work."))
        await anyio.wait_all_tasks_blocked()
        await client.read(thread.id)  # Its response comes after the refusal.
        gate.set()
        assert (await running).status == "completed"


async def test_wss_checks_the_certificate(rig, listen, monkeypatch):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=rig.root, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(rig.root / "cert", rig.root / "key")
    port = int(listen().url.rpartition(":")[2])

    async def pump(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def proxy(near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pump(near_reader, far_writer), pump(far_reader, near_writer))

    async with await asyncio.start_server(proxy, "127.0.0.1", 0, ssl=context) as front:
        url = f"wss://127.0.0.1:{front.sockets[0].getsockname()[1]}"
        with pytest.raises(ConnectionError, match="certificate verify failed"):
            async with connect(url=url):
                pass
        monkeypatch.setenv("SSL_CERT_FILE", str(rig.root / "cert"))
        async with connect(url=url) as client:
            assert (await (await client.start()).run("Hello.")).text == "ok"


async def test_the_reference_is_not_asked_for_what_it_would_ignore(on_reference):
    async with on_reference() as client:
        for options in {"durable": True}, {"labels": {"job": "7"}}:
            with pytest.raises(ValueError, match="would ignore"):
                await client.start(**options)
        with pytest.raises(ValueError, match="would ignore"):
            await client.threads(labels={"job": "7"})
