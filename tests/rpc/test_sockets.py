"""`--listen unix://` and `--listen ws://`, through a WebSocket library that the server does not use."""

import codecs
import contextlib
import json
import os
import queue
import stat
import threading

import pytest
from websockets.exceptions import InvalidStatus

from tests.harness.rig import message, response, say, sse, text
from tests.harness.sockets import Listening
from tests.harness.steps import answer, answers, function, hold, prompts, running, shell, soon

APPROVAL = "item/commandExecution/requestApproval"
DELTA = "item/agentMessage/delta"
LOOPBACK = "ws://127.0.0.1:0"
on_both = pytest.mark.parametrize("scheme", ["unix", "ws"])


@pytest.fixture
def scheme():
    return "unix"


@pytest.fixture
def path(rig):
    return rig.root / "server.sock"


@pytest.fixture
def listen(rig, scheme, path):
    started = []

    def listen(*flags, address=None, **options):
        usual = f"unix://{path}" if scheme == "unix" else LOOPBACK
        started.append(Listening(rig, address or usual, *flags, **options))
        return started[-1]

    yield listen
    for server in started:
        server.stop()


@pytest.fixture
def server(listen):
    return listen()


def with_token(rig, content):
    (rig.root / "token").write_bytes(content)
    return "--ws-auth", "capability-token", "--ws-token-file", str(rig.root / "token")


def refused(server):
    assert server.process.wait(20) == 1
    return server.first_line


def status_of(server, **headers):
    with pytest.raises(InvalidStatus) as caught:
        server.connect(**headers)
    return caught.value.response.status_code


def serves(client):
    return answers([client.turn(client.thread(), "go")]) == ["ok"]


def streamed(client):
    return "".join(event["delta"] for event in client.events(DELTA))


def story(client, turn):
    """What a client was told of a turn, without the deltas, which merge differently for each."""
    told = [(m["method"], m["params"]) for m in client.log if m.get("method") not in (None, DELTA)]
    return [
        (method, params) for method, params in told if turn in (params.get("turnId"), params.get("turn", {}).get("id"))
    ]


def shared_thread(first, *others, **params):
    thread = first.thread(**params)
    first.turn(thread, "so that it is stored")
    for other in others:
        other.ask("thread/resume", threadId=thread)
    for client in first, *others:
        client.ask("thread/loaded/list")
        client.forget()
    return thread


@on_both
def test_many_clients_run_turns_at_once_and_each_hears_only_its_own(rig, server):
    clients = [server.connect() for _ in range(12)]
    threads = [client.thread() for client in clients]
    held = [hold(rig, client, thread) for client, thread in zip(clients, threads, strict=True)]
    for client, thread, (turn, gate) in zip(clients, threads, held, strict=True):
        gate.set()
        assert answers([client.finish(turn)]) == ["half done"]
        assert {event["threadId"] for event in client.events(DELTA)} == {thread}


def test_clients_on_one_thread_hear_the_same_and_any_may_steer_or_interrupt(rig, server):
    first, second, third = clients = [server.connect() for _ in range(3)]
    thread = shared_thread(*clients)
    turn, _ = hold(rig, first, thread)
    rig.model.will(say("steered", threading.Event()))
    second.ask("turn/steer", threadId=thread, expectedTurnId=turn, input=text("this way"))
    third.until(lambda m: m.get("method") == DELTA and "steered" in m["params"]["delta"])
    third.ask("turn/interrupt", threadId=thread, turnId=turn)
    assert [client.finish(turn)["status"] for client in clients] == ["interrupted"] * 3
    assert story(first, turn) == story(second, turn) == story(third, turn)
    assert {streamed(client) for client in clients} == {"halfsteered"}


def test_all_on_a_thread_are_asked_for_approval_and_the_first_answer_of_theirs_counts(rig, server):
    first, second, outsider = (server.connect() for _ in range(3))
    thread = shared_thread(first, second, approvalPolicy="untrusted")
    rig.model.will(shell("touch made"))
    turn = first.begin(thread, "go")["id"]
    accept = {"id": first.expect(APPROVAL)["id"], "result": {"decision": "accept"}}
    outsider.write(accept)
    outsider.ask("thread/loaded/list")
    answer(second, APPROVAL, decision="decline")
    assert first.expect("serverRequest/resolved")["params"]["requestId"] == accept["id"]
    first.write(accept)
    assert first.finish(turn)["status"] == "completed" and not (rig.workspace / "made").exists()
    assert not outsider.events(APPROVAL)


def test_each_connection_has_its_own_handshake_and_request_ids(server):
    first, second = server.connect(), server.connect()
    first.write({"id": "same", "method": "thread/loaded/list"})
    second.write({"id": "same", "method": "account/read"})
    assert "data" in first.result("same") and "account" in second.result("same")
    stranger = server.open()
    stranger.write({"id": "early", "method": "thread/loaded/list"})
    assert stranger.until(lambda m: True)["error"]["message"] == "Not initialized"


@on_both
def test_a_client_that_drops_mid_turn_rebuilds_it_and_is_asked_again(rig, server):
    dropped, witness = server.connect(), server.connect()
    thread = shared_thread(dropped, witness, approvalPolicy="untrusted")
    rig.model.will(response(*message("Let me ", "look."), *shell("touch made")[1:-1]), say("Made", " it."))
    turn = dropped.begin(thread, "go")["id"]
    asked = dropped.expect(APPROVAL)
    dropped.kill()

    back = server.connect()
    assert back.ask("thread/resume", threadId=thread, replay=True)["replay"] == {"complete": True}
    assert answer(back, APPROVAL, decision="accept") == asked
    assert back.finish(turn) == witness.finish(turn) and (rig.workspace / "made").exists()
    assert story(back, turn) == story(witness, turn) and streamed(back) == "Let me look.Made it."


def test_a_turn_waits_at_its_approval_while_nobody_is_connected(rig, server):
    dropped = server.connect()
    thread = dropped.thread(approvalPolicy="untrusted")
    gate = threading.Event()
    rig.model.will(response(*message("half", gate), *shell("touch made")[1:-1]))
    turn = dropped.begin(thread, "go")["id"]
    dropped.expect(DELTA)
    dropped.kill()
    back = server.connect()
    gate.set()
    back.until(lambda m: m.get("params", {}).get("status", {}).get("activeFlags") == ["waitingOnApproval"])
    back.ask("thread/resume", threadId=thread, replay=True)
    answer(back, APPROVAL, decision="accept")
    assert back.finish(turn)["status"] == "completed" and len(back.events(APPROVAL)) == 1
    assert (rig.workspace / "made").exists()


def test_replay_meets_a_stream_in_full_flow_with_no_gap_and_no_repeat(rig, server):
    credit, said = queue.SimpleQueue(), []

    def counting():
        created, added, delta, _, completed = say("")
        yield from (created, added)
        for burst in iter(credit.get, None):
            for _ in range(burst):
                said.append(f"{len(said)} ")
                yield from (delta | {"delta": said[-1]}, 0.0002)
        yield from (message("".join(said))[-1], completed)

    rig.model.will(counting())
    starter = server.connect()
    thread = starter.thread()
    turn = starter.begin(thread, "count")["id"]
    starter.kill()
    clients = []
    for _ in range(8):
        clients.append(server.connect())
        credit.put(150)
        assert clients[-1].ask("thread/resume", threadId=thread, replay=True)["replay"] == {"complete": True}
        clients[-1].expect(DELTA)
    credit.put(None)
    for client in clients:
        client.finish(turn)
        assert streamed(client) == "".join(said) and len(client.events("turn/started")) == 1
        assert [event["item"]["type"] for event in client.events("item/started")] == ["userMessage", "agentMessage"]


def test_the_unix_socket_is_its_owners_alone_whatever_the_umask(rig, listen, path):
    client = listen(prefix=["sh", "-c", 'umask 0 && exec "$@"', "-"]).connect()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert client.ask("command/exec", command=["sh", "-c", "umask"])["stdout"] == "0000\n"


def test_a_dead_servers_socket_is_taken_over_but_not_a_live_ones(listen, path):
    first = listen()
    assert "already listening" in refused(listen()) and serves(first.connect())
    first.process.kill()
    first.process.wait()
    assert path.exists() and serves(listen().connect())


def test_a_file_at_the_sockets_path_is_left_alone(listen, path):
    path.write_text("mine")
    assert str(path) in refused(listen()) and path.read_text() == "mine"


def test_a_port_that_is_taken_is_named(listen):
    first = listen(address=LOOPBACK)
    assert first.url.rpartition(":")[2] in refused(listen(address=first.url))


@pytest.mark.parametrize("address", ["unix://", "ws://127.0.0.1", "ws://127.0.0.1:99999", "wss://127.0.0.1:0", "x"])
def test_a_bad_address_is_refused_with_the_forms_that_are_taken(listen, address):
    assert "unix://PATH or ws://HOST:PORT" in refused(listen(address=address))


@on_both
def test_a_handshake_with_any_origin_is_refused(server):
    assert {status_of(server, Origin=origin) for origin in ("https://example.com", "http://localhost", "null", "")} == {
        403
    }
    assert serves(server.connect())


@on_both
def test_only_the_token_lets_a_client_in_and_not_from_a_web_page(rig, listen):
    server = listen(*with_token(rig, codecs.BOM_UTF8 + b"sesame\r\n\r\n"))
    wrong = "Bearer", "Bearer sesam", "Bearer sesame2", "Bearer SESAME", "Basic sesame", "sesame"
    assert {status_of(server), *(status_of(server, Authorization=value) for value in wrong)} == {401}
    assert status_of(server, Authorization="Bearer sesame", Origin="https://example.com") == 403
    assert serves(server.connect(Authorization="bearer sesame"))


def test_a_token_that_cannot_be_had_stops_the_server_before_it_listens(rig, listen, path):
    flags = with_token(rig, b" \n")
    assert "is empty" in refused(listen(*flags))
    assert "go together" in refused(listen(*flags[:2])) and "go together" in refused(listen(*flags[2:]))
    os.remove(flags[-1])
    assert flags[-1] in refused(listen(*flags)) and not path.exists()


# These run in a network of their own, so that nothing is exposed even if the guard fails.
ISOLATED = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", "--die-with-parent"]


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "0"])
def test_beyond_loopback_nothing_is_bound_without_a_token(rig, listen, host):
    calls = rig.root / "calls"
    server = listen(address=f"ws://{host}:0", prefix=[*ISOLATED, "strace", "-e", "trace=bind,listen", "-o", calls])
    assert "--ws-auth capability-token" in refused(server)
    assert "AF_INET" not in calls.read_text() and "exited with 1" in calls.read_text()


def test_beyond_loopback_a_token_is_enough(rig, listen):
    assert listen(*with_token(rig, b"sesame"), address="ws://0.0.0.0:0", prefix=ISOLATED).url.startswith("ws://0.0.0.0")


def test_a_message_that_is_no_request_is_answered_and_the_connection_goes_on(server):
    client = server.connect()
    for rubbish, code in (b"{", -32700), (b"[1]", -32600), (b"x" * ((64 << 20) + 1), -32600):
        client.write(rubbish)
        assert client.until(lambda m: "error" in m)["error"]["code"] == code
    request = json.dumps({"id": "odd", "method": "thread/loaded/list"})
    client.write(b" \r\n")
    client.websocket.send([codecs.BOM_UTF8, request[:9].encode(), request[9:].encode()])  # Binary, and in fragments.
    assert client.result("odd")["data"] == [] and sum("error" in m for m in client.log) == 3
    assert client.websocket.ping().wait(20)


UPGRADE = b"GET / HTTP/1.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
UPGRADE += b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
NO_HANDSHAKES = [
    b'{"id": 1, "method": "initialize"}\n\n',
    b"\x16\x03\x01" + bytes(range(256)),
    b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}",
    b"GET /" + b"a" * 100_000,
    UPGRADE + b"Host: \xff\r\n\r\n",
    UPGRADE + b"Host: localhost\r\nSec-WebSocket-Protocol: \xff\r\n\r\n",
]
NO_FRAMES = [b"\xff" * 16, b"\x81\x02{}", b"\x81\x82\0\0\0\0\xff\xfe", b"\x80\x80\0\0\0\0", b"\x88\x82\0\0\0\0\0\0"]


@on_both
def test_rubbish_on_the_socket_ends_only_its_own_connection(rig, server):
    bystander = server.connect()
    turn, gate = hold(rig, bystander, bystander.thread())
    for rubbish in NO_HANDSHAKES:
        with server.dial() as bare, contextlib.suppress(ConnectionError):
            bare.sendall(rubbish)
            assert bare.recv(12) == b"HTTP/1.1 400", rubbish[:200]
    for rubbish in NO_FRAMES:
        client = server.connect()
        client.websocket.socket.sendall(rubbish)
        with pytest.raises(EOFError):
            client.expect("anything")
    server.dial().close()
    with server.dial() as silent:
        silent.sendall(UPGRADE)
        gate.set()
        assert answers([bystander.finish(turn)]) == ["half done"] and serves(server.connect())


@on_both
def test_a_client_that_uses_up_the_servers_files_does_not_end_it(rig, listen):
    server = listen(prefix=["sh", "-c", 'ulimit -n 40 && exec "$@"', "-"])
    bystander = server.connect()
    assert serves(bystander)
    with contextlib.ExitStack() as hoard:
        for _ in range(50):
            hoard.enter_context(server.dial())
        assert soon(lambda: "cannot accept" in (rig.root / "stderr.log").read_text(), 20)
    assert len(server.connect().ask("thread/loaded/list")["data"]) == 1 and bystander.websocket.ping().wait(20)


def test_a_client_that_stops_reading_is_dropped_and_the_others_lose_nothing(rig, server):
    rig.timeout = 60
    stalled, sharer, other = (server.connect() for _ in range(3))
    thread = shared_thread(stalled, sharer)
    stalled.reading.clear()
    created, added, delta, done, completed = say("x" * 4096)
    rig.model.will([created, added, *[sse(delta) * 256] * 20, done, completed])  # 20 MiB, past the outbox's 16.
    turn = sharer.begin(thread, "flood")["id"]
    sharer.expect(DELTA)
    assert serves(other)
    assert sharer.finish(turn)["status"] == "completed" and len(streamed(sharer)) == 20 << 20
    stalled.reading.set()
    with pytest.raises(EOFError):
        stalled.finish(turn)
    for client in stalled, sharer:
        client.forget()


def test_a_replay_has_the_running_turn_of_a_sub_agent_too(rig, server):
    first, gate = server.connect(), threading.Event()
    spawn = response(function("spawn_agent", {"message": "child"}, namespace="multi_agent_v1"))
    rig.model.will(spawn)
    rig.model.default = lambda body: say("ok") if b"PARENT" in body else say("half", gate, " done")
    first.turn(thread := first.thread(), "PARENT")
    child = first.until(lambda m: m.get("method") == DELTA and m["params"]["threadId"] != thread)["params"]
    second = server.connect()
    assert second.ask("thread/resume", threadId=thread, replay=True)["replay"] == {"complete": True}
    gate.set()
    second.finish(child["turnId"])
    assert [event["turn"]["id"] for event in second.events("turn/started")] == [child["turnId"]]
    assert streamed(second) == "half done"


@on_both
def test_sigterm_stores_running_turns_ends_their_commands_and_frees_the_address(rig, listen, path):
    server = listen()
    talking, working = server.connect(), server.connect()
    threads = talking.thread(), working.thread()
    hold(rig, talking, threads[0])
    rig.model.will(shell("echo $$; exec sleep 600", yield_time_ms=30_000))
    working.begin(threads[1], "work")
    pid = int(working.expect("item/commandExecution/outputDelta")["params"]["delta"].split()[-1])
    with server.dial():  # One that has yet to shake hands.
        assert server.stop() == 0
    with pytest.raises(EOFError):
        talking.expect("anything")
    assert talking.websocket.close_code == 1001 and not path.exists() and soon(lambda: not running(pid))

    successor = listen(address=server.url).connect()
    turns = [turn for thread in threads for turn in successor.ask("thread/resume", threadId=thread)["thread"]["turns"]]
    assert [turn["status"] for turn in turns] == ["interrupted"] * 2
    assert (prompts(turns), answers(turns)) == (["slow", "work"], ["half"])
