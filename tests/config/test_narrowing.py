"""A child gets what both its parent and its role allow."""

import json

import pytest

from appserver.config.roles import find_roles, roles_of
from appserver.config.thread_settings import opening_settings
from appserver.protocol.errors import RpcError
from appserver.protocol.threads import OpenParams
from appserver.threads.subagent_config import for_child, within_limits
from tests.harness.tools import granular

WIDE = 'sandbox_mode = "danger-full-access"\n'
SERVER = '[mcp_servers.a]\ncommand = "a"\n'


@pytest.fixture
def parent(configured):
    def load(own, role, **params):
        config = configured({"home/config.toml": own, "home/agents/team/r.toml": role})
        return config, opening_settings(config, OpenParams.parse(params), {})

    return load


@pytest.fixture
def child(parent):
    return lambda own, role, **params: for_child(*parent(own, role, **params), "r", None, None)


def test_a_role_cannot_widen_anything(parent):
    own = """
        sandbox_mode = "read-only"
        approval_policy = "never"
        web_search = "cached"
        max_turn_requests = 5
        allow_login_shell = false
        features.shell_tool = false
        agents.max_depth = 1
        skills.config = [{ name = "s", enabled = false }]
        [mcp_servers.a]
        command = "a"
        enabled = false
        enabled_tools = ["x"]
        default_tools_approval_mode = "prompt"
    """
    role = """
        sandbox_mode = "danger-full-access"
        approval_policy = "on-request"
        approvals_reviewer = "auto_review"
        web_search = "live"
        max_turn_requests = 50
        allow_login_shell = true
        bypass_hook_trust = true
        features = { shell_tool = true, hooks = false, default_mode_request_user_input = true }
        tools.update_plan.enabled = true
        agents.max_depth = 9
        skills.config = [{ name = "s", enabled = true }]
        [mcp_servers]
        a = { command = "b", enabled = true, enabled_tools = ["x", "y"], default_tools_approval_mode = "approve" }
        new = { command = "c", env.KEY = "s3cret" }
    """
    config, settings = parent(own, role)
    made = for_child(config, settings, "r", None, None)
    assert (made.config.values.model_dump(), made.settings) == (config.values.model_dump(), settings)
    assert "s3cret" not in json.dumps(made.config.role_limits)
    assert [warning.split("`")[1] for warning in roles_of(config).warnings] == ["bypass_hook_trust", "new"]


def test_a_role_takes_tools_away(child):
    role = """
        web_search = "disabled"
        max_turn_tokens = 7
        features.view_image = false
        shell_environment_policy = { inherit = "core", exclude = ["AWS_*"] }
        mcp_servers.a = { disabled_tools = ["x"], default_tools_approval_mode = "prompt" }
    """
    values = child(SERVER + 'tools.y.approval_mode = "approve"', role).config.values
    assert (values.web_search, values.max_turn_tokens, values.feature("view_image")) == ("disabled", 7, False)
    assert (values.shell_environment_policy.inherit, values.shell_environment_policy.exclude) == ("core", ["AWS_*"])
    server = values.mcp_servers["a"]
    assert (server.command, server.disabled_tools, server.tools["y"].approval_mode) == ("a", ["x"], "prompt")


@pytest.mark.parametrize(
    ("own", "role", "expected"),
    [
        (WIDE, 'sandbox_mode = "workspace-write"', ("workspaceWrite", False)),
        (WIDE, 'default_permissions = "p"\npermissions.p.network.enabled = true', ("readOnly", True)),
        (
            'sandbox_mode = "workspace-write"\nsandbox_workspace_write.network_access = true',
            "sandbox_workspace_write.network_access = false",
            ("workspaceWrite", False),
        ),
        (
            'sandbox_mode = "workspace-write"',
            "sandbox_workspace_write.network_access = true",
            ("workspaceWrite", False),
        ),
    ],
)
def test_a_role_narrows_the_sandbox(child, own, role, expected):
    permissions = child(own, role).settings.permissions
    assert (permissions.policy["type"], permissions.network) == expected


@pytest.mark.parametrize(
    ("own", "sandbox", "expected"),
    [
        ("untrusted", "read-only", "untrusted"),
        ("on-request", "read-only", "never"),
        ("on-request", "danger-full-access", granular()),
    ],
)
def test_never_asking_does_not_run_what_the_parent_asks_about(child, own, sandbox, expected):
    assert (
        child("", 'approval_policy = "never"', approvalPolicy=own, sandbox=sandbox).settings.approval_policy == expected
    )


def test_limits_outlast_their_role_and_pass_to_grandchildren(parent, child):
    first = child(WIDE, 'sandbox_mode = "read-only"\nfeatures.shell_tool = false')
    second = for_child(first.config, first.settings, "worker", None, None)
    stored = json.loads(json.dumps(second.config.role_limits))
    config, settings = within_limits(*parent(WIDE, ""), stored)
    assert (config.values.feature("shell_tool"), settings) == (False, first.settings)
    again = within_limits(config, settings, stored)
    assert (again[0].role_limits, again[1]) == (config.role_limits, settings)


def test_the_call_beats_the_role_which_beats_the_default_for_sub_agents(parent):
    defaults = 'agents = { default_subagent_model = "usual", default_subagent_reasoning_effort = "low" }'
    setup = parent(defaults, 'model = "role"')
    chosen = [
        for_child(*setup, role, model, None).settings for role, model in ((None, None), ("r", None), ("r", "mine"))
    ]
    assert [(one.model, one.effort) for one in chosen] == [("usual", "low"), ("role", "low"), ("mine", "low")]


@pytest.mark.parametrize(
    "text", ['sandbox_mode = "readonly"', "model = ", b"# caf\xe9", "[[hooks.Stop]]", "features.network_proxy = true"]
)
def test_a_broken_role_is_reported_and_never_runs_as_a_plain_one(configured, text):
    config = configured({"home/agents/worker.toml": text})
    [warning] = roles_of(config).warnings
    assert f"{config.home}/agents/worker.toml" in warning
    with pytest.raises(RpcError, match="mends"):
        for_child(config, opening_settings(config, OpenParams(), {}), "worker", None, None)


def test_roles_are_read_once_for_each_config(configured):
    config = configured({"home/agents/a.toml": ""})
    assert list(find_roles(config)) == ["a"]
    reloaded = configured({"home/agents/b.toml": ""})
    assert (list(find_roles(config)), list(find_roles(reloaded))) == (["a"], ["a", "b"])
