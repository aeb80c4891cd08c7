"""Where the agent works: telling a Git repository and its branch, and the folders and machines that flags name."""

import pytest

from tests.harness.execs import finish, in_repository, refuse, run, spawn
from tests.harness.steps import shell, talk


@pytest.fixture
def rig(rig):
    with in_repository(rig):
        yield rig


def test_exec_does_not_take_an_empty_git_folder_for_a_repository(rig):
    (rig.root / ".git").mkdir()
    (elsewhere := rig.root / "elsewhere").mkdir()
    assert finish(spawn(rig, "go", cwd=elsewhere)).returncode == 1 and not rig.model.requests


def test_exec_runs_when_an_added_folder_does_not_exist_yet(rig):
    rig.model.will(shell("touch made"))
    run(rig, "--sandbox", "workspace-write", "--add-dir", rig.root / "later", "go")
    assert (rig.workspace / "made").exists()


def test_a_reftable_repository_is_not_on_the_branch_invalid(rig, client):
    """These are the stubs that `git init --ref-format=reftable` leaves for older programs."""
    git = rig.root / "project" / ".git"
    for name in "objects", "refs", "reftable":
        (git / name).mkdir(parents=True)
    (git / "HEAD").write_text("ref: refs/heads/.invalid\n")
    (git / "refs" / "heads").write_text("this repository uses the reftable format\n")
    (git / "reftable" / "tables.list").touch()
    (git / "config").write_text("[core]\nrepositoryformatversion = 1\n[extensions]\nrefstorage = reftable\n")
    thread, _ = talk(client, "Hi.", cwd=str(git.parent))
    assert (client.ask("thread/read", threadId=thread)["thread"]["gitInfo"] or {}).get("branch") is None


@pytest.mark.beyond
@pytest.mark.parametrize("words", [["--cloud"], ["--env", "prod"], ["--remote", "unix://"], ["--remote", ""]])
def test_exec_does_not_run_here_what_was_meant_for_another_machine(rig, words):
    assert f"{words[0]} is not offered" in refuse(rig, *words, "go", status=2)
