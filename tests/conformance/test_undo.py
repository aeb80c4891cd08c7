"""Taking back what turns did to the workspace."""

import pytest

from tests.harness.rig import RpcError, call, items
from tests.harness.undoing import LINES, does, kinds, restore, sh, tree

pytestmark = pytest.mark.beyond


def test_what_a_command_did_is_undone_in_a_folder_with_no_git(rig, client):
    sh(rig, r"printf 'a\r\nb' > crlf.txt; printf '\0\377' > data.bin; echo x > run; chmod +x run; ln -s run link")
    sh(rig, "mkdir d; echo y > 'd/é y'")
    before = tree(rig.workspace)
    thread = client.thread()
    turn = does(
        rig, client, thread, "rm -r d link data.bin; chmod -x run; echo z >> crlf.txt; mkdir new; echo n > new/file"
    )
    assert tree(rig.workspace) != before
    assert restore(client, thread, turn)["applied"]
    assert tree(rig.workspace) == before
    assert not (rig.workspace / "new").exists()
    assert len(client.turns(thread)) == 1


def test_untracked_and_small_ignored_files_come_back_and_the_users_git_is_untouched(rig, client):
    sh(rig, "git init -q; printf '.env\nbuild/\n' > .gitignore; echo 1 > a; git add .; git commit -qm a")
    sh(rig, "echo 2 > a; git add a; echo 3 > a; echo draft > notes; echo KEY=1 > .env")
    before = tree(rig.workspace)
    thread = client.thread()
    restore(client, thread, does(rig, client, thread, "rm notes .env; echo 4 > a"))
    assert tree(rig.workspace) == before  # That includes every byte under .git.


def test_only_the_threads_own_changes_are_taken_back(rig, client):
    (rig.workspace / "shared").write_text(LINES)
    thread = client.thread()
    first = does(rig, client, thread, "sed -i 's/^line 2$/agent/' shared; echo 1 > one")
    sh(rig, "sed -i 's/^line 30$/user/' shared; echo mine > between")
    does(rig, client, thread, "echo 2 > two")
    sh(rig, "echo mine > after")
    assert kinds(restore(client, thread, first)) == {"shared": "update", "one": "delete", "two": "delete"}
    assert sorted(tree(rig.workspace)) == ["after", "between", "shared"]
    assert (rig.workspace / "shared").read_text() == LINES.replace("line 30\n", "user\n")


def test_a_clash_with_a_later_edit_changes_nothing_unless_forced(rig, client):
    sh(rig, "echo old > a; echo old > b")
    thread = client.thread()
    turn = does(rig, client, thread, "echo agent > a; echo agent > b")
    sh(rig, "echo user > a")
    edited = tree(rig.workspace)
    result = restore(client, thread, turn)
    assert (result["applied"], result["conflicts"], tree(rig.workspace)) == (False, ["a"], edited)
    with pytest.raises(RpcError, match="conflict"):
        client.ask("thread/revert", threadId=thread, beforeTurnId=turn, restoreFiles=True)
    assert len(client.turns(thread)) == 1

    assert restore(client, thread, turn, force=True)["applied"]
    assert sh(rig, "cat a b") == "old\nold\n"
    assert client.ask("thread/files/redo", threadId=thread)["applied"]
    assert tree(rig.workspace) == edited


def test_a_dry_run_and_a_diff_show_without_changing(rig, client):
    sh(rig, "echo old > a")
    before = tree(rig.workspace)
    thread = client.thread()
    first = does(rig, client, thread, "echo new > a")
    second = does(rig, client, thread, "echo b > b")
    after = tree(rig.workspace)
    result = restore(client, thread, first, dryRun=True)
    assert (result["applied"], kinds(result), tree(rig.workspace)) == (False, {"a": "update", "b": "delete"}, after)
    assert kinds(client.ask("thread/files/diff", threadId=thread, turnId=second)) == {"b": "add"}
    (rig.root / "all.diff").write_text(client.ask("thread/files/diff", threadId=thread)["diff"])
    sh(rig, "git apply -R ../all.diff")
    assert tree(rig.workspace) == before


def test_a_revert_restores_files_only_when_asked(rig, client):
    thread = client.thread()
    does(rig, client, thread, "echo 1 > one")
    second = does(rig, client, thread, "echo 2 > two")
    third = does(rig, client, thread, "echo 3 > three")
    client.ask("thread/revert", threadId=thread, beforeTurnId=third)
    assert sorted(tree(rig.workspace)) == ["one", "three", "two"]
    client.ask("thread/revert", threadId=thread, beforeTurnId=second, restoreFiles=True)
    assert "one" in tree(rig.workspace) and "two" not in tree(rig.workspace)
    assert len(list(items(client.turns(thread), "userMessage"))) == 1


def test_a_turn_cut_off_by_a_kill_can_be_undone(rig, client):
    sh(rig, "echo precious > a")
    thread = client.thread()
    rig.model.will(call("exec_command", cmd=f"rm a; kill -9 {client.process.pid}", login=False))
    turn = client.begin(thread, "work")["id"]
    client.process.wait(20)
    assert restore(rig.start(), thread, turn)["applied"]
    assert sh(rig, "cat a") == "precious\n"


def test_the_model_is_told_that_files_were_put_back(rig, client):
    thread = client.thread()
    restore(client, thread, does(rig, client, thread, "echo 1 > $(echo repo)rt.txt"))
    client.turn(thread, "go on")
    assert "report.txt" in rig.model.saw()


def test_undo_and_redo_at_a_terminal_take_the_latest_thread_of_the_folder(rig, client):
    sh(rig, "echo old > a")
    thread = client.thread()
    does(rig, client, thread, "echo new > a")
    client.turn(thread, "a turn that changes nothing")
    client.close()
    assert "+new" in sh(rig, f"'{rig.binary}' diff")
    assert sh(rig, f"'{rig.binary}' undo >&2; cat a") == "old\n"
    assert sh(rig, f"'{rig.binary}' redo >&2; cat a") == "new\n"
