"""Layers, trust, profiles and instruction files, as a new thread meets them."""

import re
from pathlib import Path

from appserver.config.schema.keys_and_defaults import FEATURES, ConfigValues, WorkspaceWriteConfig
from appserver.config.schema.mcp import McpServerConfig
from appserver.config.schema.shell_environment import EnvironmentPolicy
from tests.harness.steps import refusal
from tests.harness.tools import commit_all, git, write


def trust(folder, level="trusted"):
    return f'[projects."{folder}"]\ntrust_level = "{level}"\n'


def opened(client, **params):
    return client.ask("thread/start", **params)


def test_trust_decides_the_defaults_and_what_a_project_may_say_and_is_never_written(rig, client):
    own = f'model = "theirs"\nmodel_provider = "theirs"\n{trust(rig.workspace)}'
    write(rig.workspace, {".git/HEAD": "", ".codex/config.toml": own, "AGENTS.md": "Rules."})
    for entry, expected in [
        ("", ("mine", "on-request", "readOnly", 1)),
        (trust(f"{rig.workspace}/"), ("theirs", "on-request", "workspaceWrite", 1)),
        (trust(rig.workspace, "untrusted"), ("mine", "untrusted", "workspaceWrite", 0)),
    ]:
        user = f'model = "mine"\nmodel_provider = "p"\n[model_providers.p]\nbase_url = "{rig.model.url}"\n{entry}'
        write(rig.home, {"config.toml": user})
        got = opened(client, cwd=str(rig.workspace))
        assert (got["model"], got["approvalPolicy"], got["sandbox"]["type"], len(got["instructionSources"])) == expected
        opened(client, cwd=str(rig.workspace), sandbox="workspace-write")
        assert got["modelProvider"] == "p" and (rig.home / "config.toml").read_text() == user
    warnings = " ".join(warning["summary"] for warning in client.events("configWarning"))
    assert "is ignored until" in warnings and "`model_provider`" in warnings


def test_trust_passes_down_and_to_worktrees_but_not_up_or_to_a_pretender(rig, client):
    write(rig.workspace, {".codex/config.toml": 'model = "root"', "sub/.codex/config.toml": 'service_tier = "sub"'})
    commit_all(rig.workspace)
    git(rig.workspace, "worktree", "add", str(rig.root / "tree"))
    write(rig.root / "fake", {".git": (rig.root / "tree/.git").read_text(), ".codex/config.toml": 'model = "fake"'})
    (rig.root / "link").symlink_to(rig.workspace)
    for trusted, cwd, expected in [
        ("workspace", "workspace/sub", ("root", "sub")),
        ("workspace", "link/sub", ("root", "sub")),
        ("workspace", "tree/sub", ("root", "sub")),
        ("workspace", "fake", ("scripted", None)),
        ("workspace/sub", "workspace/sub", ("scripted", "sub")),
    ]:
        rig.configure(tables=trust(rig.root / trusted))
        got = opened(client, cwd=str(rig.root / cwd))
        assert (got["model"], got["serviceTier"]) == expected, cwd


def test_an_error_names_its_file_and_line(rig, client):
    for text in [
        'model = "a"\n\nsandbox_mode = "open" #!',
        'model = "a"\nmodel_context_window = = 1 #!',
        'approval_policy = "untrusted" #!',
        '# profile\nprofile = "work" #!\n[tui]\nprofile = 1',
        '[mcp_servers.a]\nargs = ["b"]\n[mcp_servers.b]\ncommand = "args"\nargs = 1 #!\n[mcp_servers.c]\nargs = []',
        'developer_instructions = """\nmodel = 1\n"""\nmodel = 1 #!',
        '[projects."/a"]\ntrust_level = "trusted"\n[projects."/b"]\ntrust_level = "no" #!',
        '\n[features] #!\ngoals = "false"',
        '\nmodel_instructions_file = "missing" #!',
        '\n\nmodel = "\udcff" #!',
    ]:
        write(rig.home, {"config.toml": text.encode(errors="surrogateescape")})
        code, message = refusal(client, "thread/start")
        line = text[: text.index("#!")].count("\n") + 1
        assert code == -32600 and re.search(rf"{rig.home}/config.toml(:{line}:|.*line {line}\b)", message), message
    rig.configure()
    assert "in an override" in refusal(client, "thread/start", config={"agents.max_depth": -1})[1]


def test_a_relative_path_starts_from_the_file_that_holds_it(rig, client):
    write(rig.home, {"base.md": "\ufeffMy own base."})
    rig.configure(
        'model_instructions_file = "base.md"', tables='[sandbox_workspace_write]\nwritable_roots = ["a", "~/b"]'
    )
    got = opened(client, sandbox="workspace-write")
    assert got["sandbox"]["writableRoots"] == [str(rig.home / "a"), str(rig.root / "b")]
    client.turn(got["thread"]["id"], "go")
    assert rig.model.requests[0]["input"][0]["content"][0]["text"] == "My own base."


def test_profiles_extend_each_other_and_refuse_what_cannot_be_enforced(rig, client):
    profiles = {
        "base": 'extends = ":workspace"\nnetwork.enabled = true\nfilesystem = { "/a" = "write" }',
        "more": 'extends = "base"\nfilesystem = { "/b" = "write" }',
        "here": 'filesystem = { ":workspace_roots" = { "." = "write" } }',
        "roots": 'extends = ":workspace"\nworkspace_roots = { "~/code" = true, "/off" = false }',
        "special": '[permissions.special.filesystem]\n":workspace_roots" = "write"\n":slash_tmp" = "write"\n'
        '":tmpdir" = "write"\n"/c/**" = "write"\nglob_scan_max_depth = 3',
        "loop": 'extends = "loop"',
        "glob": 'filesystem = { "**/*.env" = "read" }',
        "open": 'extends = ":danger-full-access"\nfilesystem = { "/a" = "deny" }',
    }
    tables = "".join(f"[permissions.{name}]\n{table}\n" for name, table in profiles.items())
    rig.configure('default_permissions = "more"', tables=tables)
    got = opened(client)
    assert (got["sandbox"]["writableRoots"], got["sandbox"]["networkAccess"]) == (["/a", "/b"], True)
    assert got["activePermissionProfile"] == {"id": "more", "extends": "base"}
    assert opened(client, config={"sandbox_mode": "read-only"})["activePermissionProfile"] is None
    here = opened(client, permissions="here")["sandbox"]
    assert (here["type"], here["writableRoots"], here["excludeSlashTmp"]) == ("workspaceWrite", [], True)
    assert opened(client, permissions="roots")["sandbox"]["writableRoots"] == [str(rig.root / "code")]
    assert opened(client, permissions="special")["sandbox"]["writableRoots"] == ["/tmp", "/c"]
    causes = {"loop": "extends itself", "glob": "cannot enforce", "open": "cannot enforce", "none": "not defined"}
    for name, cause in causes.items():
        assert cause in refusal(client, "thread/start", permissions=name)[1]


def test_instruction_files_share_a_budget_and_only_the_one_at_home_is_read_again(rig, client):
    files = {"AGENTS.md": "hidden", "AGENTS.override.md": "first", "a/TEAM.md": "zzé", "a/b/AGENTS.md": "last"}
    write(rig.workspace, files | {"MARK": ""})

    def start(budget):
        config = {"project_root_markers": ["MARK"], "project_doc_fallback_filenames": ["TEAM.md"]}
        got = opened(client, cwd=str(rig.workspace / "a/b"), config=config | {"project_doc_max_bytes": budget})
        client.turn(got["thread"]["id"], "go")
        return got["thread"]["id"], re.findall(r'">\\n(.*?)\\n</agents_md>', rig.model.saw())

    assert (start(0)[1], start(8)[1]) == ([], ["first", "zz"])
    thread, texts = start(2**62)
    assert texts == ["first", "zzé", "last"]
    write(rig.root, {"home/AGENTS.md": "new at home", "workspace/a/b/AGENTS.md": "new in the project"})
    client.turn(thread, "go")
    assert "new at home" in rig.model.saw() and "new in the project" not in rig.model.saw()


def test_the_manual_names_every_key_that_we_act_on():
    docs = Path(__file__).parents[2] / "docs"
    manual = "".join(
        page.read_text() for name in ("configuration", "sandbox", "mcp", "tools") for page in docs.glob(f"{name}.md")
    )
    tables = (ConfigValues, McpServerConfig, EnvironmentPolicy, WorkspaceWriteConfig)
    keys = {*FEATURES, *(key for table in tables for key in table.model_fields)}
    assert keys - set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual)))) == set()
