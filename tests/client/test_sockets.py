"""Attaching to a running server, over a link that drops."""

import asyncio
import contextlib
import re
import subprocess
import threading

import anyio
import pytest

from appserver.client import RpcError, ServerExited, TurnFailed, connect
from tests.harness.delegating import play, spawn, wait
from tests.harness.rig import call, message, response, say
from tests.harness.sockets import Listening
from tests.harness.steps import function, offered, shell, soon

pytestmark = pytest.mark.anyio

DELTA = "item/agentMessage/delta"


class Relay:
    """Stands between the client and the server, as a network would."""

    def __init__(self, rig):
        self.url = f"unix://{rig.root}/relay.sock"
        self.open = asyncio.Event()  # While it is clear, new connections wait.
        self.open.set()
        self.deaf = False  # What the server sends is lost.
        self.cut_at = None  # The link drops in place of delivering these bytes from the server.
        self.connections = 0
        self._target = f"{rig.root}/server.sock"
        self._writers = []

    def cut(self, stay_down=False):
        if stay_down:
            self.open.clear()
        while self._writers:
            self._writers.pop().transport.abort()

    async def serve(self, near_reader, near_writer):
        await self.open.wait()
        with contextlib.closing(near_writer), contextlib.suppress(OSError):
            far_reader, far_writer = await asyncio.open_unix_connection(self._target)
            self._writers += [near_writer, far_writer]
            self.deaf = False
            self.connections += 1
            await asyncio.gather(self._pump(near_reader, far_writer, False), self._pump(far_reader, near_writer, True))

    async def _pump(self, reader, writer, downstream):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 20):
                if downstream and self.cut_at and self.cut_at in data:
                    self.cut_at = None
                    self.cut()
                elif not (downstream and self.deaf):
                    writer.write(data)


@pytest.fixture
def listen(rig):
    started = []

    def start(address=f"unix://{rig.root}/server.sock", *flags):
        started.append(Listening(rig, address, *flags))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
async def relay(rig):
    relay = Relay(rig)
    async with await asyncio.start_unix_server(relay.serve, relay.url.removeprefix("unix://")):
        yield relay
        relay.open.set()
        relay.cut()


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


def streamed(events):
    return "".join(event.params["delta"] for event in events if event.method == DELTA)


def outline(events):
    """The turn's and items' starts and ends."""
    marks = [event for event in events if re.fullmatch("(turn|item)/(started|completed)", event.method)]
    return [f"{event.params.get('item', {}).get('type', 'turn')} {event.method.partition('/')[2]}" for event in marks]


def whole(*kinds):
    items = [f"{kind} {end}" for kind in ("userMessage", *kinds) for end in ("started", "completed")]
    return ["turn started", *items, "turn completed"]


async def until(events, wanted):
    with anyio.fail_after(20):
        return await anext(event async for event in events if wanted(event))


async def test_a_token_is_sent_and_every_bad_address_is_named(rig, listen):
    (rig.root / "token").write_text("sesame\n")
    server = listen("ws://127.0.0.1:0", "--ws-auth", "capability-token", "--ws-token-file", rig.root / "token")
    rig.model.will(say("é" * 200_000))
    async with connect(url=server.url, token="sesame\n") as client:
        assert (await (await client.start()).run("hi")).text == "é" * 200_000
    for options, error, cause in [
        ({"url": server.url, "token": "wrong"}, PermissionError, "HTTP 401"),
        ({"url": server.url, "token": "a\r\nb: c"}, ValueError, "line break"),
        ({"url": f"unix://{rig.root}/absent"}, ConnectionError, "absent"),
        ({"url": rig.model.url}, ValueError, "unix://PATH or ws://"),
        ({"url": rig.model.url.replace("http", "ws")}, ConnectionError, "HTTP 404"),
        ({"url": server.url, "cwd": rig.root}, TypeError, "no command, env or cwd"),
        ({"token": "sesame"}, TypeError, "needs a `url`"),
    ]:
        with pytest.raises(error, match=cause):
            async with connect(**options):
                pass


async def test_however_often_the_link_drops_every_event_comes_once(rig, listen, relay):
    listen()
    gates = [threading.Event() for _ in range(4)]
    pieces = [step for gate in gates for step in ("é ", "same ", gate)]
    rig.model.will(shell("echo hi"), say(*pieces, "end"))
    events, waiting = [], list(gates)

    async def drop(event):
        events.append(event)
        if waiting and streamed(events).count("same") > len(gates) - len(waiting):
            relay.cut()
            if len(waiting) == 1:
                await client.threads()  # The link is back before the turn ends.
            waiting.pop(0).set()
            if len(waiting) == 2:
                relay.cut_at = b'"turn/started"'  # And once more, in the middle of the replay.

    async with connect(url=relay.url) as client:
        result = await (await client.start()).run("go", on_event=drop)
    assert streamed(events) == result.text == "é same " * 4 + "end" and relay.connections > 3
    assert outline(events) == whole("commandExecution", "agentMessage") and result.usage.requests == 2
    assert [event.method for event in events].count("thread/tokenUsage/updated") == 2
    assert not [event for event in events if "goal" in event.method]


async def test_a_turn_that_ends_while_the_link_is_down_is_told_from_history(rig, listen, relay, gate):
    server = listen()
    rig.model.will(say("earlier"), response(*message("one ", gate, "two"), function("missing", {})), say("three"))
    events = []

    async def drop(event):
        events.append(event)
        if event.method == DELTA and not gate.is_set():
            with other.events() as seen:
                relay.cut(stay_down=True)
                gate.set()
                await until(seen, lambda event: event.method == "turn/completed")
            relay.open.set()

    async with connect(url=relay.url) as client, connect(url=server.url) as other:
        thread = await other.start()
        await thread.run("first")
        with client.events() as everything:
            result = await (await client.resume(thread.id)).run("go", on_event=drop)
            assert (await until(everything, lambda event: event.method == "turn/completed")).turn_id == result.turn_id
    assert (streamed(events), result.text) == ("one twothree", "three")
    assert outline(events) == whole("agentMessage", "agentMessage")
    assert events[-2].params["tokenUsage"]["total"]["totalTokens"] == 30


async def test_past_the_replay_buffer_nothing_is_doubled_and_the_result_is_whole(rig, listen, relay, gate):
    listen()
    words = [f"{n:04}" + "x" * 996 for n in range(400)]
    rig.model.will(shell("true"), say(*words, gate, "end"))
    events = []

    async def drop(event):
        events.append(event)
        if event.method == DELTA and event.params["delta"].endswith(words[-1]):
            relay.cut()
            await client.threads()
            gate.set()

    async with connect(url=relay.url) as client:
        result = await (await client.start()).run("go", on_event=drop)
    assert streamed(events) == result.text == "".join(words) + "end"
    assert outline(events) == whole("commandExecution", "agentMessage")


@pytest.mark.parametrize("answered", ["while the link is down", "once it is back"])
async def test_a_tool_and_an_approval_that_are_asked_again_run_once(rig, listen, relay, answered):
    listen()
    scripts = {"go": [call("charge"), spawn("work"), lambda request: wait({"input": request["input"][-2:]})]}
    play(rig, **scripts, work=[shell("mktemp -p .")])
    ran = []

    async def drop(what):
        ran.append(what)
        relay.cut()
        if answered == "once it is back":
            await client.threads()

    async def charge():
        await drop("tool")
        return "charged"

    async def approve(approval):
        await drop("approval")
        return "accept"

    async with connect(url=relay.url, on_approval=approve) as client:
        await (await client.start(tools=[charge], approval_policy="untrusted")).run("go")
    assert ran == ["tool", "approval"] and len(list(rig.workspace.iterdir())) == 1 and "charged" in rig.model.saw()


async def test_requests_in_flight_are_repeated_only_if_that_is_safe(rig, listen, relay):
    listen()
    async with connect(url=relay.url) as client:
        thread = await client.start()
        await thread.run("first")
        events, relay.cut_at = [], b'"result":{"turn"'
        await thread.run("second", on_event=events.append)
        assert outline(events) == whole("agentMessage") and len(rig.model.requests) == 2
        relay.cut_at = b'"preview"'
        assert len(await client.threads()) == 1
        relay.cut_at = b'"forkedFromId"'
        with pytest.raises(RpcError, match="may or may not have been done") as caught:
            await thread.fork()
        assert (caught.value.code, relay.connections) == (-32099, 4)


async def test_a_thread_that_is_not_stored_outlives_a_drop(rig, listen, relay):
    listen()
    async with connect(url=relay.url) as client:
        threads = [await client.start(), await client.start(ephemeral=True)]
        relay.cut()
        assert [(await thread.run("hi")).text for thread in threads] == ["ok", "ok"]


async def test_a_silent_link_is_found_out(rig, listen, relay, monkeypatch):
    listen()
    async with connect(url=relay.url) as client:
        thread = await client.start()
        monkeypatch.setattr("appserver.client.connection.websocket.QUIET_SECONDS", 0.5)
        await thread.run("first")
        relay.deaf = True
        assert (await thread.run("second")).text == "ok" and len(rig.model.requests) == 2


async def test_a_restarted_server_keeps_the_threads_config_and_gets_no_stale_answer(rig, listen):
    servers = [listen()]
    rig.model.will(shell("touch first"), shell("touch second"))
    decisions = []

    async def restart(approval):
        if len(servers) == 1:
            servers[0].process.kill()
            servers[0].process.wait()
            servers.append(await anyio.to_thread.run_sync(listen))
            decisions.append("accept")
        else:
            decisions.append("decline")
        return decisions[-1]

    async with connect(url=servers[0].url, on_approval=restart, reconnect_seconds=20) as client:
        thread = await client.start(approval_policy="untrusted", config={"features.multi_agent": False})
        fleeting = await client.start(ephemeral=True)
        assert (await thread.run("one")).status == "interrupted"
        assert (await thread.run("two")).status == "completed"
        with pytest.raises(RpcError, match="could not be resumed"):
            await fleeting.run("hi")
    assert decisions[-1] == "decline" and not list(rig.workspace.iterdir())
    assert offered(rig.model.requests[-1]) == offered(rig.model.requests[0])


async def test_a_server_that_stays_away_raises(rig, listen, gate):
    server = listen()
    rig.model.will(say("half", gate))
    with pytest.raises(ServerExited, match=r"cannot connect to .*server\.sock"):
        async with connect(url=server.url, reconnect_seconds=1) as client:
            await (await client.start()).run(
                "go", on_event=lambda event: event.method == DELTA and server.process.kill()
            )


async def test_a_repeated_prompt_follows_the_turn_that_another_host_left_running(rig, listen, gate):
    server = listen()
    rig.model.will(shell("echo worked"), say("half", gate, " done"))
    async with connect(url=server.url) as first:
        thread_id = (await first.start()).id
        with first.events() as events:
            prompt = {"input": [{"type": "text", "text": "job"}], "clientUserMessageId": "1"}
            await first.request("turn/start", {"threadId": thread_id, **prompt})
            await until(events, lambda event: event.method == DELTA)
    async with connect(url=server.url) as second:
        thread = await second.resume(thread_id)
        assert await thread.turns() == []
        running = asyncio.create_task(thread.run("job", client_user_message_id="1"))
        await second.threads()
        await thread.turns()
        gate.set()
        result = await running
    assert (result.text, len(result.items), result.usage.requests, len(rig.model.requests)) == ("half done", 3, 2, 2)


async def test_a_turn_that_cannot_be_taken_up_fails_and_does_not_hang(rig, listen, gate):
    server = listen()
    rig.model.will(say("half", gate))

    async def restart(event):
        if event.method == DELTA:
            server.process.kill()
            server.process.wait()
            await anyio.to_thread.run_sync(listen)

    async with connect(url=server.url) as client:
        with pytest.raises(TurnFailed, match="cannot be followed"):
            await (await client.start(ephemeral=True)).run("go", on_event=restart)


async def test_the_reference_is_rejoined_without_a_replay(rig, reference, relay, gate):
    path = rig.root / "server.sock"
    command = [reference, "app-server", "--listen", f"unix://{path}"]
    rig.model.will(shell("true"), say("half", gate, " done"))
    events = []

    async def drop(event):
        events.append(event)
        if event.method == DELTA and not gate.is_set():
            relay.cut()
            await client.threads()
            gate.set()

    with subprocess.Popen(command, env=rig.env, cwd=rig.workspace, stderr=subprocess.DEVNULL) as server:
        try:
            assert soon(path.exists, 20)
            async with connect(url=relay.url) as client:
                result = await (await client.start()).run("go", on_event=drop)
        finally:
            server.kill()
    assert streamed(events) == result.text == "half done" and relay.connections == 2
    assert outline(events) == whole("commandExecution", "agentMessage")
