"""One resident server for a home."""

import json
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

import appserver
from tests.harness.rig import Client, say
from tests.harness.steps import hold, shell, soon, told

pytestmark = pytest.mark.beyond
WHO = shell("echo parent-$PPID-$(umask)", login=False)


def cli(rig, *words):
    return subprocess.run(
        [rig.binary, *words], env=rig.env, cwd=rig.workspace, input="", capture_output=True, text=True, timeout=30
    )


@pytest.fixture
def daemon(rig):
    started = cli(rig, "app-server", "daemon", "start")
    assert started.returncode == 0, started.stderr
    yield json.loads(started.stdout)["pid"]
    assert cli(rig, "app-server", "daemon", "stop").returncode == 0


def editor(rig, folder, *prefix, **variables):
    folder.mkdir(exist_ok=True)
    rig.clients.append(client := Client([*prefix, rig.binary, "app-server"], rig.env | variables, folder, rig.timeout))
    client.initialize()
    return client


def test_two_editors_share_a_live_thread(rig, daemon):
    first, second, gate = rig.start(), rig.start(), threading.Event()
    thread = first.thread()
    rig.model.will(say("one ", gate, "two"))
    turn = first.begin(thread, "Count.")["id"]
    first.expect("item/agentMessage/delta")
    second.ask("thread/resume", threadId=thread)
    gate.set()
    assert second.finish(turn)["status"] == "completed"


def test_each_caller_has_its_own_variables_and_folder(rig, daemon):
    for name in "north", "south":
        client = editor(rig, rig.root / name, PLACE=name, **{name.upper(): "1"})
        rig.model.will(shell("echo $PLACE-$NORTH-$SOUTH-$(basename $PWD)", login=False))
        client.turn(client.thread(), "Where?")
        assert {"north": "north-1--north", "south": "south--1-south"}[name] in told(rig)


def test_undo_at_a_terminal_works_while_an_editor_has_the_thread(rig, daemon):
    client = rig.start()
    rig.model.will(shell("touch made", login=False))
    client.turn(client.thread(), "Make it.")
    assert cli(rig, "undo").returncode == 0 and not (rig.workspace / "made").exists()


@pytest.fixture
def own_copy(rig):
    """Of the package, so that a test can upgrade it."""
    rig.variables["PYTHONPATH"] = str(rig.root / "site")
    return shutil.copytree(Path(appserver.__file__).parent, rig.root / "site/appserver")


def test_a_daemon_from_before_an_upgrade_serves_no_new_caller(rig, own_copy, daemon):
    client = rig.start()
    rig.model.will(shell("touch made", login=False))
    client.turn(thread := client.thread(), "Make it.")
    for file in own_copy.rglob("*.py"):
        file.touch()
    rig.model.will(WHO)
    assert cli(rig, "exec", "--skip-git-repo-check", "Who?").returncode == 0
    assert "parent-" in told(rig) and f"parent-{daemon}-" not in told(rig)
    assert cli(rig, "undo", thread).returncode == 1 and (rig.workspace / "made").exists()  # The daemon has the thread.
    assert client.turn(thread, "Still there?")["status"] == "completed"


@pytest.mark.parametrize("durable, status", [(True, "completed"), (False, "interrupted")])
def test_only_a_durable_turn_goes_on_when_its_editor_is_killed(rig, daemon, durable, status):
    client, reader, gate = rig.start(), rig.start(), threading.Event()
    thread = client.thread(durable=durable)
    rig.model.will(say("one ", gate, "two"))
    client.begin(thread, "Count.")
    client.expect("item/agentMessage/delta")
    client.kill()
    if durable:
        gate.set()
    assert soon(lambda: reader.turns(thread)[0]["status"] == status, 20)


def test_a_confined_caller_gets_no_more_through_the_daemon_than_it_has(rig, daemon):
    jail = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--ro-bind", str(rig.workspace), str(rig.workspace)]
    client = editor(rig, rig.workspace, *jail)
    rig.model.will(shell("touch made; echo it-$((6*7))", login=False))
    client.turn(client.thread(), "Make it.")
    assert "it-42" in told(rig) and not (rig.workspace / "made").exists()


def test_exec_runs_in_the_daemon_unless_it_is_told_not_to_or_differs_from_it(rig, daemon):
    def parent(*flags, prefix=()):
        rig.model.will(WHO, say("Done."))
        command = [*prefix, rig.binary, "exec", "--skip-git-repo-check", *flags, "Who?"]
        ran = subprocess.run(command, env=rig.env, cwd=rig.workspace, input="", capture_output=True, text=True)
        assert (ran.returncode, ran.stdout) == (0, "Done.\n"), ran.stderr
        return told(rig)

    assert f"parent-{daemon}-" in parent()
    assert f"parent-{daemon}-" not in parent("--no-daemon")
    assert "-0027" in parent(prefix=["sh", "-c", 'umask 027; exec "$@"', "sh"])
    rig.model.will(400)
    assert cli(rig, "exec", "--skip-git-repo-check", "Fail.").returncode == 1
    assert (usage := cli(rig, "exec", "--no-such-flag")).returncode == 2 and "--no-such-flag" in usage.stderr


def test_an_acp_editor_is_served_in_the_daemon(rig, daemon):
    agent = Client([rig.binary, "acp"], rig.env, rig.workspace, rig.timeout)
    try:
        agent.ask("initialize", protocolVersion=1)
        session = agent.ask("session/new", cwd=str(rig.workspace), mcpServers=[])["sessionId"]
        agent.ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Hello."}])
        assert rig.start().ask("thread/loaded/list")["data"] == [session]
    finally:
        agent.close()
    assert agent.process.returncode == 0


def test_a_signal_stops_only_its_own_callers_turn_and_stores_it(rig, daemon):
    first, second = rig.start(), rig.start()
    threads = [client.thread() for client in (first, second)]
    turn, _ = hold(rig, first, threads[0])
    hold(rig, second, threads[1])
    first.process.send_signal(signal.SIGTERM)
    assert first.finish(turn)["status"] == "interrupted" and first.process.wait(rig.timeout) == 0
    assert [second.turns(thread)[0]["status"] for thread in threads] == ["interrupted", "inProgress"]
    assert second.ask("thread/loaded/list")["data"] == threads[1:]


def test_callers_die_with_a_killed_daemon_and_its_stale_sockets_are_harmless(rig, daemon):
    client = rig.start()
    client.turn(thread := client.thread(), "Remember.")
    os.kill(daemon, signal.SIGKILL)
    assert client.process.wait(rig.timeout) == -signal.SIGKILL
    assert cli(rig, "app-server", "daemon", "version").returncode == 1
    assert rig.start().turns(thread)[0]["status"] == "completed"
    assert cli(rig, "app-server", "daemon", "start").returncode == 0
    assert "daemon" in cli(rig, "doctor").stdout


def test_a_caller_with_a_lower_limit_keeps_it(rig, daemon):
    client = editor(rig, rig.workspace, "sh", "-c", 'ulimit -t 777; exec "$@"', "sh")
    rig.model.will(shell("ulimit -t", login=False))
    client.turn(client.thread(), "How long?")
    assert "777" in told(rig)


def test_a_caller_serves_itself_when_the_daemon_does_not_answer(rig, daemon):
    os.kill(daemon, signal.SIGSTOP)
    try:
        client = rig.start()
    finally:
        os.kill(daemon, signal.SIGCONT)
    assert client.turn(client.thread(), "Hello.")["status"] == "completed"
    assert rig.start().ask("thread/loaded/list")["data"] == []


def test_the_proxy_relays_a_websocket_to_the_daemon(rig, daemon):
    upgrade = "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    upgrade += "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    command = [rig.binary, "app-server", "proxy"]
    jail = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/"]
    for prefix, status in ([], b"101"), (jail, b"403"):
        ran = subprocess.run([*prefix, *command], env=rig.env, input=upgrade.encode(), capture_output=True, timeout=30)
        assert ran.stdout.startswith(b"HTTP/1.1 " + status)
