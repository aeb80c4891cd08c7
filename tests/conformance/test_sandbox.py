"""What a sandboxed command can reach. Only the rig's own folder and port are tried."""

import shlex
import sys

import pytest

from tests.harness.rig import Rig
from tests.harness.steps import finished, shell, told


def writable(rig, client, paths, **policy):
    """Which of these paths, relative to the workspace, a command under this policy manages to create."""
    rig.model.will(shell(f"touch {' '.join(paths)}; echo ran-$((1 + 1))"))
    client.turn(client.thread(), "go", sandboxPolicy=policy)
    assert "ran-2" in told(rig), "the command did not run at all"
    return [path for path in paths if (rig.workspace / path).exists()]


def test_read_only_reads_beyond_the_workspace_and_writes_nowhere(rig, client):
    (rig.root / "note").write_text("legible")
    rig.model.will(shell("cat ../note; touch made ../made"))
    client.turn(client.thread(sandbox="read-only"), "go")
    assert "legible" in told(rig)
    assert not (rig.workspace / "made").exists() and not (rig.root / "made").exists()


def test_workspace_write_allows_the_workspace_and_the_listed_roots_only(rig, client):
    (rig.root / "extra").mkdir()
    paths = ["a", "../extra/a", "../a", "../home/a"]
    assert writable(rig, client, paths, type="workspaceWrite", writableRoots=[str(rig.root / "extra")]) == paths[:2]


def test_git_and_codex_folders_stay_read_only_in_a_writable_workspace(rig, client):
    for name in (".git", ".codex", "src"):
        (rig.workspace / name).mkdir()
    assert writable(rig, client, [".git/a", ".codex/a", "src/a"], type="workspaceWrite") == ["src/a"]


def test_tmpdir_is_writable_unless_excluded(rig, monkeypatch):
    (rig.root / "tmp").mkdir()
    monkeypatch.setattr(Rig, "env", {**rig.env, "TMPDIR": str(rig.root / "tmp")})
    client = rig.start()
    assert writable(rig, client, ["../tmp/a"], type="workspaceWrite")
    assert not writable(rig, client, ["../tmp/b"], type="workspaceWrite", excludeTmpdirEnvVar=True)


def test_even_loopback_is_closed_until_network_access_is_granted(rig, client):
    port = rig.model.url.rpartition(":")[2]
    connect = shlex.join([sys.executable, "-c", f"import socket; socket.create_connection(('127.0.0.1', {port}), 5)"])
    for allowed, expected in [(False, "status=1"), (True, "status=0")]:
        rig.model.will(shell(f"{connect}; echo status=$?"))
        client.turn(client.thread(), "go", sandboxPolicy={"type": "workspaceWrite", "networkAccess": allowed})
        assert expected in told(rig)


def test_the_environment_policy_decides_what_a_command_inherits(rig, monkeypatch):
    monkeypatch.setattr(Rig, "env", {**rig.env, "RIG_PLAIN": "1", "RIG_TOKEN": "1", "RIG_DROPPED": "1"})
    policy = 'ignore_default_excludes = false\nexclude = ["rig_drop*"]\nset = { RIG_ADDED = "2" }'
    rig.configure(tables=f"[shell_environment_policy]\n{policy}")
    client = rig.start()
    rig.model.will(shell("env | grep ^RIG_"))
    client.turn(client.thread(), "go")
    assert sorted(finished(client, "commandExecution")[0]["aggregatedOutput"].split()) == ["RIG_ADDED=2", "RIG_PLAIN=1"]


@pytest.mark.beyond
def test_a_command_that_the_sandbox_stops_is_still_shown_to_the_client(rig, client):
    rig.model.will(shell("touch made", login=False))
    client.turn(client.thread(sandbox="read-only"), "go")
    assert [item["status"] for item in finished(client, "commandExecution")] == ["failed"]
