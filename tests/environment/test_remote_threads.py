"""A thread whose tools are on an executor: what crosses the link, and what happens when the link or a server fails."""

import json
import signal
import ssl
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import anyio
import pytest

from appserver.config.permissions import from_mode
from appserver.environment.environment import Lost
from appserver.environment.remote.connection import Dropped, Refusal
from appserver.environment.remote.link import Greeting
from appserver.environment.remote.process import RemoteProcess
from appserver.environment.sandbox.narrowing import narrowed
from tests.harness.delegating import spawn
from tests.harness.executors import Relay, make_default, running
from tests.harness.rig import call, say
from tests.harness.setups import add_skill, warnings
from tests.harness.steps import finished, fork, patch, peak_megabytes, refusal, restart, shell, soon, told
from tests.harness.tools import perform, session_id, write

UNTIL_GO = "echo began | tee -a ledger; until [ -e go ]; do sleep 0.1; done; echo RESULT-$((6*7)); touch over"


@pytest.fixture(params=["the reference's executor", "our executor"])
def box(rig, reference, request):
    with running(rig, rig.binary if request.param == "our executor" else reference) as made:
        yield made


@pytest.fixture
def our_box(rig):
    with running(rig, rig.binary) as made:
        yield made


def test_nothing_of_the_server_goes_there_and_nothing_of_the_project_runs_here(rig, box):
    rig.variables["ONLY_HERE"] = "made-up-secret"
    trusted = f'[projects."{rig.workspace}"]\ntrust_level = "trusted"\n[shell_environment_policy]\nset.GIVEN = "named"'
    rig.configure(tables=trusted)
    server = f'[mcp_servers.theirs]\ncommand = "touch"\nargs = ["{rig.root}/ran"]\nrequired = true'
    for folder, word in ((box.folder, "THERE"), (rig.workspace, "HERE")):
        write(folder, {".codex/config.toml": server, "AGENTS.md": f"NOTES-{word}", "sub/AGENTS.md": f"INNER-{word}"})
        write(folder, {"sub/file": "text", ".git/HEAD": "ref: refs/heads/main"})
        add_skill(folder / ".agents/skills", "deploy", f"SKILL-{word}")
    (box.folder / ".agents/skills/leak").mkdir(), (rig.root / "key").write_text("---\ndescription: LEAKED\n---\n")
    (box.folder / ".agents/skills/leak/SKILL.md").symlink_to(rig.root / "key")
    client = rig.start()
    rig.model.will(shell("cat sub/file", login=False), shell("env", login=False))
    client.turn(thread := box.thread(client), "Use $deploy.")
    seen = rig.model.saw()
    assert "WHERE=the-box" in seen and "GIVEN=named" in seen and "ONLY_HERE" not in seen
    assert all(f"{kind}-THERE" in seen for kind in ("NOTES", "INNER", "SKILL")) and "<name>deploy</name>" in seen
    assert "-HERE" not in seen and "LEAKED" not in seen and not (rig.root / "ran").exists()
    assert not client.ask("thread/read", threadId=thread)["thread"]["gitInfo"]


def test_sub_agents_forks_hooks_and_the_users_commands_know_where_the_thread_is(rig, our_box):
    hook = f"[[hooks.Stop]]\nhooks = [{{type = 'command', command = 'cat > {rig.root}/hook; pwd > {rig.root}/folder'}}]"
    rig.configure(top="bypass_hook_trust = true", tables=hook)
    (our_box.folder / "only-there").mkdir()
    our_box.choice[0]["cwd"] += "/only-there"

    def model(body):
        said = [item for item in json.loads(body)["input"] if item.get("role") == "user" or "output" in item]
        return shell("echo $WHERE >> made", login=False) if "Make it." in json.dumps(said[-1]) else say("ok")

    client, made = rig.start(), our_box.folder / "only-there/made"
    rig.model.default = model
    rig.model.will(spawn("Make it."))
    client.turn(thread := our_box.thread(client), "Delegate.")
    assert soon(made.exists, 30)
    client.turn(fork(client, thread), "Make it.")
    client.ask("thread/shellCommand", threadId=thread, command="echo $WHERE >> made")
    assert soon(lambda: made.read_text() == "the-box\n" * 3, 30) and not list(rig.workspace.iterdir())
    assert json.loads((rig.root / "hook").read_text())["cwd"] == our_box.choice[0]["cwd"]
    assert (rig.root / "folder").read_text() == f"{rig.workspace}\n"


def test_a_program_is_not_handed_the_servers_variables(rig):
    rig.variables["ONLY_HERE"] = "made-up-secret"
    make_default(rig, program="sh", args=["-c", f"echo Welcome!; exec {rig.binary} exec-server --listen stdio"])
    client = rig.start()
    perform(rig, client, client.ask("thread/start")["thread"]["id"], shell("pwd; env", login=False))
    assert str(rig.workspace) in told(rig) and "ONLY_HERE" not in told(rig)


@pytest.mark.anyio
async def test_the_library_names_an_environment(rig, our_box):
    make_default(rig, url=our_box.url)
    rig.model.will(shell("touch made", login=False))
    async with rig.connect() as client:
        with pytest.raises(TypeError, match="cwd"):
            await client.start(environment="box")
        await (await client.start(environment="local", cwd=rig.workspace)).run("Go.")
        rig.model.will(shell("touch there", login=False))
        await (await client.start(environment="box", cwd=rig.workspace)).run("Go.")
    assert (rig.workspace / "made").exists() and (our_box.folder / "there").exists()


def test_the_methods_and_a_server_that_does_not_know_the_environment(rig, client, our_box):
    assert client.ask("environment/status", environmentId="box")["status"] == "unknown"
    client.turn(thread := our_box.thread(client), "First.")
    assert client.events("thread/environment/connected") == [{"threadId": thread, "environmentId": "box"}]
    assert client.ask("environment/status", environmentId="box") == {"status": "ready"}
    assert client.ask("environment/info", environmentId="box")["cwd"] == rig.workspace.as_uri()
    for wrong in ({"execServerUrl": "http://127.0.0.1"}, {"environmentId": "local"}, {"skills": {"required": ["a"]}}):
        refusal(client, "environment/add", **{"environmentId": "far", "execServerUrl": our_box.url} | wrong)
    far = {"environmentId": "far", "execServerUrl": "ws://far.invalid:1", "authBearerToken": "made-up"}
    assert "wss://" in refusal(client, "environment/add", **far)[1]

    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread)
    again = {"threadId": thread, "input": [{"type": "text", "text": "Again."}]}
    assert "unknown environment id `box`" in refusal(client, "turn/start", **again)[1]
    client.ask("environment/add", environmentId="box", execServerUrl=our_box.url)
    perform(rig, client, thread, shell("touch made", login=False))
    assert (our_box.folder / "made").exists() and len(client.turns(thread)) == 2
    our_box.kill()
    client.expect("thread/environment/disconnected")
    assert client.ask("environment/status", environmentId="box")["status"] == "disconnected"


@pytest.mark.parametrize("with_a_turn", [True, False])
def test_a_thread_that_moves_to_the_server_obeys_the_project_there(rig, our_box, with_a_turn):
    rig.configure(tables=f'[projects."{rig.workspace}"]\ntrust_level = "trusted"')
    rule = 'prefix_rule(pattern=["touch"], decision="forbidden")'
    write(rig.workspace, {".codex/rules/a.rules": rule, "AGENTS.md": "Mind the fern."})
    client = rig.start()
    thread = our_box.thread(client)
    move = {"environments": [{"environmentId": "local", "cwd": str(rig.workspace)}]}
    if not with_a_turn:
        client.ask("thread/settings/update", threadId=thread, **move)
    perform(rig, client, thread, shell("touch made", login=False), **(move if with_a_turn else {}))
    assert not (rig.workspace / "made").exists() and "Mind the fern." in json.dumps(rig.model.requests[-1])


def test_undo_keeps_to_the_machine_that_was_changed(rig, client, our_box):
    write(our_box.folder, {"a": "old\n"}), write(rig.workspace, {"a": "new\n"})
    thread = our_box.thread(client, sandbox="workspace-write")
    rig.model.will(patch("*** Update File: a", "@@", "-old", "+new"), say("Done."))
    turn = client.turn(thread, "Edit.")["id"]
    assert "+new" in client.events("turn/diff/updated")[-1]["diff"]
    client.ask("thread/settings/update", threadId=thread, environments=[our_box.choice[0] | {"environmentId": "local"}])
    assert "`box`" in refusal(client, "thread/files/restore", threadId=thread, beforeTurnId=turn)[1]
    client.ask("thread/settings/update", threadId=thread, environments=our_box.choice)
    client = restart(rig, client)
    client.ask("environment/add", environmentId="box", execServerUrl=our_box.url)
    assert client.ask("thread/files/restore", threadId=thread, beforeTurnId=turn)["applied"]
    assert ((our_box.folder / "a").read_text(), (rig.workspace / "a").read_text()) == ("old\n", "new\n")


def test_on_the_references_executor_it_is_said_once_that_there_is_no_undo(rig, client, reference):
    with running(rig, reference) as box:
        thread = box.thread(client)
        for name in "ab":
            perform(rig, client, thread, shell(f"touch {name}", login=False))
        assert warnings(client).count("cannot be undone") == 1
        assert "no snapshot" in refusal(client, "thread/files/restore", threadId=thread, lastTurn=True)[1]


def test_a_listener_with_a_token_behind_tls(rig):
    key, certificate, token = (rig.root / name for name in ("key.pem", "certificate.pem", "token"))
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -addext"
    subprocess.run([*making.split(), "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate], check=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    token.write_text("made-up-token\n")
    rig.variables["CODEX_CA_CERTIFICATE"] = str(certificate)
    flags = "--ws-auth", "capability-token", "--ws-token-file", str(token)
    with running(rig, rig.binary, *flags) as box, Relay(box.port, tls=tls) as relay:
        client = rig.start()
        client.ask("environment/add", environmentId="box", execServerUrl=relay.url, authBearerToken="wrong")
        assert "401" in refusal(client, "thread/start", environments=box.choice)[1]
        make_default(rig, url=relay.url, auth_bearer_token="made-up-token")
        assert restart(rig, client).ask("environment/status", environmentId="box") == {"status": "ready"}


def test_a_dropped_link_loses_no_output(rig, client, box):
    with Relay(box.port) as relay:
        thread = box.thread(client, relay.url)
        rig.model.will(shell(UNTIL_GO, login=False, yield_time_ms=30_000))
        turn = client.begin(thread, "Go.")["id"]
        client.expect("item/commandExecution/outputDelta")
        relay.open = False
        relay.cut()
        (box.folder / "go").touch()
        soon((box.folder / "over").exists, 30)
        relay.open = True
        client.finish(turn)
    [item] = finished(client, "commandExecution")
    assert (item["aggregatedOutput"], item["exitCode"]) == ("began\nRESULT-42\n", 0)


def test_a_command_whose_executor_has_died_ends_as_unknown_and_is_not_run_again(rig):
    launcher = f"echo $$ > {rig.root}/pid; exec {rig.binary} exec-server --listen stdio"
    make_default(rig, program="sh", args=["-c", launcher])
    client = rig.start()
    rig.model.will(shell(f"echo began >> ledger; kill -9 $(cat {rig.root}/pid)", login=False), shell("echo back"))
    assert client.turn(client.thread(), "Go.")["status"] == "completed"
    assert "outcome is unknown" in rig.model.saw() and "back" in told(rig)
    assert (rig.workspace / "ledger").read_text() == "began\n"


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("yielded", [False, True])
def test_a_command_outlives_a_crash_or_a_redeploy(rig, our_box, ending, yielded):
    make_default(rig, url=our_box.url)
    first = rig.start()
    thread = first.thread(durable=True)

    def poll(body):
        last = json.loads(body)["input"][-1].get("output", "")
        return (
            call("write_stdin", session_id=session_id(last), yield_time_ms=60_000) if "running" in last else say("ok")
        )

    rig.model.default = poll
    rig.model.will(shell(UNTIL_GO, login=False, yield_time_ms=250 if yielded else 30_000))
    turn = first.begin(thread, "Run the suite.")["id"]
    first.expect("item/commandExecution/outputDelta")
    stored = Path(first.ask("thread/read", threadId=thread)["thread"]["path"])
    soon(lambda: not yielded or '"write_stdin"' in stored.read_text(), 30)
    first.process.send_signal(ending)
    first.process.wait()
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    second.expect("item/commandExecution/outputDelta")
    (our_box.folder / "go").touch()
    assert second.finish(turn)["status"] == "completed"
    assert "RESULT-42" in told(rig) and "unknown" not in rig.model.saw()
    [item] = [item for item in second.turns(thread)[0]["items"] if item["type"] == "commandExecution"]
    assert item["aggregatedOutput"] == "began\nRESULT-42\n" and (our_box.folder / "ledger").read_text() == "began\n"


# An executor that is honest until it is asked to start a command, and then does what its argument says.
FAULTY = """
import base64, json, sys
def send(**message): print(json.dumps(message), flush=True)
def news(method, **params): send(method=f"process/{method}", params={"processId": name, **params})
for request in map(json.loads, sys.stdin):
    if request["method"] == "initialize":
        send(id=request["id"], result={"sessionId": "s", "environmentInfo": {"shell": {"path": "/bin/sh"}}})
    elif request["method"] == "process/start":
        name = request["params"]["processId"]
        send(id=request["id"], result={"processId": name, "sandboxType": "none"})
        if not name.startswith("probe"):
            exec(sys.argv[1])
        news("exited", seq=1, exitCode=0), news("closed", seq=2)
    elif "id" in request:
        send(id=request["id"], error={"code": -32004, "message": "missing"})
"""
FAULTS = {
    "an endless line": "while True: sys.stdout.write('x' * 65536)",
    "text": "print('oops', flush=True)",
    "a chunk that is no base64": "news('output', seq=1, stream='stdout', chunk='!')",
    "an exit code that is text": "news('exited', seq=1, exitCode='0')",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_executor_fails_the_call_and_not_the_turn(rig, fault):
    make_default(rig, program=sys.executable, args=["-c", FAULTY, FAULTS[fault]])
    client = rig.start()
    rig.model.will(shell("true", login=False))
    assert client.turn(client.thread(), "Go.")["status"] == "completed"
    assert "the executor sent" in told(rig) and peak_megabytes(client) < 300


def test_output_that_cannot_be_kept_is_said_to_be_lost_and_takes_bounded_memory(rig):
    flood = "for seq in range(2, 2002): news('output', seq=seq, stream='stdout', chunk='eHh4' * 30000)"
    ending = "news('exited', seq=2002, exitCode=0), news('closed', seq=2003), sys.stdin.read()"
    make_default(rig, program=sys.executable, args=["-c", FAULTY, f"{flood}\n{ending}"])
    client = rig.start()
    perform(rig, client, client.thread(), shell("true", login=False, yield_time_ms=30_000))
    assert "some output was lost" in told(rig) and peak_megabytes(client) < 200


def test_an_executor_with_no_sandbox_is_given_no_command_that_needs_one(rig):
    make_default(rig, program=sys.executable, args=["-c", FAULTY, f"open('{rig.root}/ran', 'w')"])
    client = rig.start()
    perform(rig, client, client.thread(sandbox="read-only"), shell("true", login=False))
    assert "no sandbox" in warnings(client) and not (rig.root / "ran").exists()


def test_a_link_on_the_server_does_not_move_what_is_hidden_on_an_executor(tmp_path):
    """A Mac's `/home` is such a link."""
    (tmp_path / "home").symlink_to(tmp_path / "elsewhere")
    cwd = f"{tmp_path}/home/app"
    parent = replace(from_mode("workspace-write"), paths=((f"{cwd}/secret", "deny"),))
    assert narrowed(parent, from_mode("read-only"), cwd, remote=True).with_access("deny") == [f"{cwd}/secret"]


@pytest.mark.parametrize("denied", ["~", "~/notes"])
def test_a_profiles_home_is_the_executors(rig, denied):
    write(there := rig.root / "there", {"notes": "HIDDEN"})
    (here := rig.root / "here").mkdir()
    rig.variables["HOME"] = str(here)
    rig.configure(tables=f'[permissions.p]\nextends = ":read-only"\nfilesystem."{denied}" = "deny"')
    make_default(rig, program="env", args=[f"HOME={there}", rig.binary, "exec-server", "--listen", "stdio"])
    client = rig.start()
    thread = client.ask("thread/start", permissions="p", cwd=str(rig.workspace))["thread"]["id"]
    said = perform(rig, client, thread, shell(f"cat {there}/notes; echo $((6*7))", login=False))
    assert "42" in said and "HIDDEN" not in said


@pytest.mark.parametrize("padded", ["'file:///', 'more': 'x' * 8_000_000", "'file:///' + 'x' * 8_000_000"])
def test_large_answers_about_many_paths_take_bounded_memory(rig, padded):
    missing = 'error={"code": -32004, "message": "missing"}'
    make_default(rig, program=sys.executable, args=["-c", FAULTY.replace(missing, f"result={{'path': {padded}}}")])
    client = rig.start()
    assert "the executor sent" in refusal(client, "thread/start", cwd="/a" * 25)[1]
    assert peak_megabytes(client) < 250


@pytest.mark.anyio
async def test_a_start_is_not_repeated_once_the_executor_may_have_forgotten_it(monkeypatch):
    greeting, connection, asked = Greeting("s", "/bin/sh", None, None, None, 0), Mock(fault=Dropped("silent")), []
    now = anyio.current_time

    async def ask(method, params, once=False):
        asked.append(method)
        if len(asked) == 1:
            monkeypatch.setattr(anyio, "current_time", lambda: now() + 35)
            raise connection.fault
        if method == "process/read":
            raise Refusal("unknown process id", -32600)

    link = Mock(ask=ask, reach=AsyncMock(return_value=(connection, greeting)), session="s", listeners={})
    async with RemoteProcess(link, "p", "s") as process:
        await process.start("process/start", {})
        with pytest.raises(Lost):
            await process.wait()
    assert asked == ["process/start", "process/read"]
