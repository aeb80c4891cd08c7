"""What a release of the reference has that we neither serve, refuse nor list as safe to ignore.

`scripts/drift` runs this on the newest release, and the tests run it on the one that they are pinned to.
"""

import argparse
import contextlib
import json
import re
import subprocess
import sys
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic.alias_generators import to_snake

from appserver.cli import exec_arguments, parser
from appserver.config.requirements import Requirements
from appserver.config.schema.unknown_keys import find_unknown, known_keys
from appserver.methods.schemas import json_schema
from appserver.methods.table import METHODS, resolve
from appserver.protocol.unsupported_params import IGNORED, REFUSED
from appserver.providers.models.catalog import OPENAI_MODELS
from tests.harness.rig import Rig

NOT_OFFERED = {
    kind: " ".join(reasons.values()).split()
    for kind, reasons in tomllib.loads(Path(__file__).with_name("not_offered.toml").read_text()).items()
}
# Any of these in `requirements.toml` stops every thread from opening.
REFUSED_REQUIREMENTS = {
    "additional_developer_instructions", "allowed_windows_sandbox_implementations", "application", "auto_review",
    "enforce_residency", "model_providers", "network",
}  # fmt: skip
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


@contextlib.contextmanager
def examined(binary):
    """A scratch home for the reference, with its schemas beside it."""
    with Rig(binary) as theirs:
        _printed(theirs, "app-server", "generate-json-schema", "--experimental", "--out", theirs.root / "schema")
        yield theirs


def methods(theirs):
    offered = {request["properties"]["method"]["enum"][0] for request in _schema(theirs, "ClientRequest")["oneOf"]}
    return sorted(offered - {"initialize", *METHODS, *NOT_OFFERED["methods"]})


def params(theirs):
    schema = _schema(theirs, "ClientRequest")
    dropped = set()
    for request in schema["oneOf"]:
        [method] = request["properties"]["method"]["enum"]
        if method == "initialize":
            ours, refused = {tuple((None, name) for name in key.split(".")) for key in HANDSHAKE.split()}, {}
        elif method in METHODS:
            params = resolve(method).params
            own = json_schema(params)
            ours = {path for path, _ in _members(own, own.get("$defs", {}))}
            refused = REFUSED.get(params.__name__, {})
        else:
            continue
        for path, _ in _members(request["properties"].get("params"), schema["definitions"]):
            names = [name for _, name in path]
            if names[-1] != "..." and not _is_declared(path, ours) and not _is_listed(method, names, refused):
                dropped.add(f"{method} {'.'.join(names)}")
    return sorted(dropped)


def config_keys(theirs):
    theirs.configure(tables=EVERY_TABLE)
    config = theirs.start().ask("config/read")["config"]
    listing = _printed(theirs, "features", "list")
    config["features"] = {line.split()[0].partition(".")[0]: True for line in listing.splitlines()}
    assert len(config) > 100 and len(config["features"]) > 100
    for table, keys in UNSHOWN_KEYS.items():
        for key in keys.split():
            holder = config
            for name in f"{table}.{key}".split("."):
                holder[name] = holder.get(name) if isinstance(holder.get(name), dict) else {}
                holder = holder[name]
    return [".".join(path) for path, _ in find_unknown(config, known_keys())]


def requirements(theirs):
    listed = _schema(theirs, "v2/ConfigRequirementsReadResponse")["definitions"]["ConfigRequirements"]["properties"]
    return sorted(set(Requirements.unenforced(dict.fromkeys(map(to_snake, listed)))) - REFUSED_REQUIREMENTS)


def flags(theirs):
    found = list(_command_line(theirs, parser.build(parser.COMMANDS, parser.COMMANDS), ()))
    assert len(found) > 100, "the reference's help has another layout"
    listed = NOT_OFFERED["command_line"]
    missing = [name for name, ours in found if not (ours or any(fnmatchcase(name, entry) for entry in listed))]
    return missing + [f"{name} (is taken, so take it off the list)" for name, ours in found if ours and name in listed]


def models(theirs):
    """A window may be larger than the release has it, since we follow the newest."""
    found = []
    for model in json.loads(_printed(theirs, "debug", "models", "--bundled"))["models"]:
        name, effort, window = model["slug"], model["default_reasoning_level"], model["context_window"]
        ours = OPENAI_MODELS.get(name)
        if not (ours or name in NOT_OFFERED["models"]) or (
            ours and (ours.default_effort != effort or ours.window < window)
        ):
            found.append(f"{name}: default effort {effort}, window {window}")
    return found


# Each check, and where to settle what it finds.
CHECKS = {
    methods: "serve these methods, or add them to scripts/not_offered.toml",
    params: "declare these params, or add them to appserver/protocol/unsupported_params.py",
    config_keys: "declare these config keys, or add them to appserver/config/schema/unknown_keys.py",
    requirements: "enforce these in appserver/config/requirements.py, or add them to REFUSED_REQUIREMENTS",
    flags: "take these subcommands and flags, or add them to scripts/not_offered.toml",
    models: "put these models in appserver/providers/models/catalog.py, or in scripts/not_offered.toml",
}


def main():
    listed = False
    with examined(sys.argv[1]) as theirs:
        version = _printed(theirs, "--version").strip()
        for check, remedy in CHECKS.items():
            if found := check(theirs):
                print(f"{remedy}:", *found, sep="\n    ")
                listed = True
    print(f"{version}: {'there is drift' if listed else 'no drift'}", file=sys.stderr)
    return int(listed)


def _printed(theirs, *words):
    return subprocess.run([theirs.binary, *words], env=theirs.env, capture_output=True, text=True, check=True).stdout


def _schema(theirs, name):
    return json.loads((theirs.root / "schema" / f"{name}.json").read_text())


def _command_line(theirs, ours, above):
    """Each subcommand and long flag that the reference's help shows, and whether our parser has it."""
    shown = _printed(theirs, *above, "--help")
    taken = {name for action in ours._actions for name in action.option_strings}
    for flag in re.findall(r"(?m)^ {2,6}(?:-\w, )?(--[\w-]+)", shown):
        yield ".".join((*above, flag)), flag in taken
    below = next((action.choices for action in ours._actions if isinstance(action, argparse._SubParsersAction)), {})
    # Some of its subcommands, such as `exec resume` and `daemon start`, are plain words of one parser here.
    words = [word for action in ours._actions if not action.option_strings for word in action.choices or ()]
    words += exec_arguments.ACTIONS if above == ("exec",) else ()
    below = dict.fromkeys(words if ours.prog.endswith(" ".join(above)) else (), ours) | below
    for name in re.findall(r"(?m)^  (?!help\b)(\S+)", shown.partition("Commands:\n")[2].partition("\n\n")[0]):
        yield ".".join((*above, name)), name in below
        if name in below:
            yield from _command_line(theirs, below[name], (*above, name))


def _members(schema, definitions, above=(), seen=()):
    """The path of each member of a schema, as steps of (the `type` of its variant, its name), and its own schema."""
    if not isinstance(schema, dict):
        return
    name = schema.get("$ref", "").rpartition("/")[2]
    if name and seen.count(name) < 2:
        yield from _members(definitions[name], definitions, above, (*seen, name))
    for inner in (*schema.get("oneOf", ()), *schema.get("anyOf", ()), *schema.get("allOf", ()), schema.get("items")):
        yield from _members(inner, definitions, above, seen)
    if schema.get("additionalProperties") is True or schema.get("items") == {}:
        yield (*above, (None, "...")), {}
    yield from _members(schema.get("additionalProperties"), definitions, (*above, (None, "*")), seen)
    properties = schema.get("properties", {})
    tag = properties.get("type", {})
    for variant in tag.get("enum") or [tag.get("const")]:
        for key, member in properties.items():
            yield (*above, (variant, key)), member
            yield from _members(member, definitions, (*above, (variant, key)), seen)


def _is_declared(path, ours):
    """By name, as part of a value that we take whole, or as part of a variant that our types refuse."""
    for depth, (variant, name) in enumerate(path):
        here = {other[depth] for other in ours if len(other) > depth and _same(other[:depth], path[:depth])}
        variants = {tag for tag, _ in here}
        if (None, "...") in here or (variant and here and not variants & {variant, None}):
            return True
        if not any(_same([step], [(variant, name)]) for step in here):
            return False
    return True


def _same(ours, theirs):
    return all(a[1] == b[1] and (a[0] == b[0] or None in (a[0], b[0])) for a, b in zip(ours, theirs, strict=True))


def _is_listed(method, names, refused):
    dotted = [".".join(names[:length]) for length in range(1, len(names) + 1)]
    return names[0] in refused or any(fnmatchcase(f"{method} {name}", entry) for name in dotted for entry in IGNORED)


if __name__ == "__main__":
    sys.exit(main())
