"""What is kept of a request's `config`, and what a thread is opened with when only that is left."""

import pytest

from appserver.config.layers import ConfigSource, lookup
from appserver.config.roles import LIMITS as ROLE_LIMITS
from appserver.config.stored_restrictions import LIMITS
from appserver.config.thread_settings import KEYS
from appserver.protocol.threads import OpenParams
from appserver.support.jsons import dumps, loads
from appserver.threads.setup import set_up
from tests.harness.tools import write

FILES = """
web_search = "live"
notify = ["true"]
max_turn_tokens = 500
sandbox_workspace_write.network_access = true
mcp_servers.a.command = "a"
permissions.mine.extends = ":workspace"
"""


@pytest.fixture
def reopened(tmp_path):
    write(tmp_path, {"config.toml": FILES})
    source = ConfigSource(tmp_path, system=tmp_path / "etc")

    def values(*configs):
        stored = {"cwd": str(tmp_path)}
        for config in (*configs, None):
            setup = set_up(source, OpenParams(config=config), stored)
            stored = stored | {"restrictions": loads(dumps(setup.settings.restrictions))}
        return setup.config.values.model_dump()

    return values


@pytest.mark.parametrize(
    ("key", "strict", "loose"),
    [
        ("web_search", "disabled", "live"),
        ("tools.web_search.allowed_domains", ["a.invalid"], ["a.invalid", "b.invalid"]),
        ("tools.experimental_request_user_input.enabled", False, True),
        ("features.multi_agent_v2.max_concurrent_threads_per_session", 2, 9),
        ("agents.enabled", False, True),
        ("agents.worker.sandbox_mode", "read-only", "workspace-write"),
        ("allow_login_shell", False, True),
        ("max_turn_tokens", 100, 500),
        ("goals.max_goal_token_budget", 100, 900),
        ("mcp_servers.a.enabled", False, True),
        ("mcp_servers.a.enabled_tools", [], ["x"]),
        ("mcp_servers.a.tools.x.approval_mode", "prompt", "auto"),
        ("shell_environment_policy.inherit", "none", "all"),
        ("shell_environment_policy.include_only", ["PATH"], []),
        ("skills.include_instructions", False, True),
        ("permissions.mine.filesystem./srv", "deny", "read"),
        ("sandbox_workspace_write.network_access", False, True),
        ("project_doc_max_bytes", 0, 32 << 10),
        ("notify", [], ["true"]),
    ],
)
def test_a_restriction_holds_until_it_is_lifted_by_name(reopened, key, strict, loose):
    path = key.split(".")
    assert lookup(reopened({key: strict}, {"model_verbosity": "low"}), path) == strict
    assert lookup(reopened({key: strict}, {key: loose}), path) in (loose, None)


def test_what_was_stored_never_widens_the_files(reopened):
    values = reopened({"max_turn_tokens": 900, "bypass_hook_trust": True, "mcp_servers.b.command": "b"})
    assert (values["max_turn_tokens"], values["bypass_hook_trust"], list(values["mcp_servers"])) == (500, False, ["a"])


def test_whatever_a_role_can_limit_is_stored():
    as_settings = {"permissions", "sandbox_workspace_write", *(key for keys in KEYS.values() for key in keys)}
    assert set(ROLE_LIMITS) - as_settings == {key.partition(".")[0] for key in LIMITS}
