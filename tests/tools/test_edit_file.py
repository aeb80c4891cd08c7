"""`edit_file` and `write_file`, which stand on all that a patch does."""

from tests.harness.hooking import RECORD, hook, install, payloads, specific
from tests.harness.rig import call, response
from tests.harness.steps import finished, function, patch, restart, shell
from tests.harness.tools import CAUTIOUS, FILES, perform, with_env, write


def test_a_write_adds_or_updates_under_the_sandbox_and_approvals_of_a_patch(rig, client):
    thread = client.thread(sandbox="workspace-write")
    assert perform(rig, client, thread, call("write_file", path="a/b", content="1\r\n2")).endswith("A a/b\n")
    assert perform(rig, client, thread, call("write_file", file_path="a/b", content="1\r\n3")).count("\nM a/b\n")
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


def test_a_whole_write_needs_the_model_to_have_seen_every_change(rig, client):
    write(rig.workspace, {"f": "before the thread\n", "other": "moved\n"})
    thread = client.thread()

    def goes_through(content):
        said = perform(rig, client, thread, call("write_file", path="f", content=content))
        assert ((rig.workspace / "f").read_text() == content) != ("not seen" in said)
        return "not seen" not in said

    assert goes_through("alpha\n") and goes_through("alpha\nbeta\n")
    perform(rig, client, thread, call("edit_file", path="f", old_text="beta", new_text="gamma"))
    assert goes_through("alpha\nbeta\n")
    write(rig.workspace, {"f": "alpha\n"})  # The user takes a line out.
    assert not goes_through("alpha\nbeta\ndelta\n") and not goes_through("alpha\nbeta\ndelta\n")

    mine = "".join(f"line {n}.\n" for n in range(20))
    write(rig.workspace, {"f": mine})
    together = response(function("read_file", {"path": "f"}), function("write_file", {"path": "f", "content": "x"}))
    assert "not seen" in perform(rig, client, thread, together)
    assert goes_through("read\n")

    write(rig.workspace, {"f": mine + "more\n"})
    for glance in shell("wc f; head -3 f"), call("edit_file", path="f", old_text="line 3.", new_text="three"):
        perform(rig, client, thread, glance)
        assert not goes_through("glanced\n")
    for body in ["*** Add File: f", "+x"], ["*** Update File: other", "*** Move to: f", " moved"]:
        assert "not seen" in perform(rig, client, thread, patch(*body))
    perform(rig, client, thread, shell("cat -n ?"))
    assert goes_through("seen in a command\n")
    perform(rig, client, thread, shell("echo its own words > f"))
    assert goes_through("again\n")

    client = restart(rig, client)
    write(rig.workspace, {"f": "saved while no server ran\n"})
    client.ask("thread/resume", threadId=thread)
    assert not goes_through("lost\n")
