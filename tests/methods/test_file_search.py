"""`fuzzyFileSearch`."""

import os
import random
import subprocess

from appserver.support.ignore_rules import walk
from tests.harness.steps import refusal
from tests.harness.tools import git, write


def test_search_obeys_nested_ignore_files_and_ranks_names_first(rig, client):
    names = ["a.log", "sub/keep.log", "sub/b.log", ".hidden/log", ".git/log", "l/o/g", "İ/log"]
    write(rig.workspace, dict.fromkeys(names, "") | {".gitignore": "\ufeff*.log\r\n", "sub/.gitignore": "!keep.log"})
    (rig.workspace / "loop").symlink_to(".")

    def search(query, *roots):
        return client.ask("fuzzyFileSearch", query=query, roots=roots or [str(rig.workspace)])["files"]

    found = search("LOG")
    assert [file["path"] for file in found] == ["İ/log", ".hidden/log", "sub/keep.log", "l/o/g"]
    assert {"".join(file["path"][index] for index in file["indices"]) for file in found} == {"log"}
    assert [file["path"] for file in search("log sub")] == ["sub/keep.log"]
    assert search(" ") == search("log", "/missing", "a\0") == []
    write(rig.workspace, {f"many/{number}": "" for number in range(60)})
    assert len(search("many")) == 50


def test_a_session_reports_on_its_latest_query_until_it_is_stopped(rig, client):
    write(rig.workspace, {"apple": "", "apricot": ""})
    client.ask("fuzzyFileSearch/sessionStart", sessionId="s", roots=[str(rig.workspace)])
    asked = [client.send("fuzzyFileSearch/sessionUpdate", sessionId="s", query=query) for query in ("a", "ap", "apr")]
    assert [client.result(request) for request in asked] == [{}] * 3
    client.ask("fuzzyFileSearch/sessionStop", sessionId="s")
    last = client.events("fuzzyFileSearch/sessionUpdated")[-1]
    assert (last["query"], [file["path"] for file in last["files"]]) == ("apr", ["apricot"])
    assert client.events("fuzzyFileSearch/sessionCompleted")
    assert "not found" in refusal(client, "fuzzyFileSearch/sessionUpdate", sessionId="s", query="a")[1]


def test_any_name_that_json_can_carry_is_found_and_the_best_of_thousands_comes_first(rig, client):
    odd = ["note\u202fAM", "note\nline", "note[1]"]
    crowd = [f"n/o/t/e{number}" for number in range(1500)]
    write(rig.workspace, dict.fromkeys([*odd, *crowd, "z/z/z/z/note", os.fsdecode(b"note\xe9/note")], ""))
    os.mkfifo(rig.workspace / ".gitignore")
    asked = {"roots": [str(rig.workspace)], "cancellationToken": "typing"}
    superseded = client.send("fuzzyFileSearch", query="n", **asked)
    found = client.ask("fuzzyFileSearch", query="note", **asked)["files"]
    assert {file["path"] for file in found[:4]} == {*odd, "z/z/z/z/note"}
    assert len(client.result(superseded)["files"]) in (0, 50)


def files_under(root, **limit):
    tree = walk(str(root), lambda: None, **limit)
    return {folder + name for folder, names in tree.names.items() for name in names} - tree.folders, tree.whole


def test_a_walk_that_reaches_its_limit_says_so(tmp_path):
    write(tmp_path, dict.fromkeys(["a", "b", "deep/c"], ""))
    assert files_under(tmp_path, limit=2) == ({"a", "b"}, False)
    assert files_under(tmp_path) == ({"a", "b", "deep/c"}, True)


def test_random_ignore_files_hide_what_git_hides(tmp_path):
    names = ["a", "b.c", "x.log", "#h", "!n", "s ", "*"]
    paths = [folder + name for folder in ("", "d/", "d/e/", "e.c/", "e.c/d/", "d/e/d/") for name in names]
    write(tmp_path, dict.fromkeys(paths, ""))
    git(tmp_path, "init", "-q")
    segments = ["a", "d", "e", "*", "**", "*.c", "*.lo?", "[ab]*", "[^a]", "[!d]", "?.c", "e.c", "x.*"]
    segments += ["\\#h", "\\!n", "\\*", "#h", "s\\ ", "a  "]
    chance = random.Random(7)

    def pattern():
        body = "/".join(chance.choices(segments, k=chance.choice([1, 1, 2, 3])))
        return chance.choice(["", "", "!"]) + chance.choice(["", "", "/"]) + body + chance.choice(["", "", "/"])

    for _ in range(150):
        rules = {
            file: "\n".join(pattern() for _ in range(5)) for file in (".gitignore", "d/.gitignore", ".git/info/exclude")
        }
        write(tmp_path, rules)
        command = ["git", "-c", "core.excludesFile=/dev/null", "ls-files", "-oz", "--exclude-standard"]
        kept = set(subprocess.check_output(command, cwd=tmp_path, text=True).split("\0")[:-1])
        assert files_under(tmp_path)[0] == kept, rules
        if below := {path.removeprefix("d/e/") for path in kept if path.startswith("d/e/")}:
            assert files_under(tmp_path / "d" / "e")[0] == below, rules
