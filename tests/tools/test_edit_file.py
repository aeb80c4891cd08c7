"""`edit_file` and `write_file`, which stand on all that a patch does."""

from tests.harness.hooking import RECORD, hook, install, payloads, specific
from tests.harness.rig import call
from tests.harness.steps import finished
from tests.harness.tools import CAUTIOUS, FILES, perform, with_env, write


def test_a_write_adds_or_updates_under_the_sandbox_and_approvals_of_a_patch(rig, client):
    thread = client.thread(sandbox="workspace-write")
    assert perform(rig, client, thread, call("write_file", path="a/b", content="1\r\n2")).endswith("A a/b\n")
    assert perform(rig, client, thread, call("write_file", file_path="a/b", content="1\r\n3")).endswith("M a/b\n")
    assert (rig.workspace / "a/b").read_bytes() == b"1\r\n3"
    assert [item["changes"][0]["kind"]["type"] for item in finished(client, "fileChange")] == ["add", "update"]
    for path, cause in ("../out", "Refused"), (".git/config", "Refused"), ("a\nb", "line break"), ("a", "regular file"):
        assert cause in perform(rig, client, thread, call("write_file", path=path, content=""))
    edit = call("edit_file", path="a/b", old_text="3", new_text="4")
    assert "declined" in perform(rig, client, client.thread(**CAUTIOUS), edit, "decline", method=FILES)
    assert (rig.workspace / "a/b").read_bytes() == b"1\r\n3"


def test_a_hook_written_for_patches_reads_and_rewrites_an_edit_as_a_patch(rig):
    def rewriting(word, **updated):
        answer = specific("PreToolUse", permissionDecision="allow", updatedInput=updated)
        return hook(f"if grep -q {word}; then {answer}; fi", "Edit")

    def framed(body):
        return f"*** Begin Patch\n{body}\n*** End Patch"

    rewriters = [
        rewriting("first", command=framed("*** Update File: f\n-b\n+patched")),
        rewriting("second", new_text="field"),
        rewriting("third", command=framed("*** Delete File: f")),
    ]
    client = install(rig, PreToolUse=[hook(RECORD, "edit_file"), *rewriters])
    write(rig.workspace, {"f": "x\nb\n"})
    thread = client.thread()
    perform(rig, client, thread, call("edit_file", path="f", old_string="x", new_string="first"))
    perform(rig, client, thread, call("edit_file", path="f", old_text="x", new_text="second"))
    assert "a hook rewrote" in perform(rig, client, thread, call("write_file", path="f", content="third"))
    assert (rig.workspace / "f").read_text() == "field\npatched\n"
    seen = payloads(rig)[0]
    assert seen["tool_name"] == "apply_patch"
    assert seen["tool_input"]["command"] == framed("*** Update File: f\n@@\n-x\n+first")


def test_the_providers_key_is_neither_shown_nor_overwritten_by_its_mask(rig, monkeypatch):
    key = "sk-made-up-for-this-test"
    with_env(rig, monkeypatch, RIG_KEY=key)
    rig.configure(tables='env_key = "RIG_KEY"')
    write(rig.workspace, {".env": f"KEY={key}\nPORT=1\n"})
    client = rig.start()
    thread = client.ask("thread/start")["thread"]
    said = perform(rig, client, thread["id"], call("write_file", path=".env", content="KEY=[redacted]\nPORT=2\n"))
    assert "hides a key" in said
    perform(rig, client, thread["id"], call("edit_file", path=".env", old_text="PORT=1", new_text="PORT=2"))
    assert (rig.workspace / ".env").read_text() == f"KEY={key}\nPORT=2\n"
    assert " KEY=[redacted]\n" in finished(client, "fileChange")[0]["changes"][0]["diff"]
    for diff in client.events("turn/diff/updated")[-1], client.ask("thread/files/diff", threadId=thread["id"]):
        assert " KEY=[redacted]\n" in diff["diff"]
    assert " KEY=[redacted]\n" in rig.start().ask("thread/files/diff", threadId=thread["id"])["diff"]
    with open(thread["path"]) as rollout:
        assert key not in rollout.read()
