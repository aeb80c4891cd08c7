"""Rules, the guard on `rm -f`, the user's start-up files, and slips in a call of `exec_command`."""

import json
import os
import shutil
import subprocess

import pytest

from tests.harness.hooking import hook, install
from tests.harness.rig import call, response
from tests.harness.sandboxes import stand_in, with_account_shell
from tests.harness.steps import function, items, shell, told
from tests.harness.tools import with_env, write


def printed(rig, command):
    """What a command printed, or else the whole of what the model was told."""
    client = rig.start()
    thread = client.thread()
    rig.model.will(shell(command))
    client.turn(thread, "go")
    return told(rig).rpartition("Output:\n")[2].strip()


@pytest.mark.parametrize("keyword", ["decison", "Decision", "action"])
def test_a_misspelt_keyword_does_not_turn_a_ban_into_a_pass_out_of_the_sandbox(rig, keyword):
    write(rig.home, {"rules/default.rules": f'prefix_rule(pattern=["touch"], {keyword}="forbidden")\n'})
    client = rig.start()
    rig.model.will(call("exec_command", cmd=f"touch {rig.root}/outside", login=False))
    client.turn(client.thread(sandbox="read-only"), "Go.")
    assert not (rig.root / "outside").exists()
    assert any("rules" in json.dumps(warning) for warning in client.events("configWarning"))


@pytest.mark.parametrize(
    "script",
    [
        "trap 'rm -rf work' EXIT",
        "function tidy { rm -rf work; }; tidy",
        "2>/dev/null rm -rf work",
        "n=3; echo $((1<<n))\nrm -rf work",
    ],
)
def test_a_forced_rm_is_refused_anywhere_in_a_script(rig, client, script):
    (rig.workspace / "work").mkdir()
    rig.model.will(call("exec_command", cmd=script, shell="bash", login=False))
    client.turn(client.thread(), "Go.")
    assert (rig.workspace / "work").exists()


def test_rules_may_use_loops_and_names(rig):
    rules = 'for word in ["tee", "touch"]:\n    prefix_rule(pattern=[word], decision="forbidden")\n'
    write(rig.home, {"rules/mine.rules": rules})
    assert printed(rig, "echo hi") == "hi"
    printed(rig, "touch made")
    assert not (rig.workspace / "made").exists()


def install_tool(rig, folder):
    write(rig.root / folder, {"house-tool": "#!/bin/sh\necho found\n"})
    (rig.root / folder / "house-tool").chmod(0o755)
    return rig.root / folder


def printed_as_shipped(rig, command):
    config = rig.home / "config.toml"
    config.write_text(config.read_text().replace("shell_snapshot = false\n", ""))
    return printed(rig, command)


def profile_resets_path(rig):
    """As Debian's own profile does."""
    write(rig.root, {".profile": "export PATH=/usr/bin:/bin\n"})


def test_a_configured_variable_outlasts_the_login_profile(rig):
    profile_resets_path(rig)
    rig.configure(tables=f'[shell_environment_policy.set]\nPATH = "{install_tool(rig, "tools")}:/usr/bin:/bin"')
    assert printed_as_shipped(rig, "house-tool") == "found"


def test_what_bashrc_exports_reaches_commands(rig):
    write(rig.root, {".bashrc": f'export PATH="{install_tool(rig, "versions/20/bin")}:$PATH"\n'})
    assert printed_as_shipped(rig, "house-tool") == "found"


@pytest.mark.beyond
def test_the_path_that_the_server_inherits_reaches_commands(rig, monkeypatch):
    profile_resets_path(rig)
    with_env(rig, monkeypatch, PATH=f"{install_tool(rig, '.venv/bin')}:/usr/bin:/bin")
    assert printed_as_shipped(rig, "house-tool") == "found"


@pytest.mark.beyond
@pytest.mark.parametrize(
    "arguments",
    [{"command": "echo hello"}, {"cmd": ["echo", "hello"]}, {"cmd": "echo hello", "prefix_rule": ""}],
    ids=["command for cmd", "a list", "an empty unused option"],
)
def test_a_slip_with_one_possible_meaning_still_runs(rig, arguments):
    rig.model.will(response(function("exec_command", arguments)))
    client = rig.start()
    thread = client.thread(sandbox="workspace-write")
    client.turn(thread, "Say hello.")
    ran = [item["aggregatedOutput"] for item in items(client.turns(thread), "commandExecution")]
    assert ran and "hello" in ran[0], rig.model.requests[-1]["input"][-1]["output"]


@pytest.mark.parametrize("account_shell", ["/usr/bin/fish", "/usr/bin/nu", "", "/usr/sbin/nologin", "/gone/zsh"])
def test_an_account_with_another_shell_or_none_gets_bash(rig, account_shell):
    with_account_shell(rig, account_shell)
    write(rig.workspace, {"activate": "READY=yes\n"})
    assert printed(rig, "mkdir -p src/{app,lib} && source ./activate && echo $READY") == "yes"
    assert sorted(os.listdir(rig.workspace / "src")) == ["app", "lib"]


@pytest.mark.beyond
def test_a_fish_users_hooks_run_in_bash(rig):
    with_account_shell(rig, "/usr/bin/fish")
    client = install(rig, UserPromptSubmit=[hook("mkdir -p src/{app,lib}")])
    client.turn(client.thread(), "go")
    assert sorted(os.listdir(rig.workspace / "src")) == ["app", "lib"]


@pytest.mark.beyond
def test_git_does_not_wait_for_an_editor_that_nobody_can_see(rig):
    write(rig.root, {".bashrc": f"export EDITOR={stand_in(rig.root, 'editor', 'exec sleep 20')}\n"})
    conflict = """
        git init -q -b main; git config user.name A; git config user.email a@example.com
        echo 1 > a; git add a; git commit -qm one; git checkout -qb side; echo 2 > a; git commit -qam two
        git checkout -q main; echo 3 > a; git commit -qam three; git checkout -q side; git rebase main
        echo 4 > a; git add a"""
    subprocess.run(["sh", "-c", conflict], cwd=rig.workspace, env=rig.env, capture_output=True, check=True)
    assert "Successfully rebased" in printed_as_shipped(rig, "git rebase --continue")
    assert "exited with code 0" in told(rig)


def test_a_wrapper_round_cd_that_needs_a_shell_variable_does_not_break_cd(rig):
    write(rig.root, {".bashrc": 'VM_GREP=grep\ncd() { builtin cd "$@" && pwd | $VM_GREP -q /; }\n'})
    assert printed_as_shipped(rig, "cd /usr && echo arrived") == "arrived"


@pytest.mark.beyond
def test_a_function_runs_with_the_options_that_it_was_written_for(rig):
    rc = "shopt -s extglob\nkind() { case $1 in +([0-9])) echo number;; *) echo word;; esac; }\n"
    write(rig.root, {".bashrc": rc})
    assert printed_as_shipped(rig, "kind 42") == "number"


@pytest.mark.beyond
def test_zsh_passes_on_an_unmatched_pattern_if_the_user_set_it_to(rig):
    write(rig.root, {".zshrc": "unsetopt nomatch\n", "workspace/app/[slug]/page.tsx": "the page\n"})
    with_account_shell(rig, shutil.which("zsh"))
    assert printed_as_shipped(rig, "cat app/[slug]/page.tsx") == "the page"
