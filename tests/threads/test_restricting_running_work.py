"""A restriction reaches work that began before it: a running turn, an open sub-agent and a stored thread."""

import pytest

from tests.harness.delegating import agent, first_child, play, spawn, wait
from tests.harness.rig import say, text
from tests.harness.setups import add_skill
from tests.harness.steps import hold, offered, shell, talk
from tests.harness.tools import write

NARROWING = pytest.mark.parametrize("params", [{"sandboxPolicy": {"type": "readOnly"}}, {"environments": []}])


@NARROWING
def test_a_prompt_that_joins_a_running_turn_brings_its_restriction_along(rig, client, params):
    thread = client.thread()
    turn, gate = hold(rig, client, thread)
    rig.model.will(shell("touch made"), say("done"))
    assert client.begin(thread, "only look", model="another", **params)["id"] == turn
    gate.set()
    assert client.finish(turn)["status"] == "completed"
    assert not (rig.workspace / "made").exists()
    assert rig.model.requests[-1]["model"] == "scripted"
    assert "write nowhere" in rig.model.saw() or "exec_command" not in offered(rig.model.requests[-1])


@NARROWING
def test_a_narrowed_parent_cannot_work_through_an_earlier_child(rig, client, params):
    def send(request):
        return agent("send_input", target=first_child(request), message="more")

    play(rig, one=[spawn("errand"), wait], errand=[shell("touch first")], two=[send, wait], more=[shell("touch made")])
    thread, _ = talk(client, "one")
    client.turn(thread, "two", **params)
    assert sorted(path.name for path in rig.workspace.iterdir()) == ["first"]
    assert any('"more"' in rig.model.saw(index) for index in range(len(rig.model.requests)))


def test_launch_flags_narrow_a_stored_thread_and_never_widen_it(rig, client):
    wide, _ = talk(client, "hello")
    chosen, _ = talk(client, "hello")
    narrow, _ = talk(client, "hello", sandbox="read-only")
    rooted, _ = talk(
        client, "hello", sandbox="workspace-write", config={"sandbox_workspace_write.network_access": True}
    )
    client.close()
    client = rig.start("-c", 'sandbox_mode="workspace-write"', "-c", 'approval_policy="on-request"')
    for method in ("thread/fork", "thread/resume"):
        opened = client.ask(method, threadId=wide)
        assert (opened["sandbox"]["type"], opened["approvalPolicy"]) == ("workspaceWrite", "on-request")
    assert client.ask("thread/resume", threadId=narrow)["sandbox"]["type"] == "readOnly"
    assert client.ask("thread/resume", threadId=rooted)["sandbox"]["networkAccess"]
    opened = client.ask("thread/resume", threadId=chosen, sandbox="danger-full-access", approvalPolicy="never")
    assert (opened["sandbox"]["type"], opened["approvalPolicy"]) == ("dangerFullAccess", "never")


def test_joining_a_thread_with_a_config_keeps_the_one_that_it_has(rig, client):
    thread, _ = talk(client, "hello", config={"features.shell_tool": False})
    client.ask("thread/resume", threadId=thread, config={"features": {"view_image": False}})
    client.turn(thread, "again")
    assert not {"exec_command", "view_image"} & offered(rig.model.requests[-1]).keys()
    client.ask("thread/resume", threadId=thread, config={"features.shell_tool": True})
    client.turn(thread, "again")
    assert "exec_command" in offered(rig.model.requests[-1])


def test_a_clients_command_keeps_what_the_configured_profile_hides(rig):
    write(rig.workspace, {"a.env": "private", "notes": "public"})
    rig.configure(top='default_permissions = "mine"', tables='[permissions.mine.filesystem]\n"a.env" = "deny"')
    ran = rig.start().ask("command/exec", command=["cat", "a.env", "notes"], sandboxPolicy={"type": "readOnly"})
    assert ran["stdout"] == "public"


def test_a_skill_that_is_switched_off_is_not_sent_by_its_path_either(rig, client):
    add_skill(rig.home / "skills", "deploy")
    thread = client.thread()
    client.ask("skills/config/write", name="deploy", enabled=False)
    skill = {"type": "skill", "name": "deploy", "path": str(rig.home / "skills/deploy/SKILL.md")}
    client.finish(client.ask("turn/start", threadId=thread, input=[*text("go"), skill])["turn"]["id"])
    assert "steps-of-deploy" not in rig.model.saw()
