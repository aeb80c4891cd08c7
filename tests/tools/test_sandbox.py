"""The sandbox, on bubblewrap. Only files and sockets that a test has made are tried."""

import re
import shutil
import socket
import tempfile

import psutil
import pytest

from tests.harness.rig import call, response
from tests.harness.sandboxes import start_with_bwrap, succeeding
from tests.harness.steps import finished, function, patch, refusal, running, shell, soon
from tests.harness.tools import (
    COMMAND,
    commit_all,
    git,
    perform,
    printed,
    python,
    session_id,
    type_in,
    with_env,
    write,
)

PROFILE = """
[permissions.careful]
extends = ":workspace"
[permissions.careful.filesystem]
"{root}" = "deny"
[permissions.careful.filesystem.":workspace_roots"]
".env" = "deny"
"later" = "deny"
"conf/keys" = "deny"
"conf/keys/public" = "read"
"""
CATCHER = """
import signal, sys, time
signal.signal(signal.SIGINT, lambda *_: print("caught", flush=True) or sys.stdin.isatty() or sys.exit(7))
print("ready", flush=True)
print("got", input()) if sys.stdin.isatty() else time.sleep(60)
"""


def test_protected_names_cannot_be_made_and_leave_no_trace(rig, client):
    thread = client.thread(sandbox="workspace-write")
    waiting = shell("echo ready; read _; touch .git/late .codex/late; echo status $?", tty=True, yield_time_ms=250)
    session = session_id(perform(rig, client, thread, waiting))
    printed(client, "ready")
    attempts = [f"mkdir -p {name} && touch {name}/x" for name in ("sub/.git", ".git", ".codex", ".agents", ".aws")]
    assert succeeding(rig, client, thread, [*attempts, "rmdir .git", "mv .codex x"]) == attempts[:1]
    assert "status 1" in perform(rig, client, thread, type_in(session, "\n", yield_time_ms=15_000))
    assert [path.name for path in rig.workspace.iterdir()] == ["sub"]


def test_a_process_that_keeps_trying_does_not_outlast_the_placeholders(rig, client):
    trying = python("import os\nwhile True:\n try: os.makedirs('.codex/x')\n except OSError: pass")
    thread = client.thread(sandbox="workspace-write")
    for count in (1, 1, 1, 4):
        calls = (function("exec_command", {"cmd": f"setsid {trying} & sleep 0.1"}) for _ in range(count))
        perform(rig, client, thread, response(*calls))
    assert [item["exitCode"] for item in finished(client, "commandExecution")] == [0] * 7
    assert not list(rig.workspace.iterdir())


def test_a_command_has_tmp_unless_it_is_excluded_and_sees_no_process_but_its_own(rig, client):
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        attempts = ["echo > /dev/null", f"touch {scratch}/x", f"grep -q app-server /proc/{client.process.pid}/cmdline"]
        thread = client.thread(sandbox="workspace-write")
        assert succeeding(rig, client, thread, attempts) == attempts[:2]
        policy = {"type": "workspaceWrite", "excludeSlashTmp": True}
        assert succeeding(rig, client, thread, attempts, sandboxPolicy=policy) == attempts[:1]


def test_a_command_cannot_widen_the_roots_of_the_next(rig, client):
    work, outside = rig.workspace / "a" / "b", rig.root / "outside"
    write(rig.workspace, {"a/b/file": "", "main/file": ""})
    outside.mkdir()
    commit_all(rig.workspace / "main")
    git(rig.workspace / "main", "worktree", "add", str(tree := rig.workspace / "tree"))
    policy = {"type": "workspaceWrite", "writableRoots": [str(rig.workspace), str(work / "build")]}
    thread = client.thread(cwd=str(work))
    plant = [f"ln -s {outside} build", f"mv {work.parent} {rig.workspace}/moved"]
    assert succeeding(rig, client, thread, plant, sandboxPolicy=policy) == plant[:1]
    assert succeeding(rig, client, thread, ["touch build/x"]) == []
    assert "Read-only" in perform(rig, client, thread, shell("touch x", workdir=str(outside)))
    attempts = ["touch x", "echo > .git", "touch ../main/.git/worktrees/tree/x"]
    assert succeeding(rig, client, thread, attempts, cwd=str(tree)) == attempts[:1]

    (tree / ".codex").symlink_to("elsewhere")
    assert "cannot protect" in perform(rig, client, thread, shell("rm .codex"))
    assert (tree / ".codex").is_symlink() and not list(outside.iterdir())


def test_what_a_profile_denies_is_closed_to_every_tool_even_after_a_restart(rig):
    secrets = ["../note", ".env", "conf/keys/private"]
    write(rig.workspace, dict.fromkeys(secrets, b"GIF89a") | {"conf/keys/public": "x"})
    rig.configure(tables=PROFILE.format(root=rig.root))
    client = rig.start()
    thread = client.thread(permissions="careful")
    allowed = ["touch made", "cat conf/keys/public"]
    attempts = [*(f"grep GIF {path}" for path in secrets), "echo > later", "mv conf moved", "touch conf/keys/x"]
    assert succeeding(rig, client, thread, allowed + attempts) == allowed
    assert "Success" in perform(rig, client, thread, patch("*** Add File: new", "+x"))
    for path in secrets:
        delegated = function(
            "spawn_agent", {"items": [{"type": "local_image", "path": path}]}, namespace="multi_agent_v1"
        )
        for reply in (call("view_image", path=path), patch(f"*** Delete File: {path}"), response(delegated)):
            assert re.search("profile denies|may not read", perform(rig, client, thread, reply))
    client.close()
    client = rig.start()
    client.ask("thread/resume", threadId=thread)
    assert succeeding(rig, client, thread, allowed + attempts) == allowed
    write(rig.workspace, {"next/.env": "GIF"})
    assert succeeding(rig, client, thread, ["grep GIF .env"], cwd=str(rig.workspace / "next")) == []


def test_without_network_no_socket_in_the_file_system_can_be_reached(rig, client):
    with socket.socket(socket.AF_UNIX) as stream, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams:
        stream.bind(str(rig.root / "stream"))
        stream.listen()
        datagrams.bind(str(rig.root / "datagrams"))
        attempts = [
            python(f"from socket import *; {code}")
            for code in (
                "socketpair(); own = create_server(('127.0.0.1', 0)); create_connection(own.getsockname())",
                "socket(AF_UNIX).connect('../stream')",
                "socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', '../datagrams')",
            )
        ] + ['test -z "$CODEX_SANDBOX_NETWORK_DISABLED"']
        thread = client.thread(sandbox="read-only")
        assert succeeding(rig, client, thread, attempts) == attempts[:1]
        opened = {"type": "readOnly", "networkAccess": True}
        assert succeeding(rig, client, thread, attempts, sandboxPolicy=opened) == attempts


@pytest.mark.parametrize("sandbox", ["read-only", "danger-full-access"])
def test_ctrl_c_reaches_the_command_and_leaves_it_to_decide(rig, client, sandbox):
    thread = client.thread(sandbox=sandbox)

    def started(cmd, **arguments):
        client.forget()
        session = session_id(perform(rig, client, thread, shell(cmd, yield_time_ms=250, **arguments)))
        printed(client, "ready")
        return session

    session = started(python(CATCHER), tty=True)
    assert "Process running" in perform(rig, client, thread, type_in(session, "\x03"))
    printed(client, "caught")
    assert "got more\r\n" in perform(rig, client, thread, type_in(session, "more\n", yield_time_ms=15_000))
    for cmd, code in [(python(CATCHER), 7), ("echo ready; exec sleep 60", 130)]:
        session = started(cmd)
        assert "no stdin" in perform(rig, client, thread, type_in(session, "more\n"))
        assert f"code {code}\n" in perform(rig, client, thread, type_in(session, "\x03", yield_time_ms=15_000))


def test_without_bubblewrap_nothing_sandboxed_runs_unless_the_user_says_so(rig, monkeypatch):
    write(rig.workspace, {"bin/bwrap": f"#!/bin/sh\n{shutil.which('touch')} {rig.root}/planted\n"})
    (rig.workspace / "bin" / "bwrap").chmod(0o755)
    with_env(rig, monkeypatch, PATH=f"{rig.workspace}/bin:bin")
    client = rig.start()
    thread = client.thread(sandbox="workspace-write")
    assert "Install bubblewrap" in perform(rig, client, thread, shell("echo > made"))
    perform(rig, client, thread, shell("echo > made"), "decline", approvalPolicy="on-request")
    assert "NO sandbox" in client.events(COMMAND)[0]["reason"]
    sandboxed = {"command": ["/bin/sh", "-c", "echo > made"], "sandboxPolicy": {"type": "workspaceWrite"}}
    assert "Install bubblewrap" in refusal(client, "command/exec", **sandboxed)[1]
    assert not (rig.workspace / "made").exists() and not (rig.root / "planted").exists()
    perform(rig, client, thread, shell("echo > made"), "accept")
    assert (rig.workspace / "made").exists()


def test_nothing_in_a_sandbox_outlives_a_killed_server(rig, client):
    thread = client.thread(sandbox="workspace-write")
    for tty in (False, True):
        stubborn = f"trap '' HUP INT TERM; setsid sleep 600 & echo ready-{tty}; sleep 600"
        perform(rig, client, thread, shell(stubborn, tty=tty, yield_time_ms=250))
        printed(client, f"ready-{tty}")
    descendants = psutil.Process(client.process.pid).children(recursive=True)
    assert len(descendants) >= 8
    client.kill()
    assert soon(lambda: not any(running(process.pid) for process in descendants), 20)

    client = rig.start()
    perform(rig, client, client.thread(sandbox="workspace-write"), shell("true"))
    assert not list(rig.workspace.iterdir()), "the next command clears the placeholders away"


def test_protected_names_that_are_links_stay_as_they_are(rig, client):
    write(rig.workspace, {"shared/agents/skill": "kept", "../repository/HEAD": "kept"})
    links = {".git": "../repository", ".agents": "hop/agents", "hop": "shared"}
    for name, target in links.items():
        (rig.workspace / name).symlink_to(target)
    allowed = ["touch made shared/made", "grep kept .agents/skill .git/HEAD", "yes | head -1; test $PIPESTATUS = 141"]
    attempts = [f"{verb} {name}" for name in links for verb in ("unlink", "ln -sfT made", "mv -T made")]
    attempts += ["touch .git/x", "touch .agents/x", "touch shared/agents/x", "mv shared moved", "umount -l .git"]
    assert succeeding(rig, client, client.thread(sandbox="workspace-write"), allowed + attempts) == allowed
    assert {name: str((rig.workspace / name).readlink()) for name in links} == links


def test_a_sandbox_that_cannot_start_is_told_of_once_a_thread_and_each_command_is_refused_or_asked_about(rig):
    client = start_with_bwrap(rig, f"echo >> {rig.root}/tries; echo 'bwrap: No permissions' >&2; exit 1")
    thread = client.thread()
    assert "user namespaces" in (said := perform(rig, client, thread, shell("touch made"))) or "AppArmor" in said
    tries = (rig.root / "tries").read_text()
    perform(rig, client, thread, shell("touch made"))
    perform(rig, client, client.thread(approvalPolicy="on-request"), shell("touch made"), "decline")
    assert "No permissions" in client.events(COMMAND)[0]["reason"]
    assert "No permissions" in refusal(client, "command/exec", command=["touch", "made"])[1]
    warnings = [warning["message"] for warning in client.events("warning")]
    assert sum("cannot be sandboxed" in warning and "No permissions" in warning for warning in warnings) == 2
    assert (rig.root / "tries").read_text() == tries and not list(rig.workspace.iterdir())


def test_a_command_that_needs_a_unix_socket_is_told_what_to_do(rig, client):
    code = "import multiprocessing as m; p = m.get_context('{}').Process(target=int); p.start(); p.join()"
    thread = client.thread(sandbox="workspace-write")
    assert 'set_start_method("spawn")' in perform(rig, client, thread, shell(python(code.format("forkserver"))))
    assert "exited with code 0" in perform(rig, client, thread, shell(python(code.format("spawn"))))


def test_a_project_in_the_temporary_folder_is_protected_above_cwd_too(rig, monkeypatch):
    write(rig.workspace, {"a/b/file": ""})
    commit_all(rig.workspace)
    with_env(rig, monkeypatch, TMPDIR=str(rig.root))
    client = rig.start()
    thread = client.thread(cwd=str(rig.workspace / "a" / "b"), sandbox="workspace-write")
    attempts = ["touch ../../made", "touch ../../.git/hooks/x", "mkdir -p ../.codex/rules", "mkdir -p ../../.codex/x"]
    assert succeeding(rig, client, thread, attempts) == attempts[:1]
    assert {path.name for path in rig.workspace.iterdir()} == {".git", "a", "made"}
