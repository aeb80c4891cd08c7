"""Taking back what turns did to the workspace."""

import json
import mmap
import os
import re
import resource
import threading

import pytest

from tests.harness.delegating import play, spawn, wait
from tests.harness.rig import RpcError, call, items, say
from tests.harness.steps import shell
from tests.harness.tools import write
from tests.harness.undoing import LINES, cli, does, fill, in_turn, kinds, restore, sh, still_talking, tree

pytestmark = pytest.mark.beyond

WRITING = {"sandbox": "workspace-write"}
SELF_IGNORING = "mkdir -p .cache/v; echo '*' > .cache/.gitignore; echo tag > .cache/TAG; echo 1 > .cache/v/data"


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


def undo(rig):
    ran = cli(rig, "undo")
    assert ran.returncode in (0, 1) and "terminal" not in ran.stderr and "TERM" not in ran.stderr, ran.stderr
    return ran


def test_undo_keeps_what_the_user_saved_while_no_tool_ran(rig, client):
    write(rig.workspace, {"mine.txt": "old\n"})
    turn, gate = still_talking(rig, client, client.thread(**WRITING), shell("echo new > agent.txt"))
    write(rig.workspace, {"mine.txt": "an hour of my work\n"})
    gate.set()
    client.finish(turn)
    client.close()
    undo(rig)
    assert tree(rig.workspace) == {"mine.txt": (b"an hour of my work\n", False)}


def test_undo_keeps_what_the_user_saved_while_the_model_was_talking(rig, client):
    write(rig.workspace, {"app.py": "port = 80\n"})
    edit = call("edit_file", path="app.py", old_text="80", new_text="8080")
    turn, gate = still_talking(rig, client, thread := client.thread(), edit)
    sh(rig, "echo idea > notes.md")
    gate.set()
    client.finish(turn)
    restore(client, thread, turn)
    assert sh(rig, "cat notes.md app.py") == "idea\nport = 80\n"


def test_undo_keeps_what_the_user_did_after_the_server_died(rig, client):
    _, gate = still_talking(rig, client, client.thread(**WRITING), shell("echo new > agent.txt"))
    client.kill()
    gate.set()
    write(rig.workspace, {"thesis.txt": "a day of my work\n"})
    undo(rig)
    assert list(tree(rig.workspace)) == ["thesis.txt"]


def test_what_the_user_saves_during_a_turn_survives_write_file_or_comes_back_with_undo(rig, client):
    write(rig.workspace, {"notes.md": "old\n"})

    def rewrite():
        write(rig.workspace, {"notes.md": "old\nthe user's own line\n"})
        return call("write_file", path="notes.md", content="new\n")

    in_turn(rig, shell("cat notes.md"), rewrite)
    client.turn(client.thread(), "Rewrite the notes.")
    client.close()
    versions = [sh(rig, "cat notes.md")]
    for step in ("undo", "redo"):
        cli(rig, step)
        versions.append(sh(rig, "cat notes.md"))
    assert any("the user's own line" in version for version in versions), versions


def test_what_the_user_wrote_through_a_memory_map_between_turns_stays(rig, client):
    fill(rig, 1200)
    (state := rig.workspace / "src/part5/state.db").write_bytes(b"old." * 2048)
    with open(state, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        thread = client.thread()
        does(rig, client, thread, "sleep 0.1; echo 1 > first")
        memory[:4] = b"USER"
        memory.flush()
        restore(client, thread, does(rig, client, thread, "echo 2 > src/part5/second"))
        assert state.read_bytes()[:4] == b"USER"


def test_undo_does_not_take_back_an_earlier_turn_in_place_of_one_that_it_cannot(rig, client):
    write(rig.workspace, {".gitignore": "build/\n", "build/data.db": "rows\n"})
    thread = client.thread(**WRITING)
    does(rig, client, thread, "echo wanted > feature.py")
    does(rig, client, thread, "rm build/data.db")
    client.close()
    assert "build" in undo(rig).stderr
    assert (rig.workspace / "feature.py").exists()


def test_undo_after_a_stash_does_not_take_back_an_older_turn(rig, client):
    sh(rig, "git init -q; echo old > a; echo old > b; git add .; git commit -qm start")
    thread = client.thread()
    does(rig, client, thread, "echo wanted > a")
    sh(rig, "git commit -qam keep")
    does(rig, client, thread, "echo unwanted > b")
    client.close()
    sh(rig, "git stash -q")
    assert "no longer in the files" in undo(rig).stderr
    assert sh(rig, "cat a") == "wanted\n"


def test_diff_does_not_pass_off_an_undone_turn_as_the_one_that_undo_takes_next(rig):
    sh(rig, "git init -q")
    rig.model.will(shell("echo 1 > first"), say("ok"), shell("echo 2 > second"))
    cli(rig, "exec", "One.")
    cli(rig, "exec", "resume", "--last", "Two.")
    assert cli(rig, "undo").returncode == 0
    shown = cli(rig, "diff").stdout
    assert "second" not in shown and "first" in shown


def test_undo_does_not_cost_the_square_of_the_turns_that_the_user_has_taken_out(rig, client):
    threads = []
    for turns in 15, 60:
        threads.append(client.thread())
        for number in range(turns):
            does(rig, client, threads[-1], f"echo 1 > f{number}")
        sh(rig, "rm f*")
    client.close()
    client.process.wait()

    def cpu_of_undo(thread):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        assert "no longer in the files" in cli(rig, "undo", thread).stderr
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    few, many = map(cpu_of_undo, threads)
    assert many < 5 * few


def test_diff_names_a_deleted_file_that_has_no_snapshot(rig, client):
    write(rig.workspace, {".gitignore": "*.db\n", "dev.db": os.urandom(2_000_000)})
    does(rig, client, client.thread(**WRITING), "rm dev.db")
    client.close()
    ran = cli(rig, "diff")
    assert "dev.db" in ran.stdout + ran.stderr


def test_undo_says_that_the_turn_moved_to_another_commit(rig, client):
    sh(rig, "git init -q -b main; echo 1 > a; git add .; git commit -qm a")
    sh(rig, "git checkout -qb team; echo 2 > b; git add .; git commit -qm b; git checkout -q main")
    thread = client.thread()
    assert restore(client, thread, does(rig, client, thread, "git checkout -q team"))["leftOut"] == [".git/HEAD"]


def test_undo_does_not_delete_the_only_copy_of_a_moved_file(rig, client):
    sh(rig, "git init -q; echo data/ > .gitignore; mkdir data; echo 'my results' > data/run.csv")
    before, thread = tree(rig.workspace), client.thread()
    result = restore(client, thread, does(rig, client, thread, "mv data datasets"))
    assert result["moves"] == [{"source": "datasets", "target": "data"}] and tree(rig.workspace) == before


def test_undo_restores_or_names_a_second_writable_folder(rig):
    sh(rig, "git init -q")
    write(rig.root, {"library/util.py": "code\n"})
    file = rig.root / "library/util.py"
    rig.model.will(shell(f"rm {file}; touch made"), say("done"))
    cli(rig, "exec", "-s", "workspace-write", "--add-dir", file.parent, "go")
    assert not file.exists()
    assert "../library/util.py" in undo(rig).stdout and file.read_text() == "code\n"


def test_undo_does_not_pass_over_an_edit_in_another_workspace_root_in_silence(rig, client):
    write(rig.workspace, {"web/index": "", "common/values.txt": "old\n"})
    roots = [str(rig.workspace / "web"), str(rig.workspace / "common")]
    thread = client.thread(cwd=roots[0], runtimeWorkspaceRoots=roots)
    rig.model.will(call("edit_file", path="../common/values.txt", old_text="old", new_text="new"), say("done"))
    turn = client.turn(thread, "work")["id"]
    assert sh(rig, "cat common/values.txt") == "new\n"
    assert kinds(restore(client, thread, turn)) == {"../common/values.txt": "update"}
    assert sh(rig, "cat common/values.txt") == "old\n"


def test_undo_covers_a_tracked_file_in_an_ignored_folder(rig, client):
    write(rig.workspace, {"web/lib/api.ts": "one\n"})
    sh(rig, "git init -q; git add .; git commit -qm first; echo lib/ > .gitignore; echo mine >> web/lib/api.ts")
    thread = client.thread()
    restore(client, thread, does(rig, client, thread, "echo agent > web/lib/api.ts"))
    assert sh(rig, "cat web/lib/api.ts") == "one\nmine\n"


def test_a_worktree_ignores_what_its_repository_excludes(rig, client):
    sh(rig, "cd ..; git init -q main; cd main; git commit -q --allow-empty -m a; echo cache/ >> .git/info/exclude")
    sh(rig, "git -C ../main worktree add -q ../workspace; mkdir cache; echo 1 > cache/x")
    thread = client.thread()
    assert list(kinds(restore(client, thread, does(rig, client, thread, "echo 2 > cache/x; echo 1 > a")))) == ["a"]


def test_a_folder_in_a_submodule_goes_by_the_submodules_ignore_rules(rig, client):
    sh(rig, "git init -q ../lib; cd ../lib; mkdir -p pkg/build; echo 1 > pkg/build/rules; git add .; git commit -qm a")
    sh(rig, "git init -q; echo build/ > .gitignore; git -c protocol.file.allow=always submodule add -q ../lib sub")
    sh(rig, "echo 2 > sub/pkg/build/untracked")
    thread = client.thread(cwd=str(rig.workspace / "sub" / "pkg"))
    restore(client, thread, does(rig, client, thread, "rm build/*"))
    assert sh(rig, "cat sub/pkg/build/*") == "1\n2\n"


def edit_and_run_the_tests(rig):
    sh(rig, "git init -q")
    rig.model.will(shell(f"echo fixed > code.py; {SELF_IGNORING}"))
    assert cli(rig, "exec", "Fix it, and run the tests.").returncode == 0


def test_undo_leaves_git_status_as_it_was_after_a_tool_made_a_folder_that_ignores_itself(rig):
    edit_and_run_the_tests(rig)
    assert cli(rig, "undo").returncode == 0
    assert sh(rig, "git status --porcelain") == ""


def test_diff_is_not_filled_with_a_folder_that_ignores_itself(rig):
    edit_and_run_the_tests(rig)
    assert re.findall(r"^diff --git a/(\S+)", cli(rig, "diff").stdout, re.M) == ["code.py"]


def test_a_folder_comes_back_with_its_permissions(rig):
    sh(rig, "mkdir shared; echo 1 > shared/a; chmod 775 shared")
    usual = os.umask(0o022)
    client = rig.start()
    os.umask(usual)
    thread = client.thread()
    restore(client, thread, does(rig, client, thread, "rm -r shared"))
    assert oct((rig.workspace / "shared").stat().st_mode & 0o777) == "0o775"


def test_the_sub_agent_of_a_turn_that_was_reverted_with_its_files_changes_no_more(rig, client):
    asked, gate = threading.Event(), threading.Event()
    held = [lambda request: asked.set() or [gate, *shell("touch late")]]
    play(rig, delegate=[spawn("child"), wait], child=[shell("touch early"), *held])
    client.turn(thread := client.thread(), "first")
    turn = client.begin(thread, "delegate")["id"]
    assert asked.wait(30)
    client.ask("thread/revert", threadId=thread, beforeTurnId=turn, restoreFiles=True)
    gate.set()
    assert client.ask("thread/loaded/list")["data"] == [thread]
    assert [event["turn"]["status"] for event in client.events("turn/completed")][1:] == ["interrupted"] * 2
    assert not os.listdir(rig.workspace)


def test_an_ignored_files_secrets_are_not_pushed_to_clients(rig, client):
    write(rig.workspace, {".gitignore": ".env\n", ".env": "STRIPE_KEY=made-up-6666666666\nDEBUG=0\n"})
    does(rig, client, client.thread(**WRITING), "sed -i s/DEBUG=0/DEBUG=1/ .env")
    assert "DEBUG=1" in (rig.workspace / ".env").read_text()
    assert "made-up-6666666666" not in json.dumps(client.log)
    assert "b/.env" in client.events("turn/diff/updated")[-1]["diff"]
