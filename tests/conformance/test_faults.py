"""Crashes, damaged files, rival processes and a flaky model: nothing acknowledged is lost or left running."""

import contextlib
import os
import resource
import shutil
import signal
import sqlite3
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from tests.harness.rig import RpcError, call, say
from tests.harness.steps import (
    answers,
    peak_megabytes,
    prompts,
    resumed,
    running,
    soon,
    start_behind,
    with_one_turn,
)

beyond = pytest.mark.beyond

# An MCP server with no tools that, like many real ones, outlives its stdin.
LINGERING_MCP = """
import json, os, sys, time
print(os.getpid(), file=open(sys.argv[1], "w"), flush=True)
for request in map(json.loads, sys.stdin):
    if "id" in request:
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "m", "version": "1"}}
        result = hello if request["method"] == "initialize" else {"tools": []}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
time.sleep(60)
"""


@pytest.fixture
def never():
    """A gate that holds the model's stream until the check is over."""
    gate = threading.Event()
    yield gate
    gate.set()


@pytest.fixture
def pid_in(rig):
    """Waits for a child to write its pid to a workspace file, and ends that child afterwards."""
    pids = []

    def read(name):
        path = rig.workspace / name
        assert soon(lambda: path.exists() and path.read_text().endswith("\n"), rig.timeout), f"no {name}"
        pids.append(int(path.read_text()))
        return pids[-1]

    yield read
    for pid in filter(running, pids):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


# Crashes


def test_a_finished_turn_survives_a_kill_with_the_item_ids_it_was_streamed_with(rig, client):
    thread = client.thread()
    rig.model.will(call("exec_command", cmd="echo hi"), say("done"))
    client.turn(thread, "go")
    client.kill()
    (turn,) = resumed(rig, thread).turns(thread)
    assert (turn["status"], prompts([turn]), answers([turn])) == ("completed", ["go"], ["done"])
    assert [item["id"] for item in turn["items"]] == [e["item"]["id"] for e in client.events("item/completed")]


@beyond
def test_a_prompt_survives_a_kill_right_after_it_is_accepted(rig, client, never):
    thread, _ = with_one_turn(client)
    rig.model.will(say(never))
    client.begin(thread, "accepted")
    client.kill()
    assert prompts(resumed(rig, thread).turns(thread)) == ["first prompt", "accepted"]


@beyond
@pytest.mark.parametrize("ending", ["interrupt", "kill two seconds later"])
def test_text_already_streamed_stays_in_the_history(rig, client, never, ending):
    thread = client.thread()
    rig.model.will(say("half an ans", never))
    turn = client.begin(thread, "go")["id"]
    client.expect("item/agentMessage/delta")
    if ending == "interrupt":
        client.ask("turn/interrupt", threadId=thread, turnId=turn)
        client.finish(turn)
    else:
        time.sleep(2)
    client.kill()
    turns = resumed(rig, thread).turns(thread)
    assert [turn["status"] for turn in turns] == ["interrupted"]
    assert answers(turns) == ["half an ans"]


def test_a_kill_during_a_command_leaves_a_usable_thread_and_no_unanswered_call(rig, client, pid_in):
    thread = client.thread()
    rig.model.will(call("exec_command", cmd="echo ran >> runs; sleep 0.5; echo $$ > pid; exec sleep 60"))
    client.begin(thread, "go")
    pid_in("pid")
    client.kill()
    client = resumed(rig, thread)
    client.turn(thread, "carry on")
    assert [turn["status"] for turn in client.turns(thread)] == ["interrupted", "completed"]
    sent = [item["type"] for item in rig.model.requests[-1]["input"] if "call_id" in item]
    assert sent == ["function_call", "function_call_output"]
    assert (rig.workspace / "runs").read_text() == "ran\n"


@beyond
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_rollout_is_synced_to_disk_before_a_turn_is_reported_complete(rig):
    trace = rig.root / "trace"
    client = start_behind(rig, f"exec strace -fy -s 99999 -e trace=write,writev,pwrite64,fsync,fdatasync -o {trace}")
    rig.model.will(say("the final answer"))
    _, rollout = with_one_turn(client)
    calls = "\n".join(line for line in trace.read_text().splitlines() if f"{rollout.name}>" in line)
    _, written, afterwards = calls.partition("the final answer")
    assert written, "the answer was not written to the rollout"
    assert any(sync in afterwards for sync in ("fsync(", "fdatasync(")), "the answer was written but not synced"


# Storage


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda lines: [*lines, lines[-1][:40] + b"\xe2\x82"], id="torn last line"),
        pytest.param(lambda lines: [*lines, bytes(4096)], id="NUL tail"),
        pytest.param(lambda lines: [*lines[:2], b"\xff not json\n", *lines[2:]], id="garbage in the middle"),
    ],
)
def test_a_damaged_rollout_resumes_and_keeps_later_turns(rig, client, damage):
    thread, rollout = with_one_turn(client)
    client.close()
    rollout.write_bytes(b"".join(damage(rollout.read_bytes().splitlines(keepends=True))))
    client = resumed(rig, thread)
    client.turn(thread, "second prompt")
    client.close()
    client = resumed(rig, thread)
    client.turn(thread, "third prompt")
    assert prompts(client.turns(thread)) == ["first prompt", "second prompt", "third prompt"]
    assert "first prompt" in rig.model.saw() and "second prompt" in rig.model.saw()


@beyond
@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(Path.unlink, id="deleted"),
        pytest.param(lambda path: path.write_bytes(b"junk" * 2048), id="corrupt"),
    ],
)
def test_history_is_still_readable_after_the_index_is_lost(rig, client, damage):
    thread, _ = with_one_turn(client)
    client.close()
    for path in list(rig.home.rglob("*.sqlite*")):
        damage(path)
    client = rig.start()
    assert [found["id"] for found in client.ask("thread/list")["data"]] == [thread]
    assert prompts(client.turns(thread)) == ["first prompt"]


@beyond
def test_an_index_locked_by_another_process_does_not_hold_up_a_turn(rig, client):
    thread, _ = with_one_turn(client)
    client.close()
    with contextlib.ExitStack() as locks:
        for path in list(rig.home.rglob("*.sqlite*")):
            if not path.name.endswith(("-wal", "-shm", "-journal")):
                locks.enter_context(contextlib.closing(sqlite3.connect(path))).execute("begin immediate")
        client = resumed(rig, thread)
        client.timeout = 8
        assert client.turn(thread, "second prompt")["status"] == "completed"
    assert prompts(client.turns(thread)) == ["first prompt", "second prompt"]


@beyond
def test_a_turn_that_could_not_be_saved_is_not_reported_complete(rig):
    # Under the size limit below, Python would cache a module it imports late as a truncated .pyc.
    client = start_behind(rig, "trap '' XFSZ; export PYTHONDONTWRITEBYTECODE=1; exec")
    thread, rollout = with_one_turn(client)
    room = rollout.stat().st_size + 100  # Writes past this size fail, as on a full disk.
    resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, (room, room))
    with contextlib.suppress(RpcError):
        assert client.turn(thread, "too long to fit " * 100)["status"] == "failed"
    assert client.ask("thread/loaded/list")
    client.kill()
    client = resumed(rig, thread)
    client.turn(thread, "room again")
    saved = prompts(client.turns(thread))
    assert (saved[0], saved[-1]) == ("first prompt", "room again")


# Several servers on one home


@beyond
def test_servers_started_together_on_a_new_home_all_serve(rig):
    clients = [rig.spawn() for _ in range(4)]
    for client in clients:
        client.initialize()
    threads = {with_one_turn(client)[0] for client in clients}
    assert {found["id"] for found in clients[0].ask("thread/list")["data"]} == threads


def test_a_thread_has_one_writer_until_that_writer_dies(rig, client):
    thread, _ = with_one_turn(client)
    rival = rig.start()
    assert prompts(rival.turns(thread)) == ["first prompt"]
    with pytest.raises(RpcError, match="active writer"):
        rival.ask("thread/resume", threadId=thread)
    client.kill()
    rival.ask("thread/resume", threadId=thread)
    rival.turn(thread, "second prompt")
    assert prompts(rival.turns(thread)) == ["first prompt", "second prompt"]


# Child processes


@pytest.mark.parametrize("ending", ["EOF", "SIGTERM", pytest.param("SIGKILL", marks=beyond)])
def test_commands_and_mcp_servers_end_with_the_server(rig, pid_in, ending):
    script = rig.root / "lingering.py"
    script.write_text(LINGERING_MCP)
    rig.configure(tables=f"[mcp_servers.m]\ncommand = '{sys.executable}'\nargs = ['{script}', '{rig.workspace}/mcp']")
    client = rig.start()
    rig.model.will(call("exec_command", cmd="sleep 60 & echo $! > command; wait", yield_time_ms=30_000))
    client.begin(client.thread(), "go")
    children = {name: pid_in(name) for name in ("command", "mcp")}
    if ending == "EOF":
        client.process.stdin.close()
    else:
        client.process.send_signal(signal.Signals[ending])
    client.process.wait(10)
    soon(lambda: not any(map(running, children.values())))
    assert [name for name, pid in children.items() if running(pid)] == []


@beyond
def test_an_interrupt_ends_the_command_the_turn_was_waiting_for(rig, client, pid_in):
    thread = client.thread()
    rig.model.will(call("exec_command", cmd="sleep 60 & sleep 0.5; echo $! > pid; wait", yield_time_ms=30_000))
    turn = client.begin(thread, "go")["id"]
    pid = pid_in("pid")
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    assert client.finish(turn)["status"] == "interrupted"
    assert soon(lambda: not running(pid)), "the command is still running"


def test_a_command_that_prints_200_megabytes_is_cut_down_not_kept(rig, client):
    thread, rollout = with_one_turn(client)
    before = peak_megabytes(client)
    flood = "yes 0123456789abcdef | head -c 200000000; echo last-$((6 * 7))"
    rig.model.will(call("exec_command", cmd=flood, yield_time_ms=30_000))
    client.timeout = 60
    assert client.turn(thread, "go")["status"] == "completed"
    client.forget()
    assert "last-42" in rig.model.saw()
    assert len(rig.model.saw()) < 200_000
    assert rollout.stat().st_size < 5_000_000
    assert peak_megabytes(client) - before < 190


# A client that stops reading, or repeats itself


def test_a_client_that_has_stopped_reading_can_still_interrupt(rig, client):
    hung_up = threading.Event()

    def endless():
        created, added, delta = say("x" * 20_000)[:3]
        try:
            yield from (created, added)
            while True:
                yield from (delta, 0.01)
        finally:
            hung_up.set()

    thread = client.thread()
    rig.model.will(endless())
    turn = client.begin(thread, "go")["id"]
    client.expect("item/agentMessage/delta")
    client.reading.clear()
    time.sleep(1)  # Long enough to fill the pipe many times over.
    client.send("turn/interrupt", threadId=thread, turnId=turn)
    assert hung_up.wait(10), "the model request was not cancelled"
    client.reading.set()
    assert client.finish(turn)["status"] == "interrupted"


@beyond
def test_the_server_exits_on_eof_even_if_its_output_is_never_read(rig, client):
    gate = threading.Event()
    rig.model.will(say("x", gate, *["x" * 1000] * 1000))
    client.begin(client.thread(), "go")
    client.expect("item/agentMessage/delta")
    client.reading.clear()
    gate.set()
    time.sleep(1)  # Long enough to fill the pipe.
    client.process.stdin.close()
    client.process.wait(10)


@beyond
def test_a_prompt_sent_again_with_the_same_client_id_runs_once(rig, client):
    thread = client.thread()
    first = client.turn(thread, "pay the bill", clientUserMessageId="once")["id"]
    assert client.begin(thread, "pay the bill", clientUserMessageId="once")["id"] == first
    client.kill()
    client = resumed(rig, thread)
    assert client.begin(thread, "pay the bill", clientUserMessageId="once")["id"] == first
    assert prompts(client.turns(thread)) == ["pay the bill"]
    assert len(rig.model.requests) == 1


# A flaky model


def test_a_message_cut_off_and_retried_is_stored_once(rig):
    rig.configure(retries=2)
    client = rig.start()
    thread = client.thread()
    rig.model.will(say("hello ", "wor")[:-2], say("hello ", "world"))
    assert client.turn(thread, "go")["status"] == "completed"
    assert [error["willRetry"] for error in client.events("error")] == [True]
    assert answers(client.turns(thread)) == ["hello world"]


@beyond
def test_every_started_item_is_completed_even_when_the_stream_is_cut(rig):
    rig.configure(retries=2)
    client = rig.start()
    rig.model.will(say("hello ", "wor")[:-2], say("hello ", "world"))
    client.turn(client.thread(), "go")
    started, completed = ({e["item"]["id"] for e in client.events(f"item/{step}")} for step in ("started", "completed"))
    assert started == completed


def test_a_stalled_stream_fails_the_turn_and_the_next_turn_works(rig, never):
    rig.configure(tables="stream_idle_timeout_ms = 1500")
    client = rig.start()
    thread = client.thread()
    rig.model.will(say("and then", never))
    turn = client.turn(thread, "go")
    assert turn["status"] == "failed" and turn["error"]["message"]
    assert client.turn(thread, "again")["status"] == "completed"


@pytest.mark.parametrize("retry_after", [2, pytest.param(None, marks=beyond)])
def test_a_rate_limit_is_waited_out(rig, monkeypatch, retry_after):
    send_response = BaseHTTPRequestHandler.send_response

    def with_retry_after(handler, status, *reason):
        send_response(handler, status, *reason)
        if status == 429 and retry_after:
            handler.send_header("retry-after", str(retry_after))

    monkeypatch.setattr(BaseHTTPRequestHandler, "send_response", with_retry_after)
    rig.configure(retries=2)
    client = rig.start()
    thread = client.thread()
    rig.model.will(429)
    began = time.monotonic()
    assert client.turn(thread, "go")["status"] == "completed"
    assert time.monotonic() - began >= (retry_after or 0)
