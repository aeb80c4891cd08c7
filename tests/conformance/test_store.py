"""Servers that share a PostgreSQL store and nothing else. Needs Debian's postgresql."""

import random
import signal
import subprocess
import threading
import time

import pytest

from tests.harness.database import PASSWORD
from tests.harness.rig import RpcError, call, items, say
from tests.harness.steps import peak_megabytes

pytestmark = pytest.mark.beyond
SHORT_LEASE = ("-c", "store_lease_secs=2")


def prompts(turns):
    return [item["content"][0]["text"] for item in items(turns, "userMessage")]


def answers(turns):
    return [item["text"] for item in items(turns, "agentMessage")]


def listed(client, **params):
    return {thread["id"]: thread for thread in client.ask("thread/list", **params)["data"]}


def take_over(client, thread):
    """Resume the thread as soon as its last writer's lease is out."""
    deadline = time.monotonic() + 15
    while True:
        try:
            return client.ask("thread/resume", threadId=thread)
        except RpcError as error:
            assert "active writer" in error.message and time.monotonic() < deadline
            time.sleep(0.1)


def test_a_thread_begun_on_one_machine_goes_on_at_another(rig, fleet):
    first = fleet.start()
    thread = first.thread()
    rig.model.will(call("exec_command", cmd="echo printed", login=False), say("one"), say("two"))
    first.turn(thread, "nul \x00, backslash \\u0000 and \U0001f600")
    before = first.turns(thread)
    fleet.lose(first)

    second = fleet.start()
    assert list(listed(second)) == [thread]
    assert second.turns(thread) == before
    second.ask("thread/resume", threadId=thread)  # No lease is waited for: no turn was running.
    assert second.turn(thread, "more")["status"] == "completed"
    assert "printed" in rig.model.saw() and '"one"' in rig.model.saw()


def test_an_acknowledged_prompt_outlives_the_machine(rig, fleet):
    first = fleet.start(*SHORT_LEASE)
    thread = first.thread()
    first.turn(thread, "first")
    rig.model.default = lambda body: say(threading.Event())
    first.begin(thread, "acknowledged")
    fleet.lose(first)

    rig.model.default = lambda body: say("ok")
    second = fleet.start(*SHORT_LEASE)
    take_over(second, thread)
    turns = second.turns(thread)
    assert prompts(turns) == ["first", "acknowledged"]
    assert [turn["status"] for turn in turns] == ["completed", "interrupted"]


def test_a_call_is_in_the_store_before_it_runs(rig, fleet):
    first = fleet.start(*SHORT_LEASE)
    thread = first.thread()
    rig.model.will(call("exec_command", cmd=f"kill -9 {first.process.pid} # deploy", login=False))
    first.begin(thread, "go")
    first.process.wait(20)
    fleet.lose(first)

    second = fleet.start(*SHORT_LEASE)
    take_over(second, thread)
    second.turn(thread, "did it run?")
    assert "# deploy" in rig.model.saw()


def test_an_idle_thread_moves_to_whichever_server_is_asked(fleet):
    servers = [fleet.start(), fleet.start()]
    thread = servers[0].thread()
    servers[0].turn(thread, "prompt 0")
    for n in range(1, 5):
        servers[n % 2].ask("thread/resume", threadId=thread)
        assert servers[n % 2].turn(thread, f"prompt {n}")["status"] == "completed"
    for server in servers:
        assert prompts(server.turns(thread)) == [f"prompt {n}" for n in range(5)]
    assert servers[1].expect("thread/closed")["params"]["threadId"] == thread


def test_a_running_turn_is_not_taken_away_however_long_it_lasts(rig, fleet):
    first, second = fleet.start(*SHORT_LEASE), fleet.start(*SHORT_LEASE)
    thread = first.thread()
    rig.model.will(say("slow", gate := threading.Event()))
    turn = first.begin(thread, "go")
    first.expect("item/agentMessage/delta")
    time.sleep(5)
    with pytest.raises(RpcError, match="active writer"):
        second.ask("thread/resume", threadId=thread)
    assert [seen["status"] for seen in second.turns(thread)] == ["inProgress"]
    gate.set()
    assert first.finish(turn["id"])["status"] == "completed"


def test_a_frozen_server_that_wakes_can_neither_write_nor_run_a_tool(rig, fleet):
    frozen, second = fleet.start(*SHORT_LEASE), fleet.start(*SHORT_LEASE)
    thread = frozen.thread()
    gate, asked = threading.Event(), threading.Event()

    def late():
        asked.set()
        yield gate
        yield from call("exec_command", cmd="touch stale", login=False)

    rig.model.will(late(), say("fresh"))
    turn = frozen.begin(thread, "first")
    assert asked.wait(20)
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        take_over(second, thread)
        second.turn(thread, "second")
        gate.set()
    finally:
        frozen.process.send_signal(signal.SIGCONT)
    assert frozen.finish(turn["id"])["status"] != "completed"
    turns = fleet.start().turns(thread)
    assert (prompts(turns), answers(turns)) == (["first", "second"], ["fresh"])
    assert not (rig.workspace / "stale").exists()


def test_an_outage_refuses_the_prompt_and_then_passes(fleet):
    client = fleet.start()
    thread = client.thread()
    client.turn(thread, "before")
    fleet.relay.refusing = True
    fleet.relay.cut()
    with pytest.raises(RpcError, match=r"(?i)store") as refusal:
        client.begin(thread, "refused")
    assert PASSWORD not in refusal.value.message
    fleet.relay.refusing = False
    client.ask("thread/resume", threadId=thread)
    assert client.turn(thread, "after")["status"] == "completed"
    assert prompts(fleet.start().turns(thread)) == ["before", "after"]


def test_a_database_that_crashes_and_comes_back_costs_no_request(fleet, postgres):
    client = fleet.start()
    thread = client.thread()
    client.turn(thread, "before")
    postgres.crash()
    postgres.start()
    assert client.turn(thread, "after")["status"] == "completed"
    assert prompts(fleet.start().turns(thread)) == ["before", "after"]


def test_a_commit_whose_reply_is_lost_is_stored_once(rig, fleet):
    client = fleet.start()
    thread = client.thread()
    client.turn(thread, "before")
    fleet.relay.lose_reply_to = b"only once"
    assert client.turn(thread, "only once")["status"] == "completed"
    assert fleet.relay.lose_reply_to is None, "the prompt did not cross the link as plain bytes"
    other = fleet.start()
    other.ask("thread/resume", threadId=thread)
    other.turn(thread, "after")
    assert prompts(other.turns(thread)) == ["before", "only once", "after"]
    assert rig.model.saw().count("only once") == 1


def test_names_forks_archives_and_deletes_show_on_every_server(fleet):
    first, second = fleet.start(), fleet.start()
    thread = first.thread()
    first.turn(thread, "hello")
    first.ask("thread/name/set", threadId=thread, name="Shop")
    assert listed(second)[thread]["name"] == "Shop"
    fork = second.ask("thread/fork", threadId=thread)["thread"]["id"]
    second.turn(fork, "aside")
    assert prompts(first.turns(fork)) == ["hello", "aside"]
    second.ask("thread/archive", threadId=thread)
    assert (list(listed(first)), list(listed(first, archived=True))) == ([fork], [thread])
    first.ask("thread/delete", threadId=fork)
    assert not listed(second)


def test_servers_started_together_on_an_empty_database_all_serve(fleet):
    servers = [fleet.spawn() for _ in range(4)]
    for server in servers:
        server.initialize()
    asked = [server.send("thread/list") for server in servers]
    assert [server.result(n)["data"] for server, n in zip(servers, asked, strict=True)] == [[]] * 4


def test_many_threads_share_a_few_connections(rig, fleet, postgres):
    client = fleet.start()
    gate = threading.Event()
    rig.model.default = lambda body: say(gate, "ok")
    turns = [client.begin(client.thread(), "go")["id"] for _ in range(60)]
    held = postgres.sql(f"select count(*) from pg_stat_activity where datname = '{fleet.database}'")
    gate.set()
    assert {client.finish(turn)["status"] for turn in turns} == {"completed"}
    assert 1 <= int(held) <= 10


def test_commands_do_not_inherit_the_stores_password(rig, fleet):
    client = fleet.start()
    rig.model.will(call("exec_command", cmd="env > seen", login=False))
    client.turn(client.thread(), "go")
    assert PASSWORD not in (rig.workspace / "seen").read_text()
    assert len(listed(fleet.start())) == 1


def test_a_home_moves_into_the_store_and_out_again_for_the_reference(rig, fleet, reference):
    local = rig.start()
    thread = local.thread()
    local.turn(thread, "from a laptop")
    local.close()
    for _ in range(2):
        subprocess.run([rig.binary, "store", "import"], env=fleet.env(rig.home), check=True)
    hosted = fleet.start()
    hosted.ask("thread/resume", threadId=thread)
    hosted.turn(thread, "from a server")
    hosted.close()
    subprocess.run([rig.binary, "store", "export"], env=fleet.env(rig.home), check=True)

    theirs = rig.start(binary=reference)
    theirs.ask("thread/resume", threadId=thread)
    assert prompts(theirs.turns(thread)) == ["from a laptop", "from a server"]


def test_threads_with_long_first_prompts_can_be_listed_over_a_slow_link(fleet):
    client = fleet.start()
    for _ in range(20):
        client.turn(client.thread(), "log line\n" * 45_000)
    fleet.relay.bytes_a_second, client.timeout = 1_000_000, 90
    assert len(listed(client)) == 20


def test_a_long_chinese_prompt_is_stored_in_postgres_in_little_memory(fleet):
    client = fleet.start()
    thread = client.thread()
    client.turn(thread, "hello")
    before = peak_megabytes(client)
    prompt = "".join(map(chr, random.Random(1).choices(range(0x4E00, 0x4E00 + 3000), k=400_000)))
    assert client.turn(thread, prompt)["status"] == "completed"
    assert peak_megabytes(client) - before < 64
    assert len(client.ask("thread/search", searchTerm=prompt[16_380:16_390])["data"]) == 1
