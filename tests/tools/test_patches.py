"""Patches on real files."""

import os
import shutil

import pytest

from appserver.environment import files
from appserver.tools.patch.changes import intents_of, paths_of, plan
from tests.harness.rig import call, response, say
from tests.harness.steps import finished, function, offered, patch, shell, start_behind
from tests.harness.tools import CAUTIOUS, FILES, commit_all, git, perform, write

ADD = "*** Begin Patch\n*** Add File: {}\n+x\n*** End Patch"


def tree(folder):
    """Each entry's mode and contents."""
    paths = (path for path in folder.rglob("*") if ".git" not in path.parts)
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in paths
    }


def test_a_patch_that_cannot_be_applied_whole_changes_nothing(rig, client):
    write(rig.workspace, {"a": "one\n", "b": "two\n", "binary": b"\xff\0\n", "folder/c": ""})
    os.mkfifo(rig.workspace / "pipe")
    before, thread = tree(rig.workspace), client.thread()
    good = ["*** Update File: a", "-one", "+1", "*** Delete File: b", "*** Add File: new/deep/file", "+x"]
    for bad, cause in [
        (["*** Delete File: missing"], "no such file"),
        (["*** Delete File: folder"], "not a regular file"),
        (["*** Update File: pipe", "+x"], "not a regular file"),
        (["*** Update File: binary", "+x"], "binary file"),
        (["*** Add File: ./a", "+x"], "only once"),
        (["*** Add File: " + "n" * 300], "too long"),
    ]:
        assert cause in perform(rig, client, thread, patch(*good, *bad))
    assert not finished(client, "fileChange")
    midway = patch(*good, "*** Add File: new/deep/file/below", "+x")
    assert perform(rig, client, thread, midway).startswith("Nothing was changed")
    assert [item["status"] for item in finished(client, "fileChange")] == ["failed"]
    assert tree(rig.workspace) == before and not client.events("turn/diff/updated")


def test_a_file_that_changes_while_approval_is_sought_is_not_overwritten(rig, client):
    write(rig.workspace, {"a": "one\n"})
    rig.model.will(patch("*** Update File: a", "-one", "+1"))
    turn = client.begin(client.thread(approvalPolicy="untrusted"), "go")
    request = client.expect(FILES)
    write(rig.workspace, {"a": "one\nmine\n"})
    client.write({"id": request["id"], "result": {"decision": "accept"}})
    client.finish(turn["id"])
    assert (rig.workspace / "a").read_text() == "one\nmine\n" and "has changed" in rig.model.saw()


def test_no_path_or_link_leads_a_patch_out_of_the_writable_roots(rig, client):
    outside, workspace = rig.root / "outside", rig.workspace
    write(outside, {"file": "safe\n"})
    write(workspace, {"mine": "a\n", ".git/config": "safe\n", "settings/config.toml": ""})
    links = {
        "dir": outside,
        "file": outside / "file",
        "dangling": outside / "new",
        "repo": ".git",
        ".codex": "settings",
    }
    for name, target in links.items():
        (workspace / name).symlink_to(target)
    os.link(outside / "file", workspace / "hard")
    before, thread = (tree(outside), tree(workspace)), client.thread(sandbox="workspace-write")
    paths = [
        "../outside/new",
        f"{outside}/new",
        "dir/new",
        "file",
        "dangling",
        "repo/config",
        ".agents/x",
        "settings/x",
    ]
    for body in [
        *([f"*** Add File: {path}", "+x"] for path in paths),
        ["*** Delete File: dir/file"],
        ["*** Delete File: .codex"],
        ["*** Update File: mine", "*** Move to: dir/new", "+x"],
    ]:
        assert perform(rig, client, thread, patch(*body)).startswith("Refused"), body
    assert (tree(outside), tree(workspace)) == before
    assert "Success" in perform(rig, client, thread, patch("*** Update File: hard", "+x", "*** Delete File: file"))
    assert tree(outside) == before[0]


def test_git_apply_turns_the_old_tree_into_the_new_by_the_diff_of_a_turn(rig, client):
    given = {"run": "a\r\nb\r\n", "bare": "a", "old name": "1\n2\n", "gone": "x\n", "empty": "", "blob": b"\xff\0"}
    write(work := rig.workspace / "sub", given | {"same": "s\n", "under": "u\n", "over": "o\n"})
    (work / "run").chmod(0o750)
    (work / "over").chmod(0o755)
    (work / "link").symlink_to("same")
    commit_all(rig.workspace)
    shutil.copytree(rig.workspace, copy := rig.root / "copy", symlinks=True)
    rig.model.will(
        patch("*** Update File: run", " a", "-b", "+c", "*** Update File: bare", "+b", "*** Add File: blank"),
        patch("*** Update File: old name", "*** Move to: halfway", "-2", "+3", "*** Add File: brief", "+x"),
        patch("*** Update File: halfway", "*** Move to: néw/na me", "+4", "*** Delete File: brief"),
        patch(*(f"*** Delete File: {name}" for name in ("gone", "empty", "blob", "link"))),
        patch('*** Add File: a"b\tc', "+x", "*** Update File: over", "*** Move to: under", " o"),
        say("ok"),
    )
    client.turn(thread := client.thread(cwd=str(work)), "go")
    assert (work / "run").read_bytes() == b"a\r\nc\r\n" and (work / "run").stat().st_mode & 0o777 == 0o750
    diff = client.events("turn/diff/updated")[-1]["diff"]
    assert "rename from sub/old name\nrename to sub/néw/na me\n" in diff and "brief" not in diff
    git(copy, "apply", stdin=diff.encode())
    for folder in (copy, rig.workspace):
        git(folder, "add", "-A")
    assert git(copy, "write-tree") == git(rig.workspace, "write-tree")

    rig.model.will(patch("*** Update File: same", "-s", "+t"), patch("*** Update File: same", "-t", "+s"))
    client.turn(thread, "go")
    assert client.events("turn/diff/updated")[-1]["diff"] == ""


def test_a_patch_runs_after_the_calls_before_it_and_before_those_after(rig, client):
    edit = "*** Begin Patch\n*** Update File: f\n-a\n+b\n*** End Patch"
    calls = [("exec_command", {"cmd": "sleep 0.1; echo a > f"}), ("apply_patch", {"input": edit})]
    reply = response(*(function(*one) for one in [*calls, ("exec_command", {"cmd": "cat f"})]))
    assert perform(rig, client, client.thread(config={"edit_tools": "patch"}), reply).endswith("Output:\nb\n")
    assert offered(rig.model.requests[0])["apply_patch"]["parameters"]["required"] == ["input"]


def test_a_script_can_call_apply_patch_in_any_form_and_stays_in_its_sandbox(rig, client):
    thread = client.thread(sandbox="workspace-write")
    heredocs = "".join(f"apply_patch <<'EOF'\n{ADD.format(name)}\nEOF\n" for name in "ab")
    assert perform(rig, client, thread, shell(heredocs)).endswith("A b\n")
    forms = f"mkdir d && cd d && applypatch '{ADD.format('c')}' && echo '{ADD.format('e')}' | apply_patch && cat c e"
    assert perform(rig, client, thread, shell(forms)).endswith("A e\nx\nx\n")
    said = perform(rig, client, thread, shell(f"apply_patch '{ADD.format('../out')}'"))
    assert "exited with code 1" in said and "Read-only file system" in said and not (rig.root / "out").exists()
    assert (rig.workspace / "a").exists() and "python" not in finished(client, "commandExecution")[0]["command"]

    perform(rig, client, thread, shell(f"cd d && apply_patch <<'EOF'\n{ADD.format('f')}\nEOF"))
    assert finished(client, "fileChange")[0]["changes"][0]["path"] == str(rig.workspace / "d" / "f")
    perform(rig, client, thread, shell(f"cd a\\ b && apply_patch <<\\END-1\n{ADD.format('h')}\nEND-1"))
    assert finished(client, "fileChange")[1]["changes"][0]["path"] == str(rig.workspace / "a b" / "h")
    assert perform(rig, client, thread, shell(f"echo '{ADD.format('i')}' | sh -c 'env apply_patch'")).endswith("A i\n")
    assert "not a command" in perform(rig, client, thread, call("exec_command", cmd=ADD.format("g")))


def test_a_file_that_cannot_be_replaced_is_written_in_place_and_a_read_only_one_is_left(rig):
    work = rig.workspace
    write(rig.root, {"mounted": "one\n"})
    write(work, {"mounted": "", "shut/long": "one\ntwo\n", "shut/linked": "one\n", "fixed": "one\n"})
    os.link(work / "shut/linked", rig.root / "elsewhere")
    (work / "shut").chmod(0o555)
    (work / "fixed").chmod(0o444)
    client = start_behind(rig, f"exec bwrap --dev-bind / / --cap-drop ALL --bind {rig.root}/mounted {work}/mounted")
    thread = client.thread()
    both = patch("*** Update File: mounted", "+two", "*** Update File: shut/long", "-two")
    assert "Success" in perform(rig, client, thread, both)
    assert "hard links" in perform(rig, client, thread, patch("*** Update File: shut/linked", "+two"))
    for body in ["*** Delete File: fixed"], ["*** Add File: fixed", "+x"]:
        assert "read-only" in perform(rig, client, thread, patch(*body))
    (work / "shut").chmod(0o755)
    assert (rig.root / "mounted").read_text() == "one\ntwo\n"
    assert {(work / name).read_text() for name in ("shut/long", "shut/linked", "fixed")} == {"one\n"}
    assert not list(work.rglob("*.tmp"))


def test_a_folder_whose_name_is_not_utf_8_can_be_asked_about_and_diffed(rig, client):
    os.mkdir(latin_1 := os.fsencode(rig.workspace) + b"/caf\xe9")
    os.symlink(latin_1, rig.workspace / "menu")
    said = perform(rig, client, client.thread(**CAUTIOUS), patch("*** Add File: menu/a", "+x"), "accept", method=FILES)
    assert "Success" in said and "caf\ufffd/a" in client.events(FILES)[0]["reason"]
    assert '+++ "b/caf\\351/a"' in client.events("turn/diff/updated")[-1]["diff"]


def ignore_case(monkeypatch, folder):
    """Make one folder find its entries in any case, as macOS's usual volume does."""

    def folding(call):
        def folded(path, *arguments, **options):
            above, name = os.path.split(path)
            name = next((entry for entry in os.listdir(folder) if entry.lower() == name.lower()), name)
            return call(os.path.join(above, name), *arguments, **options)

        return folded

    for name in "lstat", "open", "access", "unlink", "rename":
        monkeypatch.setattr(os, name, folding(getattr(os, name)))


@pytest.mark.parametrize("ignores_case", [True, False])
def test_a_move_may_change_only_the_case_of_a_name(tmp_path, monkeypatch, ignores_case):
    def apply(*more):
        move = ["*** Update File: Foo.py", "*** Move to: foo.py", "-a", "+b"]
        intents = intents_of("\n".join(["*** Begin Patch", *move, *more, "*** End Patch"]))
        with monkeypatch.context() as patching:
            if ignores_case:
                ignore_case(patching, tmp_path)
            found = files.read(paths_of(intents), None, str(tmp_path))
            files.write([edit for change in plan(intents, found, lambda file: True) for edit in change.edits])

    write(tmp_path, {"Foo.py": "a\n"})
    with pytest.raises(OSError, match="Nothing was changed"):
        apply("*** Add File: new", "*** Add File: new/below")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"Foo.py": "a\n"}
    apply()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"foo.py": "b\n"}
