"""What the user has closed stays closed: after an approval, under another mode, and in a terminal that is open."""

from tests.harness.steps import shell
from tests.harness.tools import escalated, git, perform, session_id, type_in, write

HIDING = {
    "default_permissions": "mine",
    "permissions.mine": {"extends": ":workspace", "filesystem": {"a.env": "deny", "**/*.key": "deny"}},
}
SECRETS = {"a.env": "private", "deep/b.key": "private", "notes": "public"}
READ = "cat a.env deep/b.key notes"


def saw_only_what_is_public(output):
    return "public" in output and "private" not in output


def test_a_command_that_is_let_out_of_the_sandbox_can_do_all_but_read_what_is_hidden(rig, client):
    write(rig.workspace, SECRETS)
    git(rig.workspace, "init")
    write(rig.home, {"rules/mine.rules": 'prefix_rule(pattern=[["cat", "touch"]])'})
    thread = client.thread(config=HIDING, approvalPolicy="on-request")
    assert saw_only_what_is_public(perform(rig, client, thread, shell(f"touch ../allowed .git/allowed; {READ}")))
    approved = escalated(f"echo > ../approved; mkdir .agents; {READ}")
    assert saw_only_what_is_public(perform(rig, client, thread, approved, "accept"))
    for name in ("../allowed", ".git/allowed", "../approved", ".agents"):
        assert (rig.workspace / name).exists()


def test_a_profile_that_lists_what_may_be_read_holds_outside_the_sandbox_too(rig, client):
    write(rig.root, {"beside": "private", "workspace/notes": "public"})
    listing = {"filesystem": {":minimal": "read", ":workspace_roots": "write"}}
    thread = client.thread(permissions="mine", config={"permissions.mine": listing}, approvalPolicy="on-request")
    assert saw_only_what_is_public(perform(rig, client, thread, escalated("cat ../beside notes"), "accept"))


def test_a_mode_keeps_what_the_configured_profile_hides(rig, client):
    write(rig.workspace, SECRETS)
    for mode in ("read-only", "workspace-write"):
        thread = client.thread(config=HIDING, sandbox=mode)
        assert saw_only_what_is_public(perform(rig, client, thread, shell(READ)))
    assert "private" in perform(rig, client, thread, shell(READ), sandboxPolicy={"type": "dangerFullAccess"})
    assert saw_only_what_is_public(perform(rig, client, thread, shell(READ), sandboxPolicy={"type": "readOnly"}))

    proxied = HIDING | {"permissions.mine.network": {"enabled": True, "domains": {"example.invalid": "allow"}}}
    thread = client.thread(config=proxied, sandbox="read-only")
    assert saw_only_what_is_public(perform(rig, client, thread, shell(READ)))


def test_a_terminal_that_is_wider_than_the_threads_sandbox_takes_no_typing_unasked(rig, client):
    for mode, later, allowed in [
        ("danger-full-access", "workspaceWrite", False),
        ("workspace-write", "readOnly", False),
        ("read-only", "workspaceWrite", True),
    ]:
        thread = client.thread(sandbox=mode)
        session = session_id(perform(rig, client, thread, shell("cat", tty=True, yield_time_ms=250)))
        said = perform(rig, client, thread, type_in(session, "typed\n"), sandboxPolicy={"type": later})
        assert ("Refused" not in said) == allowed, mode
