"""Restores and redos through the real server: what is covered, what is a conflict, and what is refused."""

import json
import os
import shutil
import threading

import pytest

from scripts.torture_undo import torture_undo
from tests.harness.rig import call, response, say
from tests.harness.steps import fork, function, outputs, patch, refusal, restart, shell, soon, start_behind
from tests.harness.tools import commit_all, git, write
from tests.harness.undoing import LINES, does, kinds, redo, restore, sh, tree


def test_odd_names_nested_repositories_folders_and_permissions_come_back(rig, client):
    names = ["a\nb", 'q"uo\\te', "-rf", " x ", "git~1", ":(top)*", os.fsdecode(b"caf\xe9"), "inner/deep/f", "was-file"]
    write(rig.workspace, dict.fromkeys([*names, "was-folder/f", "secret"], "mine\n") | {"latin": b"caf\xe9\n"})
    commit_all(rig.workspace / "inner")
    sh(rig, "chmod 600 secret; mkdir empty; mkdir -m 700 private; mkfifo pipe")
    before, thread = tree(rig.workspace), client.thread()
    swaps = "rm -r was-*; mkdir was-file; echo 1 > was-file/f; ln -s .. was-folder; echo more >> latin"
    turn = does(
        rig, client, thread, f"rm -r -- a?b q* -rf ' x ' git~1 :* caf* inner/deep secret empty private; {swaps}"
    )
    after = tree(rig.workspace)
    (rig.root / "all.diff").write_text(client.ask("thread/files/diff", threadId=thread)["diff"])
    assert "GIT binary patch" in (rig.root / "all.diff").read_text()
    shutil.copytree(rig.workspace, copy := rig.root / "copy", symlinks=True, ignore=shutil.ignore_patterns("pipe"))
    git(copy, "-c", "core.protectNTFS=false", "apply", "-R", "--exclude=was-*", "../all.diff")
    assert all(tree(copy)[name] == before[name] for name in ("latin", *names[:-1]))
    assert kinds(restore(client, thread, turn))["caf\ufffd"] == "add"
    assert tree(rig.workspace) == before
    assert sh(rig, "stat -c %a secret private; ls -A empty") == "600\n700\n"
    assert redo(client, thread)["applied"] and tree(rig.workspace) == after
    assert "nothing to redo" in refusal(client, "thread/files/redo", threadId=thread)[1]


def test_nothing_of_the_users_git_runs_or_converts_and_its_objects_are_borrowed_for_good(rig, client):
    write(rig.workspace, {f"packed/{n}": os.urandom(20_000) for n in range(60)} | {"crlf": "a\r\n", "shout": "quiet\n"})
    write(rig.workspace, {".gitattributes": "crlf text\nshout filter=up diff=up merge=up\n"})
    sh(rig, "git init -q; git config filter.up.clean 'tr a-z A-Z'; git add .; git commit -qm a; git gc -q")
    write(rig.workspace, {f"loose/{n}": os.urandom(20_000) for n in range(60)})
    commit_all(rig.workspace)
    keys = "filter.up.clean filter.up.smudge diff.up.textconv merge.up.driver core.fsmonitor diff.external"
    sh(rig, f"for key in {keys}; do for f in --local --global; do git config $f $key 'touch ~/ran'; done; done")
    before, thread = tree(rig.workspace), client.thread()
    turn = does(rig, client, thread, "rm -r packed loose crlf; echo loud > shout")
    store = [path.stat() for path in (rig.home / "appserver/snapshots").rglob("*") if path.is_file()]
    assert sum(status.st_size for status in store if status.st_nlink == 1) < 100_000
    assert not any(status.st_mode & 0o077 for status in store if status.st_nlink == 1)
    assert {
        name: each for name, each in tree(rig.workspace).items() if name.startswith(".git")
    }.items() <= before.items()
    shutil.rmtree(rig.workspace / ".git")  # Worse than any `git gc`.
    assert restore(client, thread, turn)["applied"]
    assert tree(rig.workspace) == {name: each for name, each in before.items() if not name.startswith(".git/")}
    assert not (rig.root / "ran").exists()


def test_what_is_left_out_is_named_and_never_mistaken_for_the_agents_work(rig, client):
    write(
        rig.workspace, {".gitignore": "data/\nbuild/\n*.log\n", "data/mine": "1", "build/a/out": "1", "src/code": "1"}
    )
    write(rig.workspace, {"big.log": bytes(2 << 20)})
    thread = client.thread()
    script = (
        r"printf 'build/\nsrc/\n' > .gitignore; rm src/code; echo 2 > build/a/out; truncate -s 40M huge; : > big.log"
    )
    result = restore(client, thread, does(rig, client, thread, script))
    assert kinds(result) == {".gitignore": "update", "src/code": "add"}
    assert result["leftOut"] == ["big.log", "build", "data", "huge", "src"]
    assert sh(rig, "cat data/mine build/a/out src/code; ls huge big.log") == "12\n1big.log\nhuge\n"


def test_a_folder_that_a_turn_replaced_with_a_link_comes_back(rig, client):
    write(rig.root, {"outside/f": "theirs", "workspace/d/f": "mine"})
    thread = client.thread()
    assert restore(client, thread, does(rig, client, thread, "rm -r d; ln -s ../outside d"))["applied"]
    assert sh(rig, "cat d/f ../outside/f") == "minetheirs"


def test_a_link_is_never_followed_out_of_the_folder_and_a_users_file_keeps_its_folder(rig, client):
    write(rig.workspace, {"d/f": "old\n", "was-file": "old\n"})
    write(rig.root, {"outside/f": "agent\n"})
    thread = client.thread()
    turn = does(rig, client, thread, "echo agent > d/f; mkdir new; echo 1 > new/f; rm was-file; mkdir was-file")
    sh(rig, "rm -r d; ln -s ../outside d; echo mine > new/mine; echo mine > was-file/mine")
    result = restore(client, thread, turn, force=True)
    assert (result["applied"], result["conflicts"]) == (False, ["d", "d/f", "was-file"])
    sh(rig, "rm was-file/mine")
    edited = tree(rig.workspace)
    assert restore(client, thread, turn, force=True)["applied"]
    assert sh(rig, "cat d/f ../outside/f was-file new/*") == "old\nagent\nold\nmine\n"
    assert redo(client, thread)["applied"] and tree(rig.workspace) == edited


def test_two_threads_at_work_in_one_folder_conflict_and_lose_nothing(rig, client):
    other = rig.start()
    slow, quick, gate = client.thread(), other.thread(), threading.Event()
    rig.model.will(shell("echo 1 > slow"), say("half", gate))
    turn = client.begin(slow, "go")["id"]
    client.expect("item/agentMessage/delta")
    assert "while a turn" in refusal(client, "thread/files/restore", threadId=slow, beforeTurnId=turn)[1]
    quick_turn = does(rig, other, quick, "echo 2 > quick")
    gate.set()
    client.finish(turn)
    assert kinds(restore(client, slow, turn)) == {"slow": "delete"}
    assert kinds(restore(other, quick, quick_turn)) == {"quick": "delete"} and not tree(rig.workspace)

    rig.model.will(shell("echo 3 > slow; echo ready; until [ -e go ]; do sleep 0.02; done"))
    turn = client.begin(slow, "go")["id"]
    client.expect("item/commandExecution/outputDelta")
    assert restore(other, quick, does(rig, other, quick, "echo 4 > quick"))["conflicts"] == ["quick"]
    sh(rig, "touch go")
    client.finish(turn)
    assert restore(client, slow, turn)["conflicts"] == ["quick"]


def test_restores_stack_and_survive_a_restart_a_revert_and_a_fork_of_a_deleted_thread(rig, client):
    write(rig.workspace, {"f": LINES})
    thread = client.thread()
    turns = [does(rig, client, thread, f"echo turn {n} >> f") for n in range(4)]
    client.ask("thread/revert", threadId=thread, beforeTurnId=turns[3])
    restore(client, thread, turns[2])
    restore(client, thread, turns[1])
    copy = fork(client, thread)
    client.ask("thread/delete", threadId=thread)
    client = restart(rig, client)
    assert client.ask("thread/files/diff", threadId=copy)["diff"].endswith(" line 39\n+turn 0\n")
    assert restore(client, copy, turns[1]) == {"applied": True, "files": [], "conflicts": [], "leftOut": []}
    for last in "turn 1", "turn 3":
        assert redo(client, copy)["applied"] and sh(rig, "tail -1 f") == f"{last}\n"
    assert restore(client, copy, turns[0])["applied"] and (rig.workspace / "f").read_text() == LINES
    assert client.ask("thread/loaded/list")["data"] == []
    client.ask("thread/delete", threadId=copy)
    assert not list((rig.home / "appserver/snapshots").glob("*.git"))


def test_a_config_key_makes_a_plain_revert_restore_even_an_interrupted_turn(rig):
    client = rig.start("-c", "undo.on_revert=true")
    thread = client.thread()
    kept = does(rig, client, thread, "echo 1 > kept")
    rig.model.will(shell("echo 2 > gone; echo ready; sleep 30"))
    turn = client.begin(thread, "go")["id"]
    client.expect("item/commandExecution/outputDelta")
    client.ask("thread/revert", threadId=thread, beforeTurnId=turn)
    client.ask("thread/revert", threadId=thread, beforeTurnId=kept, restoreFiles=False)
    assert list(tree(rig.workspace)) == ["kept"]


def test_a_write_that_fails_puts_back_what_was_written_and_reverts_nothing(rig):
    client = start_behind(rig, "exec bwrap --dev-bind / / --cap-drop ALL")
    write(rig.workspace, {"a": "old", "shut/b": "old"})
    thread = client.thread()
    turn = does(rig, client, thread, "rm a shut/b")
    sh(rig, "chmod 555 shut")
    _, said = refusal(client, "thread/revert", threadId=thread, beforeTurnId=turn, restoreFiles=True)
    assert "shut/b could not be written" in said and not tree(rig.workspace) and len(client.turns(thread)) == 1
    assert "nothing to redo" in refusal(client, "thread/files/redo", threadId=thread)[1]
    sh(rig, "chmod 755 shut")


@pytest.mark.parametrize(
    ("launch", "cause"),
    [
        ("PATH=/nowhere exec", "git is not installed"),
        ("set -- -c undo.max_files=1 $@; exec", "more than 1 files"),
        ("ulimit -f 2000; exec", "git failed"),
    ],
)
def test_without_snapshots_turns_go_on_with_one_warning_and_patches_still_show(rig, launch, cause):
    write(rig.workspace, {"a": "1\n", "noise": os.urandom(3 << 20)})
    client = start_behind(rig, launch)
    thread = client.thread()
    for name in "bc":
        rig.model.will(patch(f"*** Add File: {name}", "+x"), say("ok"))
        turn = client.turn(thread, "go")
    [warning] = client.events("warning")
    assert cause in warning["message"] and turn["status"] == "completed"
    assert "+++ b/c\n" in client.events("turn/diff/updated")[-1]["diff"]
    said = refusal(client, "thread/files/restore", threadId=thread, beforeTurnId=turn["id"])[1]
    assert "no snapshot" in said and cause in said


def test_snapshots_that_are_elsewhere_or_were_never_taken_are_refused_whole(rig, client):
    thread = client.thread()
    first = does(rig, client, thread, "echo 1 > a")
    client.ask("thread/shellCommand", threadId=thread, command="echo mine > b")
    client.expect("turn/completed")
    assert kinds(restore(client, thread, first, dryRun=True)) == {"a": "delete"}
    shutil.rmtree(rig.home / "appserver/snapshots")
    params = {"threadId": thread, "beforeTurnId": first}
    assert "no snapshot of it on this machine" in refusal(client, "thread/files/restore", **params)[1]
    assert restore(client, thread, does(rig, client, thread, "echo 2 > c"))["applied"]
    assert "no snapshot" in refusal(client, "thread/files/restore", **params)[1]
    assert sorted(tree(rig.workspace)) == ["a", "b"]

    shutil.rmtree(rig.home / "appserver/snapshots")
    for options in {"ephemeral": True}, {"config": {"undo.enabled": False}}:
        turn = does(rig, client, thread := client.thread(**options), "echo 3 >> a")
        assert "no snapshot" in refusal(client, "thread/files/restore", threadId=thread, beforeTurnId=turn)[1]
    assert not client.events("warning") and not list(rig.home.glob("appserver/snapshots/*.git"))


def test_the_turns_diff_shows_commands_from_the_projects_root_and_patches_beyond_the_snapshot(rig, client):
    write(work := rig.workspace / "sub", {"a": "1\n", ".gitignore": "build/\n", "build/x": "1\n"})
    commit_all(rig.workspace)
    seen = threading.Event()
    rig.model.will(
        shell("echo 2 > a; head -c 9999 /dev/zero > zeros"), [seen, *patch("*** Update File: build/x", "+2")]
    )
    turn = client.begin(client.thread(cwd=str(work)), "go")
    client.expect("turn/diff/updated")
    seen.set()
    client.finish(turn["id"])
    first, last = (event["diff"] for event in client.events("turn/diff/updated"))
    assert "+++ b/sub/a\n" in first and "Binary files /dev/null and b/sub/zeros differ" in first
    assert last.startswith(first) and last.endswith("Binary files a/sub/build/x and b/sub/build/x differ\n")


def test_the_first_snapshot_is_taken_while_the_model_answers_and_misses_no_later_edit(rig, client):
    thread, gate = client.thread(), threading.Event()
    write(rig.workspace, {"a": "first"})
    rig.model.will([gate, *call("exec_command", cmd="rm a", login=False)])
    turn = client.begin(thread, "go")["id"]
    assert soon(lambda: list(rig.home.glob("appserver/snapshots/*.git/refs/*/*")))
    write(rig.workspace, {"a": "second"})
    gate.set()
    client.finish(turn)
    assert restore(client, thread, turn)["applied"] and sh(rig, "cat a") == "second"


def test_a_sub_agents_changes_are_its_parents_even_if_it_deletes_the_whole_folder(rig, client):
    def reply(body):
        request = json.loads(body)
        done = outputs(request)
        if b"delegate it" not in body:
            return say("ok") if done else shell('rm -r "$PWD"', login=False)
        if len(done) == 1:
            waiting = {"targets": [json.loads(done[0]["output"])["agent_id"]]}
            return response(function("wait_agent", waiting, namespace="multi_agent_v1"))
        return say("ok") if done else response(function("spawn_agent", {"message": "go"}, namespace="multi_agent_v1"))

    rig.model.default = reply
    write(work := rig.workspace / "work", {"a/b": "mine"})
    turn = client.turn(thread := client.thread(cwd=str(work)), "delegate it")["id"]
    assert not work.exists()
    assert restore(client, thread, turn)["applied"] and (work / "a/b").read_text() == "mine"


def test_a_snapshot_that_hangs_holds_up_neither_an_interrupt_nor_a_shutdown(rig):
    write(rig.root, {"bin/git": f"#!/bin/sh\ntouch {rig.root}/hanging\nwhile [ -d {rig.root} ]; do sleep 0.1; done\n"})
    (rig.root / "bin/git").chmod(0o755)
    client = start_behind(rig, f"PATH={rig.root}/bin:$PATH exec")
    thread = client.thread()
    rig.model.will(shell("touch ran"))
    turn = client.begin(thread, "go")["id"]
    assert soon((rig.root / "hanging").exists)
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    assert client.finish(turn)["status"] == "interrupted"
    client.process.terminate()
    client.process.wait(5)
    assert not tree(rig.workspace)


@pytest.mark.parametrize("mine", [False, True])
def test_the_temporary_file_of_a_killed_redo_is_not_taken_for_the_users(rig, client, mine):
    write(rig.workspace, {"swap": "a file\n"})
    before, thread = tree(rig.workspace), client.thread()
    turn = does(rig, client, thread, "rm swap; mkdir swap; echo new > swap/f")
    restore(client, thread, turn)
    redo(client, thread)
    client.close()
    [rollout] = rig.home.glob("sessions/**/*.jsonl")  # Both are put as a kill in the writing of `swap/f` leaves them.
    lines = rollout.read_text().splitlines(keepends=True)
    last = max(number for number, line in enumerate(lines) if '"state":"unfinished"' in line)
    rollout.write_text("".join(lines[: last + 1]))
    name = json.loads(lines[last])["payload"]["id"].encode().hex()[-12:]
    (rig.workspace / "swap/f").rename(rig.workspace / f"swap/.appserver-{name}.tmp")
    write(rig.workspace, {"swap/mine": "mine\n"} if mine else {})

    client, left = rig.start(), tree(rig.workspace)
    assert restore(client, thread, turn, dryRun=True)["conflicts"] == ["swap"] * mine
    assert tree(rig.workspace) == left
    assert restore(client, thread, turn)["applied"] != mine
    assert tree(rig.workspace) == (left if mine else before)


def test_kills_during_turns_restores_and_redos_lose_nothing(rig):
    assert torture_undo(rig, kills=2, seed=3).total() == 2
