"""`appserver diff`, `undo` and `redo`."""

import subprocess

from tests.harness.undoing import does, sh


def test_undo_goes_back_a_turn_at_a_time_and_says_what_stops_it(rig, client):
    def run(*words):
        ran = subprocess.run([rig.binary, *words], cwd=rig.workspace, env=rig.env, capture_output=True, text=True)
        return ran.returncode, ran.stdout, ran.stderr

    assert "no thread has worked in" in run("undo")[2]
    sh(rig, "echo old > a")
    thread = client.thread()
    does(rig, client, thread, "rm a")
    does(rig, client, thread, "echo agent > b")
    assert run("undo", "--dry-run") == (0, "would be removed: b\n", "")
    status, _, said = run("undo")
    assert status == 1 and "another" in said
    client.close()
    sh(rig, "echo user > b")
    status, _, said = run("undo")
    assert status == 1 and "conflict: b\n" in said and "--force" in said
    assert run("undo", "--force", thread[-8:]) == (0, "removed: b\n", "")
    assert run("diff", "--all")[1].endswith("-old\n")
    assert run("undo") == (0, "brought back: a\n", "")
    assert "nothing to undo" in run("undo")[2]
