"""What a client or a profile says that commands may touch is obeyed, and the sandbox is known to work."""

import json
import re
import shutil
import subprocess

import pytest

from tests.harness.rig import call, say
from tests.harness.sandboxes import start_with_bwrap
from tests.harness.steps import shell, told
from tests.harness.tools import write

GIT = "git -c user.name=t -c user.email=t@example.invalid"


def output_of(rig, command, **params):
    """What a command printed, or else the whole of what the model was told."""
    client = rig.start()
    rig.model.will(shell(command))
    client.turn(client.thread(**params), "go")
    return told(rig).rpartition("Output:\n")[2].strip()


@pytest.mark.parametrize("where", ["thread", "turn"])
def test_no_environments_means_no_shell(rig, client, where):
    thread = client.thread(**({"environments": []} if where == "thread" else {}))
    rig.model.will(call("exec_command", cmd="touch escaped"), say("done"))
    client.turn(thread, "go", **({"environments": []} if where == "turn" else {}))
    assert not (rig.workspace / "escaped").exists()


def test_an_unknown_environment_does_not_fall_back_to_the_host(rig, client):
    sent = client.send("thread/start", environments=[{"environmentId": "container", "cwd": str(rig.workspace)}])
    assert "error" in client.until(lambda m: m.get("id") == sent)


def test_runtime_workspace_roots_are_writable(rig, client):
    second = rig.root / "second"
    second.mkdir()
    thread = client.thread(sandbox="workspace-write", runtimeWorkspaceRoots=[str(rig.workspace), str(second)])
    rig.model.will(call("exec_command", cmd=f"touch {second}/made"), say("done"))
    client.turn(thread, "go")
    assert (second / "made").exists()


def test_runtime_workspace_roots_narrow_what_is_writable(rig, client):
    inner = rig.workspace / "inner"
    inner.mkdir()
    thread = client.thread(sandbox="workspace-write", runtimeWorkspaceRoots=[str(inner)])
    rig.model.will(call("exec_command", cmd="touch inner/allowed; touch outside"), say("done"))
    client.turn(thread, "go")
    assert (inner / "allowed").exists()
    assert not (rig.workspace / "outside").exists()


def test_a_profile_may_deny_files_by_glob(rig):
    table = '[permissions.mine]\nextends = ":workspace"\n[permissions.mine.filesystem]\nglob_scan_max_depth = 4\n'
    rig.configure(top='default_permissions = "mine"', tables=table + '":workspace_roots" = { "**/*.env" = "deny" }')
    config = rig.home / "config.toml"
    config.write_text(config.read_text().replace('sandbox_mode = "danger-full-access"\n', ""))
    write(rig.workspace, {"local.env": "private-words\n", "notes.txt": "public-words\n"})
    seen = output_of(rig, "cat notes.txt local.env")
    assert "public-words" in seen and "private-words" not in seen


@pytest.mark.beyond
def test_a_worktree_commits_once_its_repository_is_writable(rig):
    setup = f"git init hub && {GIT} -C hub commit --allow-empty -m first && git -C hub worktree add ../side"
    subprocess.run(setup, shell=True, cwd=rig.root, check=True, capture_output=True)
    rig.configure(tables=f'[sandbox_workspace_write]\nwritable_roots = ["{rig.root / "hub/.git"}"]')
    command = f"touch new && git add new && {GIT} commit -qm new && echo committed"
    assert output_of(rig, command, cwd=str(rig.root / "side"), sandbox="workspace-write") == "committed"


def test_the_user_hears_that_bubblewrap_cannot_start(rig):
    """As on Ubuntu 24.04, where AppArmor denies it user namespaces."""
    client = start_with_bwrap(
        rig,
        f'case "$1" in --help|--version) exec {shutil.which("bwrap")} "$@";; esac\n'
        "echo 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted' >&2; exit 1",
    )
    rig.model.will(shell("echo it ran", login=False))
    client.begin(client.thread(sandbox="workspace-write", approvalPolicy="on-request"), "Run it.")
    client.until(lambda m: m.get("method") in ("turn/completed", "item/commandExecution/requestApproval"))
    methods = ("warning", "configWarning", "item/commandExecution/requestApproval")
    assert re.search("(?i)sandbox|bubblewrap", json.dumps([m for m in client.log if m.get("method") in methods]))


def test_the_sandbox_works_where_proc_cannot_be_mounted(rig):
    """As in a container whose /proc has masked paths."""
    client = start_with_bwrap(
        rig,
        'for word; do [ "$word" = -- ] && break; [ "$word" = --proc ] && '
        '{ echo "bwrap: Can\'t mount proc on /newroot/proc: Operation not permitted" >&2; exit 1; }; done\n'
        f'exec {shutil.which("bwrap")} "$@"',
    )
    rig.model.will(shell("echo it ran", login=False))
    turn = client.turn(client.thread(sandbox="workspace-write"), "Run it.")
    assert turn["status"] == "completed", turn["error"]
    assert "it ran" in json.dumps(rig.model.requests[-1]["input"][-1])
