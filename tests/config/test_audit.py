"""Whatever the reference takes, we honour, refuse, or list as safe to ignore."""

import json
import subprocess
from fnmatch import fnmatchcase

import pytest
from codex_cli_bin import bundled_codex_path
from pydantic.alias_generators import to_snake

from appserver.config.schema.keys import find_unknown, known_keys
from appserver.config.schema.requirements import Requirements
from appserver.config.schema.unused import REFUSED as REFUSED_KEYS
from appserver.methods.schemas import json_schema
from appserver.methods.table import METHODS, resolve
from appserver.protocol.unused import IGNORED, REFUSED
from tests.harness.rig import Rig
from tests.harness.steps import refusal

# `initialize` is read by hand, before any params class is loaded.
HANDSHAKE = "clientInfo clientInfo.name clientInfo.version capabilities capabilities.experimentalApi "
HANDSHAKE += "capabilities.optOutNotificationMethods"
# Every table of the reference's config, so that its `config/read` shows each one's keys.
EVERY_TABLE = """
[agents]
[auto_review]
[goals]
[history]
[feedback]
[sandbox_workspace_write]
[tools.web_search]
[mcp_servers.any]
command = "true"
enabled = false
"""
# It shows these only when they are set.
UNSHOWN_KEYS = {
    "mcp_servers.any": "args env env_vars cwd http_headers env_http_headers url bearer_token bearer_token_env_var "
    "http_headers_helper environment_id auth startup_timeout_sec startup_timeout_ms tool_timeout_sec required "
    "startup_readiness supports_parallel_tool_calls tool_input_schema_max_bytes omit_tools_from "
    "default_tools_approval_mode enabled_tools disabled_tools scopes oauth oauth_resource name "
    "tools.any.approval_mode tools.any.output_token_limit",
    "model_providers.any.auth": "command args timeout_ms refresh_interval_ms cwd",
    "permissions.any": "description extends workspace_roots filesystem network",
    "skills": "bundled.enabled include_instructions max_context_tokens config.name config.path config.enabled",
    "tools": "update_plan.enabled experimental_request_user_input.enabled",
    "agents.any": "description config_file nickname_candidates",
}


@pytest.fixture(scope="module")
def theirs():
    with Rig(str(bundled_codex_path())) as rig:
        command = [rig.binary, "app-server", "generate-json-schema", "--experimental", "--out", rig.root / "schema"]
        subprocess.run(command, env=rig.env, check=True, capture_output=True)
        yield rig


def members(schema, definitions, above=(), seen=()):
    """The path of each member of a schema, as steps of (the `type` of its variant, its name), and its own schema."""
    if not isinstance(schema, dict):
        return
    name = schema.get("$ref", "").rpartition("/")[2]
    if name and seen.count(name) < 2:
        yield from members(definitions[name], definitions, above, (*seen, name))
    for inner in (*schema.get("oneOf", ()), *schema.get("anyOf", ()), *schema.get("allOf", ()), schema.get("items")):
        yield from members(inner, definitions, above, seen)
    if schema.get("additionalProperties") is True or schema.get("items") == {}:
        yield (*above, (None, "...")), {}
    yield from members(schema.get("additionalProperties"), definitions, (*above, (None, "*")), seen)
    properties = schema.get("properties", {})
    tag = properties.get("type", {})
    for variant in tag.get("enum") or [tag.get("const")]:
        for key, member in properties.items():
            yield (*above, (variant, key)), member
            yield from members(member, definitions, (*above, (variant, key)), seen)


def is_declared(path, ours):
    """By name, as part of a value that we take whole, or as part of a variant that our types refuse."""
    for depth, (variant, name) in enumerate(path):
        here = {other[depth] for other in ours if len(other) > depth and same(other[:depth], path[:depth])}
        variants = {tag for tag, _ in here}
        if (None, "...") in here or (variant and here and not variants & {variant, None}):
            return True
        if not any(same([step], [(variant, name)]) for step in here):
            return False
    return True


def same(ours, theirs):
    return all(a[1] == b[1] and (a[0] == b[0] or None in (a[0], b[0])) for a, b in zip(ours, theirs, strict=True))


def is_listed(method, names, refused):
    dotted = [".".join(names[:length]) for length in range(1, len(names) + 1)]
    return names[0] in refused or any(fnmatchcase(f"{method} {name}", entry) for name in dotted for entry in IGNORED)


def test_every_param_of_every_method_is_honoured_refused_or_listed(theirs):
    schema = json.loads((theirs.root / "schema/ClientRequest.json").read_text())
    dropped = set()
    for request in schema["oneOf"]:
        [method] = request["properties"]["method"]["enum"]
        if method == "initialize":
            ours, refused = {tuple((None, name) for name in key.split(".")) for key in HANDSHAKE.split()}, {}
        elif method in METHODS:
            params = resolve(method).params
            own = json_schema(params)
            ours = {path for path, _ in members(own, own.get("$defs", {}))}
            refused = REFUSED.get(params.__name__, {})
        else:
            continue
        for path, _ in members(request["properties"].get("params"), schema["definitions"]):
            names = [name for _, name in path]
            if names[-1] != "..." and not is_declared(path, ours) and not is_listed(method, names, refused):
                dropped.add(f"{method} {'.'.join(names)}")
    assert not dropped, "declare these, or add them to appserver/protocol/unused.py:\n" + "\n".join(sorted(dropped))


def test_every_config_key_and_feature_is_honoured_refused_or_listed(theirs):
    theirs.configure(tables=EVERY_TABLE)
    config = theirs.start().ask("config/read")["config"]
    listing = subprocess.run([theirs.binary, "features", "list"], env=theirs.env, capture_output=True, text=True).stdout
    config["features"] = {line.split()[0].partition(".")[0]: True for line in listing.splitlines()}
    assert len(config) > 100 and len(config["features"]) > 100
    for table, keys in UNSHOWN_KEYS.items():
        for key in keys.split():
            holder = config
            for name in f"{table}.{key}".split("."):
                holder[name] = holder.get(name) if isinstance(holder.get(name), dict) else {}
                holder = holder[name]
    dropped = [".".join(path) for path, _ in find_unknown(config, known_keys())]
    assert not dropped, "declare these, or add them to appserver/config/schema/unused.py"


def test_a_requirement_that_is_not_enforced_or_harmless_is_refused(theirs):
    schema = json.loads((theirs.root / "schema/v2/ConfigRequirementsReadResponse.json").read_text())
    keys = dict.fromkeys(map(to_snake, schema["definitions"]["ConfigRequirements"]["properties"]))
    assert set(Requirements.unenforced(keys)) == {
        *("additional_developer_instructions", "application", "auto_review", "enforce_residency", "model_providers"),
        *("network", "allowed_windows_sandbox_implementations"),
    }


def test_what_is_refused_says_so_and_leaves_no_trace(client):
    client.turn(thread := client.thread(), "go")
    for name in REFUSED["ThreadForkParams"]:
        assert name in refusal(client, "thread/fork", threadId=thread, **{name: True})[1]
    for key in REFUSED_KEYS:
        assert key in refusal(client, "thread/start", config={key: True})[1]
    assert "network_proxy" in refusal(client, "thread/start", config={"features.network_proxy.enabled": True})[1]
    assert client.ask("thread/loaded/list")["data"] == [thread]
    client.ask(
        "thread/fork", threadId=thread, config=dict.fromkeys(REFUSED_KEYS, False), experimentalPredictionMode=False
    )
