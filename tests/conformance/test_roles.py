"""Roles choose for a sub-agent, and narrow what it may do."""

import json

import pytest

from tests.harness.delegating import agent, first_child, play
from tests.harness.rig import say
from tests.harness.setups import ROLE, one_turn, warnings
from tests.harness.steps import PATCHING_MODEL, outputs, shell
from tests.harness.tools import with_env, write


def delegate(rig, step=None, role="reader", **params):
    """Runs a child to its end, and returns the first request that it made, if it started."""

    def wait(request):
        started = "agent_id" in outputs(request)[0]["output"]
        return agent("wait_agent", targets=[first_child(request)]) if started else say("no child")

    spawn = agent("spawn_agent", message="errand", **({"agent_type": role} if role else {}))
    play(rig, delegate=[spawn, wait], errand=[step] if step else [])
    one_turn(rig, "delegate", **params)
    return next((request for request in rig.model.requests if '"text": "errand"' in json.dumps(request["input"])), None)


def test_roles_are_found_in_subfolders(rig):
    write(rig.home, {"agents/team/reader.toml": ROLE})
    assert "words-of-the-role" in json.dumps(delegate(rig))


def test_children_get_the_default_model_and_effort_for_sub_agents(rig):
    rig.configure(tables=f'[agents]\ndefault_subagent_model = "{PATCHING_MODEL}"')
    assert delegate(rig, role=None)["model"] == PATCHING_MODEL


def test_a_role_whose_file_cannot_be_read_is_reported(rig):
    rig.configure(tables='[agents.mapper]\ndescription = "Maps."\nconfig_file = "elsewhere/mapper.toml"')
    assert "mapper" in warnings(one_turn(rig))


@pytest.mark.beyond
def test_a_read_only_role_cannot_write(rig):
    write(rig.home, {"agents/reader.toml": ROLE + 'sandbox_mode = "read-only"\n'})
    assert delegate(rig, shell("touch made"), sandbox="workspace-write")
    assert not (rig.workspace / "made").exists()


def test_a_role_can_take_the_shell_away(rig):
    write(rig.home, {"agents/reader.toml": ROLE + "[features]\nshell_tool = false\n"})
    assert delegate(rig, shell("touch made"))
    assert not (rig.workspace / "made").exists()


@pytest.mark.beyond
def test_a_role_opens_no_credential_that_is_closed_to_its_parent(rig, monkeypatch):
    with_env(rig, monkeypatch, ANTHROPIC_API_KEY="sk-made-up-00000000")
    write(rig.root, {".kube/config": "text"})
    wider = """default_permissions = "wide"
        permissions.wide = {extends = ":workspace", filesystem = {"~/.kube" = "write"}}
        shell_environment_policy.include_only = ["*", "ANTHROPIC_API_KEY"]"""
    write(rig.home, {"agents/reader.toml": ROLE + wider})
    script = 'touch ran; grep text ~/.kube/config && touch file; test "$ANTHROPIC_API_KEY" && touch variable'
    assert delegate(rig, shell(script), sandbox="workspace-write")
    assert [path.name for path in rig.workspace.iterdir()] == ["ran"]
