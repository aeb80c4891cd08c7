"""Mistakes in config, instruction and hook files, and the files that lie over and beside the user's."""

import os
import tomllib

import pytest
from hypothesis import given, settings, strategies

from appserver.config.agents_md import base_instructions, home_instructions, project_instructions
from appserver.config.auth_json import forget_key, store_key, stored_key
from appserver.config.home import with_env_file
from appserver.config.layers import ConfigError, ConfigSource
from appserver.config.secrets import without_password
from appserver.config.skills import find_skills
from appserver.config.text_files import decoded
from appserver.hooks.discovery import Declared
from appserver.protocol.errors import RpcError
from appserver.support.jsons import dumps
from appserver.threads.setup import opening_warnings
from tests.harness.steps import refusal
from tests.harness.tools import write

GUARD = '[{"hooks": [{"type": "command", "command": "exit 2"}]}]'


def warned(config):
    return opening_warnings(config, find_skills(config))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('\nsandbox_mod = "read-only"', ":2: unknown key `sandbox_mod`; the nearest known name is `sandbox_mode`"),
        ("network_access = true", "did you mean `sandbox_workspace_write.network_access`?"),
        ("[features]\nshell_tools = false", "`features.shell_tools`; the nearest known name is `shell_tool`"),
        ("[mcp_servers.a]\ndisable_tools = []", "is `disabled_tools`"),
        ('[mcp_servers.a.tools.b]\napproval = "prompt"', "is `approval_mode`"),
        ('[[skills.config]]\nname = "a"\nenable = false', "is `enabled`"),
        ("[agents]\nmax_dept = 0", "is `max_depth`"),
        ('[agents.reader]\nsandbox = "read-only"', "is `sandbox_mode`"),
        ("[tools.web_search]\nallow_domains = []", "is `allowed_domains`"),
        ('[projects."/a"]\napproval_policy = "never"', "it belongs above the first table"),
        ('[tui]\ntheme = "dark"\nsandbox_mode = "read-only"', ":3: unknown key `tui.sandbox_mode`; it belongs above"),
    ],
)
def test_an_unknown_key_is_named_with_its_file_and_the_nearest_name(configured, text, expected):
    config = configured({"home/config.toml": text})
    [warning] = warned(config)
    assert warning.startswith(f"{config.home}/config.toml") and expected in warning


def test_the_keys_of_the_reference_that_cannot_matter_earn_no_warning(configured):
    text = '[tui]\ntheme = "dark"\n[features]\napps = false\nmulti_agent_v2 = true\n[profiles.a]\nsandbox_mode = "x"\n'
    assert warned(configured({"home/config.toml": text + "[model_providers.a]\nhttp_headers = { Any = 'name' }"})) == []


def test_restrictions_in_tables_without_a_class_are_read_and_checked(configured):
    def values(text):
        return configured({"home/config.toml": text}).values

    assert values('tools.web_search.allowed_domains = ["a.b"]').web_search_options == {
        "filters": {"allowed_domains": ["a.b"]}
    }
    assert values("tools.web_search.allowed_domains = []").web_search_options is None
    assert values("tools.web_search = false").web_search_options is None
    assert not values("tools.view_image = false").feature("view_image")
    assert not values("features.collab = false").feature("multi_agent")
    assert values("features.multi_agent_v2.max_concurrent_threads_per_session = 3").max_open_agents == 2
    goals = values("goals.max_goal_token_budget = 100")
    assert (goals.goal_budget(None), goals.goal_budget(50)) == (100, 50)
    with pytest.raises(RpcError, match="exceeds"):
        goals.goal_budget(101)
    for text in (
        'tools.web_search.allowed_domains = "a.b"',
        'tools.update_plan.enabled = "false"',
        "auto_review.policy = 1",
    ):
        with pytest.raises(ConfigError, match="must be"):
            values(text)


def test_instructions_that_are_cut_or_left_out_are_warned_of(configured, tmp_path):
    files = {"work/.git/HEAD": "", "work/AGENTS.md": "abcé", "work/a/AGENTS.md": "late", "home/AGENTS.md": b"caf\xe9"}
    config = configured(files | {"home/config.toml": 'project_doc_max_bytes = 4\ninstructions = "Mine."'}, cwd="work/a")
    (tmp_path / "home/AGENTS.override.md").symlink_to("gone")
    assert [*home_instructions(config).values(), *project_instructions(config).values()] == ["café", "abc"]
    assert [warning.removeprefix(str(tmp_path)).partition(";")[0] for warning in warned(config)] == [
        "/home/AGENTS.override.md is left out: it is a link to a file that is missing",
        "/work/AGENTS.md is cut after 4 of its 5 bytes",
        "/work/a/AGENTS.md is left out",
    ]
    assert base_instructions(config) == "Mine."


def test_names_that_are_not_utf_8_break_nothing(configured):
    odd = os.fsdecode(b"caf\xe9")
    files = {
        f"home/agents/{odd}.toml": "oops = 1",
        f"home/skills/{odd}/SKILL.md": "---\ndescription: D.\n---",
        f"{odd}/AGENTS.md": "Rules.",
        f"{odd}/.codex/config.toml": "",
    }
    config = configured(files, cwd=odd)
    assert len(warned(config)) == 3
    dumps([layer.disabled_reason for layer in config.layers])
    dumps([warned(config), find_skills(config), Declared(config).to_wire(), *map(str, project_instructions(config))])


def test_unknown_hook_events_and_keys_name_the_nearest(configured):
    group = '{"matchers": "a", "hooks": [{"type": "command", "command": "a", "timeoutSec": 1}]}'
    hooks = f'{{"hooks": {{"preToolUse": {GUARD}, "Stop": [{group}]}}}}'
    config = configured({"home/hooks.json": hooks, "home/config.toml": "[[hooks.stop]]\n[hooks.state]"})
    nearest = [warning.rpartition(" ")[2] for warning in Declared(config).warnings]
    assert nearest == ["`PreToolUse`", "`Stop`", "`matcher`", "`timeout`"]


def test_a_profile_lies_over_the_users_config_which_can_be_ignored(configured):
    files = {
        "home/config.toml": 'model = "user"\nreview_model = "user"',
        "home/ci.config.toml": 'model = "ci"',
        "home/hooks.json": f'{{"hooks": {{"Stop": {GUARD}}}}}',
    }
    config = configured(files, profile="ci")
    assert (config.values.model, config.values.review_model, len(Declared(config).hooks)) == ("ci", "user", 1)
    config = configured({}, ignore_user_config=True, ignore_rules=True)
    assert (config.values.model, config.rule_folders) == (None, [config.system_folder])
    for name in ("none", "../home/ci", "\0"):
        with pytest.raises(ConfigError, match="unknown profile"):
            configured({}, profile=name)


def test_the_env_file_beats_the_environment_but_cannot_move_the_home(tmp_path):
    given = {"CODEX_HOME": str(tmp_path), "KEY": "old"}
    write(tmp_path, {".env": '\ufeffKEY=new\r\n\r\nexport OTHER="$KEY ${KEY}"\r\nCODEX_HOME=/\r\nBARE\r\n'})
    assert with_env_file(tmp_path, given) == {"CODEX_HOME": str(tmp_path), "KEY": "new", "OTHER": "new new"}
    write(tmp_path, {".env": "KEY='pa$KEY'"})
    assert with_env_file(tmp_path, given)["KEY"] == "pa$KEY"
    for encoding in ("utf-8", "utf-16", "cp1252"):
        write(tmp_path, {".env": f"# Clé\r\nKEY=café {encoding}\r\n".encode(encoding)})
        assert with_env_file(tmp_path, given)["KEY"] == f"café {encoding}"
    for written, meant in {r"a\$X": "a$X", r'"a\${X}"': "a${X}", r'"a\\$X"': "a\\x", r"'a\$X'": r"a\$X"}.items():
        write(tmp_path, {".env": f"X=x\nKEY={written}"})
        assert with_env_file(tmp_path, given)["KEY"] == meant


@settings(derandomize=True, max_examples=200, deadline=None)
@given(strategies.text("aé\u2019 \n中🙂\x1b─=Ã§\u200b"), strategies.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_is_never_taken_for_another_encoding(text, encoding):
    assert decoded(text.encode(encoding)) == text


def test_a_key_is_kept_only_where_the_config_allows(tmp_path):
    store_key(tmp_path, "sk-one", "ephemeral")
    with pytest.raises(RpcError, match="keyring"):
        store_key(tmp_path, "sk-two", "keyring")
    assert (stored_key(tmp_path), list(tmp_path.iterdir())) == ("sk-one", [])
    forget_key(tmp_path)
    assert stored_key(tmp_path) is None


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cret@host:5/db",
        "postgresql://me:a@s3cret/b@host",
        "postgres:///db?password=s3cret&user=me",
        "postgresql://me:s3cret@host/db?password=a@s3cret",
        "postgresql://me:s3cret-password=1@host",
    ],
)
def test_the_stores_password_is_masked(url):
    assert "s3cret" not in without_password(url) and "me" in without_password(url)


def test_the_store_is_the_servers_own_and_its_password_is_never_shown(rig, client):
    url = "postgresql://me:s3cret@db.invalid/threads"
    client.ask("thread/list")
    write(rig.workspace, {".codex/config.toml": 'store = "postgresql://project"\nstore_lease_secs = 1'})
    rig.configure(f'store = "{url}"', tables=f'[projects."{rig.workspace}"]\ntrust_level = "trusted"')
    values = ConfigSource(rig.home).load(str(rig.workspace), {"store": "postgresql://thread"}).values
    assert (values.store, values.store_lease_secs) == (url, 15)
    client.ask("config/read", includeLayers=True)
    refusal(client, "config/value/write", keyPath="store", value="mysql://me:s3cret@host", mergeStrategy="replace")
    assert "me:***@db.invalid" in str(client.log) and "s3cret" not in str(client.log) + repr(values)


@pytest.mark.parametrize(
    ("shared", "own", "expected"),
    [
        ('model = "gpt-5.5"', "", None),
        ('model = "o3"\nmodel_provider = "openai"', "", None),
        ('model = "gpt-5.5"', 'model = "gpt-6-sol"', "gpt-6-sol"),
        ('model = "gpt-5.5"\nmodel_provider = "other"', "", "gpt-5.5"),
        ('model = "gpt-oss:20b"', "", "gpt-oss:20b"),
    ],
)
def test_an_openai_model_is_not_sent_to_the_provider_of_our_own_file(configured, shared, own, expected):
    config = configured({"home/config.toml": shared, "home/appserver/config.toml": f'model_provider = "other"\n{own}'})
    assert (config.values.model, len(config.warnings)) == (expected, int(expected is None))


def test_a_choice_of_model_is_saved_in_the_file_that_decides_it(rig, client):
    own = f'model_provider = "mine"\n[model_providers.mine]\nbase_url = "{rig.model.url}/v1"\n'
    write(rig.home, {"config.toml": 'model = "gpt-5.5"\n', "appserver/config.toml": own})
    assert client.ask("config/read")["config"]["model"] is None
    saved = client.ask("config/value/write", keyPath="model", value="first", mergeStrategy="replace")
    assert (saved["status"], saved["filePath"]) == ("ok", str(rig.home / "appserver/config.toml"))

    def edits(**values):
        return [{"keyPath": key, "value": value, "mergeStrategy": "replace"} for key, value in values.items()]

    refusal(client, "config/batchWrite", edits=edits(model="never", personality="rude"))
    assert client.ask("thread/start")["model"] == "first"
    both = edits(model="second", personality="friendly")
    assert client.ask("config/batchWrite", edits=both, expectedVersion=saved["version"])["status"] == "ok"
    assert client.ask("thread/start")["model"] == "second"
    assert tomllib.loads((rig.home / "config.toml").read_text()) == {"model": "gpt-5.5", "personality": "friendly"}


def test_a_server_that_does_not_inherit_replaces_the_configured_one(configured):
    files = {"home/config.toml": '[mcp_servers.a]\nurl = "http://127.0.0.1"\nenabled = false'}
    config = configured(files, overrides={"mcp_servers.a": {"inherit": False, "command": "a"}})
    server = config.values.mcp_servers["a"]
    assert (server.url, server.command, server.enabled, warned(config)) == (None, "a", True, [])
