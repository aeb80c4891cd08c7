"""Real servers on one database: all that a thread can do, the commands, a pooler, and a short torture."""

import contextlib
import json
import subprocess
import threading
import time

import pytest

from scripts.torture_fleet import torture_fleet
from tests.harness.database import PASSWORD, PgBouncer
from tests.harness.delegating import play, spawn
from tests.harness.rig import RpcError, say, text
from tests.harness.steps import hold, listed, prompts, refusal, shell, talk
from tests.harness.undoing import does, restore
from tests.rollout.story import delegate

pytestmark = pytest.mark.beyond


def command(fleet, *words):
    rig = fleet.rig
    return subprocess.run(
        [rig.binary, *words], env=fleet.env(rig.home), cwd=rig.workspace, input="", capture_output=True, text=True
    )


def test_all_that_a_thread_can_do_moves_between_servers_through_pgbouncer(rig, fleet, postgres):
    with contextlib.closing(PgBouncer(postgres)) as pooler:
        fleet.url = postgres.url(fleet.database, pooler.port)
        first, second = fleet.start("-c", "store_lease_secs=2"), fleet.start()
        thread, _ = talk(first, *(f"prompt {number}" for number in range(8)))
        first.ask("thread/revert", threadId=thread, beforeTurnId=first.turns(thread)[2]["id"])
        edit = does(rig, first, thread, "echo made > file")
        child = delegate(rig, first, thread)
        first.ask("thread/goal/set", threadId=thread, objective="Ship it", status="paused")
        turn, gate = hold(rig, first, thread)
        first.ask("thread/queue/add", threadId=thread, clientUserMessageId="later", input=text("queued"))
        time.sleep(2.5)  # The lease is renewed through the pooler too.
        assert "active writer" in refusal(second, "thread/resume", threadId=thread)[1]
        first.ask("turn/interrupt", threadId=thread, turnId=turn)
        first.finish(turn)
        gate.set()
        before = first.turns(thread)
        fleet.lose(first)

        assert second.turns(thread) == before and prompts(before)[:3] == ["prompt 0", "prompt 1", "work"]
        assert second.ask("thread/goal/get", threadId=thread)["goal"]["objective"] == "Ship it"
        assert [one["input"][0]["text"] for one in second.ask("thread/queue/list", threadId=thread)["data"]] == [
            "queued"
        ]
        assert listed(second, parentThreadId=thread) == [child]
        found = [second.ask("thread/search", searchTerm=term)["data"] for term in ("PROMPT 1", "prompt 2")]
        assert [[one["snippet"] for one in page] for page in found] == [["prompt 1"], []]
        with pytest.raises(RpcError, match=r"no snapshot.*machine"):
            restore(second, thread, edit)
        fork = second.ask("thread/fork", threadId=thread)["thread"]["id"]
        second.ask("thread/delete", threadId=thread)
        assert listed(second, sourceKinds=["vscode", "subAgent"]) == [fork]
        assert second.turn(fork, "go on")["status"] == "completed"


def test_the_commands_read_the_store(rig, fleet):
    client = fleet.start()
    thread, _ = talk(client, "about apples")
    client.ask("thread/name/set", threadId=thread, name="Orchard")
    assert PASSWORD not in json.dumps(client.ask("config/read", includeLayers=True))
    assert command(fleet, "exec", "--skip-git-repo-check", "resume", "Orchard", "and pears").returncode == 0
    assert "Orchard" in command(fleet, "threads", "-s", "pears").stdout
    assert "and pears" in command(fleet, "export", thread[-8:]).stdout
    assert command(fleet, "usage").stdout.split("total")[1].split()[:2] == ["2", "18"]
    assert not list(rig.home.rglob("rollout-*"))


def test_doctor_checks_the_database_and_changes_nothing(fleet, postgres):
    def findings():
        ran = command(fleet, "doctor", "--json")
        assert PASSWORD not in ran.stdout + ran.stderr
        return [(one["level"], one["message"]) for one in json.loads(ran.stdout) if one["subject"] == "store"]

    postgres.sql(f"alter database {fleet.database} set synchronous_commit = off")
    reached, schema, durability = findings()
    assert (reached[0], schema[0], durability[0]) == ("ok", "ok", "fault")
    assert "is empty" in schema[1] and "synchronous_commit is off" in durability[1]
    assert postgres.sql("select count(*) from pg_tables where schemaname = 'appserver'", fleet.database) == "0"
    postgres.sql(f"alter database {fleet.database} reset synchronous_commit")
    assert "fsync is off" in findings()[2][1]  # As it is in any scratch database.
    fleet.url = fleet.url.replace(PASSWORD, PASSWORD * 2)
    [(level, message)] = findings()
    assert level == "fault" and "password authentication failed" in message


def test_a_server_stops_on_sigterm_without_waiting_out_an_outage(rig, fleet):
    client = fleet.start()
    _, gate = hold(rig, client, client.thread())
    fleet.relay.refusing = True
    fleet.relay.cut()
    client.process.terminate()
    assert client.process.wait(4.5) == 0  # Retries would take longer.
    gate.set()


def test_a_server_stops_on_sigterm_though_the_link_is_silent(rig, fleet):
    client = fleet.start()
    gates = [hold(rig, client, client.thread())[1] for _ in range(3)]
    fleet.relay.silent = True
    client.send("thread/list")
    client.process.terminate()
    assert client.process.wait(5) == 0  # One statement alone is waited for longer than that.
    for gate in gates:
        gate.set()


def test_a_short_torture_loses_nothing(rig, postgres):
    counts = torture_fleet(rig, postgres, faults=7, seed=3)
    assert counts["faults: kill"] and counts["faults: crash"] and counts["changes of writer"]
    assert counts["faults: drain"] and counts["jobs completed"] and counts["approvals answered"]


def test_a_sub_agent_ends_its_work_when_another_server_has_taken_its_idle_parent(rig, fleet):
    first, second = fleet.start(), fleet.start()
    asked, gate = threading.Event(), threading.Event()

    def held(request):
        asked.set()
        return [gate, *shell("echo done > result")]

    play(rig, lead=[spawn("help")], help=[held, say("helped")])
    first.turn(thread := first.thread(), "lead")
    assert asked.wait(rig.timeout)
    [child] = listed(first, parentThreadId=thread)
    second.ask("thread/resume", threadId=thread)
    second.turn(thread, "moved")
    first.ask("thread/read", threadId=thread)
    first.expect("thread/closed")
    first.ask("thread/resume", threadId=child)
    gate.set()
    assert first.expect("turn/completed")["params"]["threadId"] == child
    [turn] = second.turns(child)
    assert (turn["status"], turn["items"][-1]["text"]) == ("completed", "helped")
    assert (rig.workspace / "result").read_text() == "done\n"
