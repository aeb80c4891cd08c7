"""`environments` and `runtimeWorkspaceRoots` hold until a client changes them."""

from tests.harness.sandboxes import succeeding
from tests.harness.steps import fork, offered, patch, refusal, restart, shell, talk
from tests.harness.tools import perform, write


def test_a_thread_with_no_environment_keeps_off_this_machine_until_it_is_given_one(rig, client):
    thread, _ = talk(client, "go", environments=[])
    assert not offered(rig.model.requests[-1]).keys() & {"exec_command", "write_stdin", "apply_patch", "view_image"}
    client = restart(rig, client)
    resumed = client.ask("thread/resume", threadId=thread, sandbox="danger-full-access")
    assert resumed["runtimeWorkspaceRoots"] == []
    for one in (thread, fork(client, thread)):
        for reply in (shell("touch made"), patch("*** Add File: made", "+x")):
            perform(rig, client, one, reply, cwd=str(rig.workspace))
    refusal(client, "thread/shellCommand", threadId=thread, command="touch made")
    local = {"environmentId": "local", "cwd": str(rig.home)}
    for wrong in ([local, local], [local | {"environmentId": "far"}], [local | {"cwd": "relative"}]):
        refusal(client, "turn/start", threadId=thread, input=[], environments=wrong)
    assert not list(rig.workspace.iterdir())
    perform(rig, client, thread, shell("touch made"), environments=[local])
    assert (rig.home / "made").exists()


def test_workspace_roots_outlast_policies_restarts_and_forks_and_follow_cwd(rig, client):
    write(rig.root, {"a/file": "", "b/file": ""})
    here, a, b = str(rig.workspace), str(rig.root / "a"), str(rig.root / "b")

    def writable(thread, **params):
        attempts = [f"mkdir -p {folder}/made && touch {folder}/made/x" for folder in (here, a, b, f"{a}/.git")]
        return [
            attempt.split()[2].removesuffix("/made") for attempt in succeeding(rig, client, thread, attempts, **params)
        ]

    assert "absolute" in refusal(client, "thread/start", runtimeWorkspaceRoots=["a"])[1]
    thread = client.thread(sandbox="read-only", runtimeWorkspaceRoots=[here, a, a + "/"])
    assert writable(thread) == []
    assert writable(thread, sandboxPolicy={"type": "workspaceWrite"}) == [here, a]
    assert writable(thread, cwd=b) == [a, b]
    client = restart(rig, client)
    forked = client.ask("thread/fork", threadId=thread)
    assert (forked["runtimeWorkspaceRoots"], forked["sandbox"]["writableRoots"]) == ([b, a], [a])
    assert client.ask("thread/resume", threadId=thread, runtimeWorkspaceRoots=[a])["runtimeWorkspaceRoots"] == [a]
    assert writable(thread) == [a]
    assert writable(thread, runtimeWorkspaceRoots=[]) == []
    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread)
    assert writable(thread) == []
    assert writable(thread, environments=[{"environmentId": "local", "cwd": here}]) == [here]


def test_a_working_folder_that_is_gone_is_named_as_the_cause(rig, client):
    rig.workspace.rmdir()
    assert "no longer exists" in refusal(client, "thread/start")[1]
    assert client.ask("thread/start", cwd=str(rig.root))["cwd"] == str(rig.root)
