"""Files that people write: config, `.env`, skills, globs and ignore files, and what hooks print."""

import contextlib
import json
import re
import tempfile
import tomllib
from pathlib import Path

import atheris
import orjson

from appserver.config import permission_profiles, requirements, skill_files  # noqa: F401
from appserver.config.home import with_env_file
from appserver.config.layers import ConfigSource, parse_flags
from appserver.config.thread_settings import opening_settings
from appserver.hooks.events import EVENTS
from appserver.hooks.outcome import read_outcome
from appserver.protocol.errors import RpcError
from appserver.protocol.threads import OpenParams
from appserver.rpc.messages import encode
from appserver.support import globs
from appserver.support.ignore_rules import IgnoreRules
from appserver.support.jsons import dumps
from appserver.threads.subagent_config import within_limits
from scripts.fuzz_targets.inputs import damaged, target, texts, with_an_odd_member

_scratch = tempfile.TemporaryDirectory(prefix="fuzz-")
HOME = Path(_scratch.name)
CONFIG = """\
model = "m"
default_permissions = "p"
approval_policy.granular = { sandbox_approval = true, rules = false, mcp_elicitations = true }
features = { shell_tool = true, unheard_of = true }
project_root_markers = [".git"]
model_providers.own = { base_url = "http://127.0.0.1/v1", wire_api = "chat", http_headers.a = "b" }
mcp_servers.a = { command = "a", env_vars = ["A", { name = "B" }], tools.t.approval_mode = "prompt" }
shell_environment_policy = { inherit = "core", exclude = ["A*"], set.A = "b" }
skills.config = [{ name = "s", enabled = false }]
agents = { max_depth = 2, r.description = "d" }
sandbox_workspace_write.writable_roots = ["/a"]
[permissions.p]
extends = ":workspace"
network.enabled = false
workspace_roots."/b" = true
filesystem = { glob_scan_max_depth = 2, "/a" = "write", ":workspace_roots" = { "**/*.{env,key}" = "deny" } }
"""
REQUIREMENTS = 'allowed_sandbox_modes = ["read-only"]\nmcp_servers.a.identity.command = "a"\nfeatures.hooks = false'


@target()
def config(data):
    """A config with odd values, as the user's own and as a role's, which must not open the network."""
    source = ConfigSource(HOME, system=HOME / "system")
    table = damaged(data, tomllib.loads(CONFIG))
    with contextlib.suppress(RpcError):
        _open(source.load(str(HOME), table))
    parent = source.load(str(HOME), {"sandbox_mode": "read-only"})
    with contextlib.suppress(RpcError):
        _, settings = within_limits(parent, _open(parent), [table])
        assert settings.permissions.sandboxed and not settings.sandbox_policy.get("networkAccess")


@target(f"{CONFIG}\f\f", f'model = "m"\f{REQUIREMENTS}\fa."b.c".d=[1, 2026-01-01]')
def toml(data):
    """The text of config.toml, of requirements.toml and of a `-c` flag."""
    own, required, flag = texts(data, 3)
    (HOME / "config.toml").write_text(own)
    (HOME / "requirements.toml").write_text(required)
    with contextlib.suppress(RpcError):
        _open(ConfigSource(HOME, parse_flags([flag] if flag else []), system=HOME).load(str(HOME)))


def _open(loaded):
    dumps([loaded.unknown_keys, loaded.warnings])
    return opening_settings(loaded, OpenParams(), {})


@target("\ufeffexport A=\"a\\n${B}\" # c\r\nB='$A'\nCODEX_HOME=x\nC")
def dotenv(data):
    (HOME / ".env").write_bytes(data)
    with contextlib.suppress(RpcError):
        assert with_env_file(HOME, {"CODEX_HOME": str(HOME)})["CODEX_HOME"] == str(HOME)


@target(
    "---\nname: a\ndescription: Use when: b\nmetadata:\n  short-description: >\n    c\n---\n\f"
    "interface: {icon_small: ./a}\npolicy:\n  allow_implicit_invocation: no\n"
    "dependencies:\n  tools: [&a {type: mcp, value: b}, *a]"
)
def skill(data):
    (HOME / "agents").mkdir(exist_ok=True)
    for name, text in zip(("SKILL.md", "agents/openai.yaml"), texts(data, 2), strict=True):
        (HOME / name).write_text(text)
    skill_files._read.cache_clear()  # Two writes may come within one tick of the file system's clock.
    found, faults = skill_files.read_skill(HOME / "SKILL.md", "user")
    assert found or faults
    dumps([found, faults])


@target("a/**/[!b-d]*.{e,f?}\fa/[id]/x.e", "# a\n!/b/**/c\\ \n*.[^o]\nd/\n\fb/x/c")
def patterns(data):
    """A path, escaped, matches itself. An ignore file may say anything."""
    pattern, path = texts(data, 2)
    for any_case in False, True:
        assert re.match(globs.to_regex(globs.escape(f"/{path}"), any_case), f"/{path}", re.DOTALL)
    folder, _ = globs.split(f"/{pattern}")
    assert folder.startswith("/")
    with contextlib.suppress(re.error):
        re.compile(globs.to_regex(f"/{pattern}"))
        re.match(globs.to_regex(f"/{pattern}", any_case=True), f"/{path}", re.DOTALL)
    rules = IgnoreRules.parse(pattern)
    for name in path.split("/"):
        rules.verdicts([name], are_folders=len(data) % 2 == 0)
        rules = rules.within(name)


@target(
    '{"continue":true,"decision":"block","reason":"r","systemMessage":"s",'
    '"hookSpecificOutput":{"hookEventName":"e","additionalContext":"c",'
    '"permissionDecision":"allow","updatedInput":{},"decision":{"behavior":"deny"}}} '
)
def hook(data):
    choices = atheris.FuzzedDataProvider(data)
    event, text = choices.PickValueInList(list(EVENTS)), data[:-1].decode(errors="replace")
    with contextlib.suppress(ValueError):
        text = json.dumps(with_an_odd_member(orjson.loads(text), choices)) if len(data) % 2 else text
    encode(read_outcome(event, 0, text, "").entries)
