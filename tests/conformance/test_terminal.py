"""Subcommands that people and scripts type."""

import subprocess

import pytest

from tests.harness.rig import Client, call, say

beyond = pytest.mark.beyond


def cli(rig, *args, stdin=""):
    return subprocess.run(
        [rig.binary, *args], env=rig.env, cwd=rig.workspace, input=stdin, capture_output=True, text=True, timeout=60
    )


def one_shot(rig, reference, prompt, *flags, resume=None, stdin=""):
    """One prompt at a terminal: `run` here, `exec` on the reference."""
    if rig.binary == reference:
        command = ["exec", "--skip-git-repo-check", *(["resume", resume] if resume else [])]
    else:
        command = ["run", *(["--resume", resume] if resume else [])]
    return cli(rig, *command, *flags, prompt, stdin=stdin)


def stored_thread(rig):
    client = rig.start()
    thread = client.thread()
    client.turn(thread, "first")
    client.close()
    return thread


def test_a_resumed_one_shot_obeys_a_sandbox_override(rig, reference):
    thread = stored_thread(rig)
    rig.model.will(call("exec_command", cmd="touch wrote"), say("done"))
    assert one_shot(rig, reference, "go", "-c", "sandbox_mode=read-only", resume=thread).returncode == 0
    assert not (rig.workspace / "wrote").exists()


def test_a_one_shot_reads_a_dash_from_stdin(rig, reference):
    one_shot(rig, reference, "-", stdin="the piped diff")
    assert "the piped diff" in rig.model.saw()


def test_a_one_shot_says_how_many_tokens_it_used(rig, reference):
    rig.model.will(say("ok", tokens=4321))
    assert '"input_tokens":4320' in one_shot(rig, reference, "go", "--json").stdout.replace(" ", "").replace("T", "_t")


@beyond
def test_a_one_shot_mentions_an_mcp_server_that_failed(rig, reference):
    rig.configure(tables='[mcp_servers.tickets]\ncommand = "false"\n')
    rig.model.will(say(1.0, "ok"))
    assert "tickets" in one_shot(rig, reference, "go").stderr


def test_a_thread_can_be_archived_at_a_terminal(rig):
    assert cli(rig, "archive", stored_thread(rig)).returncode == 0
    assert list((rig.home / "archived_sessions").rglob("*.jsonl"))


@pytest.mark.parametrize("args", [["-s", "read-only", "-a", "never", "app-server"], ["app-server", "--stdio"]])
def test_launch_flags_of_the_reference_are_taken(rig, args):
    client = Client([rig.binary, *args], rig.env, rig.workspace, rig.timeout)
    rig.clients.append(client)
    assert client.initialize()["userAgent"]
