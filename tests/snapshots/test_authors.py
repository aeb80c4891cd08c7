"""Whose a change is: the tools', the user's, or in doubt."""

import mmap
import os

import pytest

from tests.harness.delegating import play, spawn, wait
from tests.harness.rig import call, say
from tests.harness.steps import patch, restart, shell, soon
from tests.harness.tools import COMMAND, write
from tests.harness.undoing import does, fill, in_turn, kinds, redo, restore, sh, still_talking, tree

WAITING = "echo ready; until [ -e ../go ]; do sleep 0.02; done"


def during_a_command(rig, client, thread, script, meanwhile):
    rig.model.will(shell(f"{script}; {WAITING}", login=False, yield_time_ms=30_000), say("done"))
    turn = client.begin(thread, "go")["id"]
    client.until(lambda m: m.get("method") == "item/commandExecution/outputDelta" and m["params"]["turnId"] == turn)
    meanwhile()
    sh(rig, "touch ../go")
    client.finish(turn)
    return turn


def test_what_the_sandbox_keeps_a_command_from_writing_is_the_users(rig, client):
    thread = client.thread(sandbox="read-only")
    turn = during_a_command(rig, client, thread, "true", lambda: sh(rig, "echo mine > notes"))
    assert restore(client, thread, turn) == {"applied": True, "files": [], "conflicts": [], "leftOut": []}

    sh(rig, "rm ../go; git init -q; mkdir .codex")
    thread = client.thread(sandbox="workspace-write")
    mine = "echo mine > .codex/notes; git commit -q --allow-empty -m mine"
    result = restore(client, thread, during_a_command(rig, client, thread, "echo 1 > a", lambda: sh(rig, mine)))
    assert (kinds(result), result["leftOut"]) == ({"a": "delete"}, [])


def test_what_is_saved_while_an_approval_waits_or_between_calls_is_the_users(rig, client):
    sh(rig, "seq 30 > shared")

    def edit_first():
        sh(rig, "sed -i 15s/.*/between/ shared")
        return patch("*** Update File: shared", "-28", "+agent", "*** Add File: new/deep/file", "+x")

    in_turn(rig, shell("sed -i 2s/.*/agent/ shared"), edit_first, say("done"))
    turn = client.begin(thread := client.thread(approvalPolicy="untrusted"), "go")["id"]
    for method in COMMAND, "item/fileChange/requestApproval":
        request = client.expect(method)
        sh(rig, "echo waiting >> mine")
        client.write({"id": request["id"], "result": {"decision": "accept"}})
    client.finish(turn)
    assert "+between" not in client.events("turn/diff/updated")[-1]["diff"]
    assert restore(client, thread, turn)["applied"]
    assert sh(rig, "ls; sed -n '2p;15p;28p' shared; cat mine") == "mine\nshared\n2\nbetween\n28\nwaiting\nwaiting\n"


def test_after_a_kill_during_a_command_its_changes_are_conflicts_that_can_be_skipped(rig, client):
    rig.model.will(shell("echo 1 > sure"), shell(f"echo 2 > doubtful; {WAITING}", yield_time_ms=30_000))
    turn = client.begin(thread := client.thread(), "go")["id"]
    client.expect("item/commandExecution/outputDelta")
    client.kill()
    sh(rig, "echo mine > thesis; mkdir empty")
    client = rig.start()
    assert restore(client, thread, turn)["conflicts"] == ["doubtful", "empty", "thesis"]
    client.ask("thread/resume", threadId=thread)
    does(rig, client, thread, "echo 3 > later")
    sh(rig, "echo mine > afterwards")
    result = restore(client, thread, turn, skipConflicts=True)
    assert (result["applied"], result["conflicts"]) == (True, ["doubtful", "empty", "thesis"])
    assert sh(rig, "ls") == "afterwards\ndoubtful\nempty\nthesis\n"


@pytest.mark.parametrize("form", ["{}", "({}) >/dev/null 2>&1 &"], ids=["session", "ampersand"])
def test_what_changes_while_a_command_is_in_the_background_is_a_conflict(rig, client, form):
    script = form.format(f"{WAITING}; echo 1 > late; sleep 60")
    rig.model.will(shell(script, login=False, yield_time_ms=250), say("done"))
    first = client.turn(thread := client.thread(), "go")["id"]
    sh(rig, "echo mine > mine; touch ../go")
    assert soon((rig.workspace / "late").exists, 30)
    assert kinds(restore(client, thread, does(rig, client, thread, "echo 2 > second"))) == {"second": "delete"}
    assert restore(client, thread, first)["conflicts"] == ["late", "mine"]
    client = restart(rig, client)
    sh(rig, "echo mine > once-it-had-ended")
    assert kinds(restore(client, thread, first, force=True)) == {"late": "delete", "mine": "delete"}


def test_writes_that_inotify_cannot_see_are_the_users(rig, client):
    sh(rig, "mkdir d; for name in mapped linked; do seq 1000 > d/$name; done; sleep 0.05")
    fill(rig, 1200)
    thread = client.thread()
    with open(rig.workspace / "d/mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        does(rig, client, thread, "sleep 0.05")
        sh(rig, "ln d/linked ../other-name; echo mine >> ../other-name; sleep 0.05")
        turn = during_a_command(rig, client, thread, "echo 1 > d/new", lambda: memory.write(b"USER"))
        assert kinds(restore(client, thread, turn)) == {"d/new": "delete"}

        memory.flush()
        memory.write(b"MORE")
        assert restore(client, thread, does(rig, client, thread, "echo agent >> d/mapped"))["applied"]
        assert sh(rig, "head -c 8 d/mapped; tail -1 d/mapped") == "USERMORE1000\n"


def test_what_an_undo_or_a_redo_overwrites_comes_back_whatever_is_edited_afterwards(rig, client):
    sh(rig, "echo old > a")
    turn = does(rig, client, thread := client.thread(), "echo agent > a")
    sh(rig, "echo first > a")
    assert restore(client, thread, turn, force=True)["applied"]
    sh(rig, "echo second > a")
    assert redo(client, thread)["conflicts"] == ["a"]
    assert redo(client, thread, force=True)["applied"] and sh(rig, "cat a") == "first\n"
    client = restart(rig, client)
    assert client.ask("thread/files/restore", threadId=thread, lastTurn=True)["turnId"] == turn
    assert sh(rig, "cat a") == "second\n"
    assert redo(client, thread)["applied"] and sh(rig, "cat a") == "first\n"


def test_permissions_alone_come_back_even_of_folders_that_cannot_be_written(rig, client):
    sh(rig, "umask 022; mkdir d shut; echo 1 | tee a b shut/f; chmod 600 b; chmod 555 shut")
    script = "chmod 600 a; chmod 640 b; chmod 700 d; chmod 755 shut; rm -r shut; mkdir -p new/in; chmod 555 new"
    result = restore(client, thread := client.thread(), does(rig, client, thread, script))
    assert result["folders"] == [{"path": "d", "kind": "update"}, {"path": "new/in", "kind": "delete"}]
    assert sh(rig, "stat -c '%n %a' *; cat shut/f; chmod 755 shut") == "a 644\nb 600\nd 755\nshut 555\n1\n"


def test_all_that_cannot_be_taken_back_is_named(rig, client):
    write(rig.workspace, {f"modules/{n}/lib/index": "1" for n in range(300)} | {"own/x": "1", "big/x": "1"})
    write(rig.root, {"beyond": "old\n", "excludes": "own/\n"})
    sh(rig, "echo modules/ > .gitignore; git init -q . ; git config --global core.excludesFile ~/excludes")
    sh(rig, "git init -q nested")
    thread = client.thread()
    script = "rm modules/7/lib/index own/x; git -C nested checkout -qb other"
    rig.model.will(shell(script), call("edit_file", path="../beyond", old_text="old", new_text="new"))
    result = restore(client, thread, client.turn(thread, "go")["id"])
    assert (result["files"], result["leftOut"]) == ([], ["../beyond", "modules", "nested/.git/HEAD", "own"])


def test_an_added_folder_past_the_limits_is_named_and_stops_nothing(rig):
    write(rig.root, {f"vast/{n}": "" for n in range(20)})
    client = rig.start("-c", "undo.max_files=10")
    thread = client.thread(runtimeWorkspaceRoots=[str(rig.workspace), str(rig.root / "vast")])
    result = restore(client, thread, does(rig, client, thread, "touch a ../vast/b"))
    assert (kinds(result), result["leftOut"]) == ({"a": "delete"}, ["../vast"])


def test_a_file_is_covered_from_when_git_tracks_it(rig, client):
    write(
        rig.workspace,
        {".gitignore": "out/\n*.bin\n", "out/a/kept": "1", "out/a/not": "1", "big.bin": os.urandom(2 << 20)},
    )
    fill(rig, 1100)
    sh(rig, "git init -q; git config core.splitIndex true; git config core.fsmonitor 'touch ~/ran'")
    does(rig, client, thread := client.thread(), "true")
    sh(rig, "git -c core.fsmonitor= add -f out/a/kept big.bin")
    result = restore(client, thread, does(rig, client, thread, "rm -r out big.bin"))
    assert (kinds(result), result["leftOut"]) == ({"big.bin": "add", "out/a/kept": "add"}, ["out/a/not"])
    assert not (rig.root / "ran").exists()


def test_the_live_diff_keeps_an_ignored_files_contents_back_however_it_changes(rig, client):
    write(rig.workspace, {".gitignore": "*.env\n"} | {f"{name}.env": f"made-up-{name}\n\n\nA=1\n" for name in "abc"})
    edit = call("edit_file", path="a.env", old_text="A=1", new_text="A=2")
    turn, gate = still_talking(rig, client, thread := client.thread(), edit, shell("mv b.env b; rm c.env .gitignore"))
    gate.set()
    client.finish(turn)
    assert not any("made-up" in event["diff"] for event in client.events("turn/diff/updated"))
    assert all(f"a/{name}.env" in client.events("turn/diff/updated")[-1]["diff"] for name in "bc")
    assert restore(client, thread, turn)["applied"] and len(tree(rig.workspace)) == 4


def test_a_sub_agents_calls_are_its_parents_and_the_wait_for_it_is_the_users(rig, client):
    def save_first(request):
        sh(rig, "echo mine > mine")
        return shell(f"echo 1 > child; {WAITING}", yield_time_ms=250)

    play(rig, delegate=[spawn("child"), wait], child=[shell("echo 1 > sure"), save_first])
    turn = client.turn(thread := client.thread(), "delegate")["id"]
    assert "b/sure" in [event for event in client.events("turn/diff/updated") if event["turnId"] == turn][-1]["diff"]
    client = restart(rig, client)  # The child's command is still in the background.
    sh(rig, "echo mine > later")
    result = restore(client, thread, turn, force=True)
    assert result["applied"] and sorted(tree(rig.workspace)) == ["later", "mine"]
