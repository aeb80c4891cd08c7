"""The life of a connection: its start, raw requests, and every way that it ends."""

import asyncio
import os
import signal
import sys
import threading

import anyio
import pytest

from appserver.client import RpcError, ServerExited, connect
from tests.harness.rig import say
from tests.harness.steps import running

pytestmark = pytest.mark.anyio

TELL_PID = "reply(read(), pid=os.getpid())\n"


async def test_with_no_command_our_own_server_runs_whatever_the_folder_holds(rig):
    (rig.workspace / "appserver").mkdir()
    (rig.workspace / "appserver" / "__init__.py").write_text("raise SystemExit('the wrong package')")
    (rig.workspace / "orjson.py").write_text("raise SystemExit('the wrong module')")
    async with connect(env=rig.env, cwd=rig.workspace) as client:
        thread = await client.resume_or_start(None)
        assert (await thread.run("hello")).text == "ok"
        assert (await client.request("thread/read", {"threadId": thread.id}))["thread"]["cwd"] == str(rig.workspace)


async def test_a_raw_request_gives_its_result_or_raises_the_servers_error(connected):
    async with connected() as client:
        with pytest.raises(RpcError, match="invalid thread id") as caught:
            await client.request("thread/read", {"threadId": "nonsense"})
        assert caught.value.code == -32600
        assert (await client.request("thread/list"))["data"] == []


async def test_events_of_raw_requests_can_be_followed(connected):
    async with connected() as client:
        with client.events() as events:
            started = await client.request("thread/start")
            event = await anext(event async for event in events if event.method == "thread/started")
    assert (event.thread_id, event.turn_id) == (started["thread"]["id"], None)


async def test_responses_find_their_callers_in_any_order_and_among_rubbish(puppet):
    script = """
        requests = [read() for _ in range(20)]
        print("a banner from a wrapper script", "[1]", '{"id": 999, "result": 1}', sep="\\n")
        for request in reversed(requests):
            reply(request, **request["params"])
    """
    async with puppet(script) as client:
        results = await asyncio.gather(*(client.request("echo", {"n": n}) for n in range(20)))
    assert results == [{"n": n} for n in range(20)]


async def test_a_cancelled_request_does_not_disturb_the_next(puppet):
    async with puppet("first, second = read(), read(); reply(first, n=1); reply(second, n=2)") as client:
        with anyio.CancelScope() as scope:
            scope.cancel()
            await client.request("first", {"padding": "x" * 1_000_000})
        assert await client.request("second") == {"n": 2}


async def test_a_response_of_any_size_arrives_and_a_request_too_large_to_serve_is_refused(puppet):
    async with puppet("reply(read(), text='\\u2028' + 'x' * (65 << 20))") as client:
        with pytest.raises(RpcError, match="over 64 MiB"):
            await client.request("large", {"text": "x" * (64 << 20)})
        assert len((await client.request("small"))["text"]) == (65 << 20) + 1


@pytest.mark.parametrize("error", [KeyError("mine"), SystemExit(3), ExceptionGroup("mine", [ValueError()])])
async def test_an_exception_of_the_block_arrives_as_it_was_raised_and_the_server_ends(puppet, error):
    with pytest.raises(type(error)) as caught:
        async with puppet(TELL_PID) as client:
            pid = (await client.request("pid"))["pid"]
            raise error
    assert caught.value is error and error.__context__ is None
    assert not running(pid)


async def test_a_cancelled_block_ends_the_server(puppet):
    with anyio.CancelScope() as scope:
        async with puppet(TELL_PID) as client:
            pid = (await client.request("pid"))["pid"]
            scope.cancel()
            await anyio.sleep_forever()
    assert scope.cancelled_caught and not running(pid)


async def test_a_server_that_ignores_the_end_of_its_stdin_is_killed(puppet, monkeypatch):
    monkeypatch.setattr("appserver.client.connection.process.EXIT_SECONDS", 0.1)
    async with puppet(TELL_PID + "import signal; signal.pause()") as client:
        pid = (await client.request("pid"))["pid"]
    assert not running(pid)
    with pytest.raises(ServerExited):
        await client.request("too/late")


async def test_a_missing_program_is_named():
    with pytest.raises(FileNotFoundError, match="no-such-server"):
        async with connect(["no-such-server"]):
            pass


@pytest.mark.parametrize("command", ["appserver app-server", []])
async def test_a_command_must_be_an_argv(command):
    with pytest.raises(TypeError, match="list of a program and its arguments"):
        async with connect(command):
            pass


async def test_a_server_that_cannot_start_raises_with_the_end_of_its_stderr():
    script = "import sys; sys.stderr.write('noise ' * 100_000); sys.exit('bad config')"
    with pytest.raises(ServerExited, match=r"status 1:\n.*bad config$") as caught:
        async with connect([sys.executable, "-c", script]):
            pass
    assert len(caught.value.stderr) < 5000


@pytest.mark.parametrize(
    "death",
    [
        "os._exit(7)",
        "os.close(1); sys.stdin.read(); os._exit(7)",
        # This child holds both pipes open for as long as they are read.
        "subprocess.Popen(['sh', '-c', 'while echo; do sleep 0.1; done']); os._exit(7)",
    ],
    ids=["exit", "closed stdout", "pipes held open"],
)
async def test_when_the_server_dies_every_waiting_call_raises_and_so_do_later_ones(puppet, death):
    script = f"""
        reply(read(), thread={{"id": "thread"}})
        for request in read(), read():
            if request["method"] == "turn/start":
                reply(request, turn={{"id": "turn"}})
        print("last words", file=sys.stderr, flush=True)
        {death}
    """
    async with puppet(script) as client:
        thread = await client.resume_or_start(None)
        with client.events() as events:
            calls = [thread.run("one"), thread.run("queued"), client.request("other"), anext(events)]
            errors = await asyncio.gather(*calls, return_exceptions=True)
        errors += await asyncio.gather(client.resume_or_start("thread"), thread.interrupt(), return_exceptions=True)
    assert [(type(error), error.returncode, error.stderr) for error in errors] == [(ServerExited, 7, "last words")] * 6


async def test_a_real_server_killed_in_a_turn_raises_and_its_thread_can_be_resumed(rig, connected):
    gate = threading.Event()
    rig.model.will(say("stored"), say("half", gate))
    pidfile = rig.root / "pid"

    def kill(event):
        if event.method == "item/agentMessage/delta":
            os.kill(int(pidfile.read_text()), signal.SIGKILL)

    command = ["sh", "-c", 'echo $$ >"$0"; exec "$1" app-server', pidfile, rig.binary]
    with pytest.raises(ServerExited, match="status -9"):
        async with connect(command, rig.env, rig.workspace) as client:
            thread = await client.resume_or_start(None)
            await thread.run("first")
            await thread.run("second", on_event=kill)
    gate.set()
    async with connected() as client:
        assert (await client.resume_or_start(thread.id)).resumed
