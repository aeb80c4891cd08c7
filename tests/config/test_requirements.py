"""An administrator's limits hold against every layer and request."""

import base64
import plistlib

import pytest

from appserver.config.layers import ConfigError
from appserver.config.thread_settings import opening_settings
from appserver.hooks.discovery import Declared
from appserver.protocol.errors import RpcError
from appserver.protocol.threads import OpenParams
from appserver.protocol.turns import SettingsUpdateParams

WIDE = 'approval_policy = "never"\nsandbox_mode = "danger-full-access"\nweb_search = "live"\n'
LIMITS = 'allowed_approval_policies = ["untrusted"]\nallowed_sandbox_modes = ["read-only", "workspace-write"]\n'
HOOK = '[[hooks.Stop]]\n[[hooks.Stop.hooks]]\ntype = "command"\ncommand = "{}"\n'


def opened(config, **params):
    settings = opening_settings(config, OpenParams.parse(params), {})
    return settings.approval_policy, settings.permissions.policy["type"]


def test_configured_values_give_way_with_a_warning(configured):
    limits = LIMITS + "allowed_web_search_modes = []\n[features]\nshell_tool = false\n"
    config = configured(
        {"home/config.toml": WIDE, "etc/requirements.toml": limits}, overrides={"features.shell_tool": True}
    )
    assert opened(config) == ("untrusted", "workspaceWrite")
    assert (config.values.web_search, config.values.feature("shell_tool")) == ("disabled", False)
    assert [warning.split("`")[1] for warning in config.warnings] == ["approval_policy", "sandbox_mode", "web_search"]


def test_requests_outside_the_limits_are_refused(configured):
    config = configured({"etc/requirements.toml": LIMITS})
    for params in (
        {"sandbox": "danger-full-access"},
        {"permissions": ":danger-full-access"},
        {"approvalPolicy": "never"},
    ):
        with pytest.raises(RpcError, match="managed requirements"):
            opened(config, **params)
    update = SettingsUpdateParams.parse({"threadId": "a", "sandboxPolicy": {"type": "externalSandbox"}})
    with pytest.raises(RpcError, match="managed requirements"):
        opening_settings(config, OpenParams(), {}).updated(update, config)


def test_only_listed_profiles_are_used(configured):
    limits = (
        'default_permissions = ":workspace"\n[allowed_permission_profiles]\n":read-only" = true\n":workspace" = true'
    )
    assert opened(configured({"home/config.toml": WIDE, "etc/requirements.toml": limits}))[1] == "workspaceWrite"
    assert opened(configured({"home/config.toml": 'sandbox_mode = "read-only"'}))[1] == "readOnly"


def test_no_thread_opens_where_local_ones_are_not_allowed(configured):
    with pytest.raises(RpcError, match="allow_local"):
        opened(configured({"etc/requirements.toml": "allow_local = false"}))


def test_only_listed_providers_are_used(configured):
    config = configured({"etc/requirements.toml": 'allowed_model_providers = ["ollama"]'})
    assert opened(config, modelProvider="ollama")
    with pytest.raises(RpcError, match=r"the provider `openai` .* allowed: \['ollama'\]"):
        opened(config)
    with pytest.raises(RpcError, match="the provider `ollama`"):
        opened(configured({"etc/requirements.toml": "allowed_model_providers = []"}), modelProvider="ollama")


def test_the_managed_config_beats_flags(configured):
    files = {"etc/managed_config.toml": 'sandbox_mode = "workspace-write"'}
    config = configured(files, flags={"sandbox_mode": "danger-full-access"})
    assert opened(config)[1] == "workspaceWrite"
    assert config.requirements.allowed_sandbox_modes == ["read-only", "workspace-write"]


def test_only_listed_servers_and_managed_hooks_run(configured):
    servers = "".join(f'[mcp_servers.{name}]\ncommand = "docs"\n' for name in ("listed", "swapped", "other"))
    listed = 'mcp_servers.listed.identity.command = "docs"\nmcp_servers.swapped.identity.command = "real"\n'
    limits = listed + "allow_managed_hooks_only = true\n" + HOOK.format("admin")
    config = configured({"home/config.toml": servers + HOOK.format("user"), "etc/requirements.toml": limits})
    assert [name for name, server in config.values.mcp_servers.items() if server.enabled] == ["listed"]
    assert [(hook.handler.command, hook.trust) for hook in Declared(config).hooks] == [("admin", "managed")]


@pytest.mark.parametrize(
    "text",
    ["[rules]", 'permissions.filesystem.deny_read = ["/a"]', "allowed_sandbox_mode = []", "allow_login_shell = 0"],
)
def test_a_requirement_that_cannot_be_enforced_stops_everything(configured, text):
    with pytest.raises(ConfigError, match=r"requirements\.toml"):
        configured({"etc/requirements.toml": text})


def test_only_the_requirements_can_switch_their_hooks_off(configured):
    files = {"home/config.toml": "features.hooks = false\n" + HOOK.format("user")}
    config = configured(files | {"etc/requirements.toml": HOOK.format("admin")})
    assert [hook.handler.command for hook in Declared(config).hooks] == ["admin"]
    assert not Declared(configured({"etc/requirements.toml": "features.hooks = false\n" + HOOK.format("admin")})).hooks


def test_requirements_from_device_management_beat_those_in_the_file(configured, tmp_path):
    profile = {"requirements_toml_base64": base64.b64encode(b'allowed_sandbox_modes = ["read-only"]').decode()}
    files = {
        "etc/requirements.toml": 'allowed_sandbox_modes = ["read-only", "workspace-write"]',
        "mdm/codex.plist": plistlib.dumps(profile, fmt=plistlib.FMT_BINARY),
    }
    options = {"device_profile": tmp_path / "mdm/codex.plist"}
    assert configured(files, **options).requirements.allowed_sandbox_modes == ["read-only"]
    with pytest.raises(ConfigError, match=r"codex\.plist"):
        configured({"mdm/codex.plist": "<plist>"}, **options)
