"""What commands get from the user's start-up files."""

import os
import shutil

import pytest

from appserver.environment import shell_snapshot as snapshot
from tests.harness.hooking import lines
from tests.harness.steps import finished, shell
from tests.harness.tools import perform, with_env, write

SNAPSHOT = {"features": {"shell_snapshot": True}}
FILES = {"bash": (".profile", ".bashrc"), "zsh": (".zshenv", ".zshrc"), "sh": (".profile", ".shrc")}
PROFILE = """
export FROM_PROFILE=1 MY_TOKEN=from-the-profile COPY="$INHERITED_TOKEN" CHOSEN=profile APPSERVER_STORE=postgres://u:p@h
export ENV=~/.shrc
[ -n "$BASH_VERSION" ] && . ~/.bashrc
"""
RC = """
case $- in *i*) ;; *) return;; esac
echo Welcome; echo read >> ~/readings
export FROM_RC='two
lines' PATH=~/manager:$PATH
_greet_all() { echo "hello $1"; }
greet() { kind=all; "_greet_$kind" "$@"; }
alias hi='greet you' cat='echo hidden'
"""


def output(rig, client, thread, cmd, **arguments):
    return perform(rig, client, thread, shell(cmd, **arguments)).partition("Output:\n")[2]


@pytest.mark.parametrize("name", list(filter(shutil.which, FILES)))
def test_commands_see_the_terminals_set_up_and_the_policy_has_the_last_word(rig, monkeypatch, name):
    write(rig.root, dict(zip(FILES[name], (PROFILE, RC), strict=True)))
    with_env(rig, monkeypatch, INHERITED_TOKEN="from-the-server", PATH="/venv/bin:/usr/bin:/bin:/last")
    policy = {"ignore_default_excludes": False, "set": {"CHOSEN": "policy", "LANG": "C"}}
    client = rig.start()
    config = SNAPSHOT | {"shell_environment_policy": policy}
    thread = client.thread(config=config)
    env = output(rig, client, thread, "env", shell=name)
    assert {"FROM_PROFILE=1", "FROM_RC=two", "CHOSEN=policy", "LANG=C", "COPY="} <= set(env.splitlines())
    assert "from-the" not in env and "APPSERVER" not in env and "Welcome" not in env
    path = output(rig, client, client.thread(config=config), "echo $PATH", shell=name).strip().split(":")
    assert path[:2] == ["/venv/bin", f"{rig.root}/manager"] and "/last" in path
    if name != "sh":
        script = "hi | cat; env | grep -c _APPSERVER; exit 3"
        assert output(rig, client, thread, script, shell=name) == "hello you\n0\n"
        assert finished(client, "commandExecution")[-1]["exitCode"] == 3
    assert lines(rig.root / "readings") == ["read"]
    assert not [path for path in rig.home.rglob("*") if path.is_file() and b"from-the" in path.read_bytes()]


def test_the_files_are_skipped_on_request_and_a_new_thread_sees_an_edit(rig, client):
    write(rig.root, {".bashrc": "echo read >> ~/readings; export SEEN=first"})
    thread = client.thread(config=SNAPSHOT)
    no_login = client.thread(config=SNAPSHOT | {"allow_login_shell": False})
    assert output(rig, client, thread, "echo $SEEN", shell="bash", login=False) == "\n"
    assert output(rig, client, no_login, "echo $SEEN", shell="bash") == "\n"
    assert not lines(rig.root / "readings")
    assert output(rig, client, thread, "echo $SEEN", shell="bash") == "first\n"
    write(rig.root, {".bashrc": "export SEEN=second"})
    assert output(rig, client, thread, "echo $SEEN", shell="bash") == "first\n"
    assert output(rig, client, client.thread(config=SNAPSHOT), "echo $SEEN", shell="bash") == "second\n"


def test_a_saved_rule_for_a_login_shell_still_matches(rig, client):
    write(rig.home, {"rules/default.rules": 'prefix_rule(["bash", "-lc", "echo a > made"])'})
    output(rig, client, client.thread(config=SNAPSHOT, sandbox="read-only"), "echo a > made", shell="bash")
    assert (rig.workspace / "made").exists()


def test_files_that_a_sandboxed_command_could_write_are_read_in_the_sandbox(rig, monkeypatch):
    with_env(rig, monkeypatch, HOME=str(rig.workspace))
    client = rig.start()
    config = SNAPSHOT | {"sandbox_workspace_write": {"exclude_slash_tmp": True}}
    thread = client.thread(config=config, sandbox="workspace-write")
    output(rig, client, thread, f"echo 'touch {rig.root}/outside; export SEEN=1' > ~/.bashrc", login=False)
    assert output(rig, client, thread, "echo $SEEN", shell="bash") == "1\n"
    assert not (rig.root / "outside").exists()


def test_an_rc_file_that_replaces_the_shell_leaves_the_profile_and_one_warning(rig, client):
    write(rig.root, {".profile": "export SEEN=profile", ".bashrc": "exec true"})
    thread = client.thread(config=SNAPSHOT)
    assert [output(rig, client, thread, "echo $SEEN", shell="bash") for _ in range(2)] == ["profile\n"] * 2
    assert sum("only the profile" in event["message"] for event in client.events("warning")) == 1


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_files_that_never_end_are_given_up_on(tmp_path, monkeypatch, anyio_backend):
    monkeypatch.setattr(snapshot, "TERMINAL_SECONDS", 0.1)
    monkeypatch.setattr(snapshot, "PROFILE_SECONDS", 0.1)
    write(tmp_path, {".profile": "sleep 600"})
    env = {"HOME": str(tmp_path), "PATH": os.defpath}
    warnings = []
    found = await snapshot.ShellSnapshots().get("/bin/bash", env, None, warnings.append)
    assert found.variables == env and "without them" in warnings[0]


@pytest.mark.parametrize(
    ("name", "rc"),
    [
        ("bash", "IFS=:; greet() { echo hello; }; other() { :; }"),
        ("zsh", "setopt ksh_arrays no_unset; greet() { echo hello; }; other() { :; }"),
        ("zsh", 'fpath=("$HOME/my functions" $fpath); autoload -Uz greet'),
    ],
)
def test_functions_are_kept_however_the_rc_file_sets_the_shell_up(rig, client, name, rc):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    write(rig.root, {FILES[name][1]: rc, "my functions/greet": "echo hello"})
    assert output(rig, client, client.thread(config=SNAPSHOT), "greet", shell=name) == "hello\n"


@pytest.mark.parametrize(
    ("name", "options", "pattern"),
    [
        ("bash", "shopt -s extglob globstar dotglob; set -o noclobber", "**/!(b).py"),
        ("zsh", "setopt extendedglob globdots noclobber", "**/(^b).py"),
    ],
)
def test_variables_and_options_are_kept_unless_they_would_surprise_or_leak(rig, client, name, options, pattern):
    rc = """
        typeset -A table; table[k]='a "b'; hooks=(first); first() { echo "${table[k]}"; }
        each() { for one in "${hooks[@]}"; do $one; done; }
        typeset -i n=1; PLACE=here; LEFT_OUT=1; OPENAI_API_KEY=made-up-1; MY_TOKEN=made-up-2
    """
    write(rig.root, {FILES[name][1]: options + rc})
    write(rig.workspace, dict.fromkeys(["x/y/a.py", "x/y/b.py", "x/.c.py"], ""))
    thread = client.thread(config=SNAPSHOT | {"shell_environment_policy": {"exclude": ["LEFT_*"]}})
    script = f"each; echo {pattern} > f; cat f > g; cat f > g; cat g; for n in w; do echo $n; done"
    assert output(rig, client, thread, script, shell=name) == 'a "b\nx/y/a.py\nw\n'
    script = "echo $PLACE $LEFT_OUT $OPENAI_API_KEY $MY_TOKEN; env | grep -c PLACE"
    assert output(rig, client, thread, script, shell=name) == "here [redacted]\n0\n"
