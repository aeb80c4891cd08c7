"""`fuzzyFileSearch`."""

from tests.support.steps import refusal
from tests.support.tools import write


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
