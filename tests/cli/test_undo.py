"""`appserver diff`, `undo` and `redo`."""

from tests.harness.undoing import cli, does, sh


def test_undo_goes_back_a_turn_at_a_time_and_says_what_stops_it(rig, client):
    def run(*words):
        ran = cli(rig, *words)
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


def test_undo_stops_at_a_turn_that_it_cannot_take_back_until_told_to_pass_over_it(rig, client):
    sh(rig, "git init -q; echo data/ > .gitignore; mkdir data; echo 1 > data/a")
    thread = client.thread()
    does(rig, client, thread, "mv data sets; mkdir empty")
    does(rig, client, thread, "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a")
    client.close()
    assert "another commit or branch, which undo leaves: .git/HEAD" in cli(rig, "diff").stderr
    for _ in range(2):
        assert (ran := cli(rig, "undo")).returncode == 1 and "--skip passes over" in ran.stderr
    assert cli(rig, "undo", "--skip").returncode == 0
    assert "moved: data -> sets\nfolder made: empty/\n" in cli(rig, "diff").stderr
    assert cli(rig, "undo").stdout == "moved back: sets -> data\nremoved: empty/\n"
