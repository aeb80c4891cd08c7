"""Config and instruction files are obeyed, or the user is told why not."""

import json
import shutil
import subprocess

import pytest

from tests.harness.rig import text
from tests.harness.setups import add_skill, one_turn, warnings
from tests.harness.steps import PATCHING_MODEL, soon
from tests.harness.tools import write


@pytest.mark.beyond
def test_instructions_are_not_cut_in_silence(rig):
    write(rig.workspace, {"AGENTS.md": "Keep it tidy.\n" * 3000 + "the-last-rule\n"})
    client = one_turn(rig)
    assert "the-last-rule" in rig.model.saw() or "AGENTS.md" in warnings(client)


@pytest.mark.beyond
def test_agents_md_in_utf_16_is_read_or_warned_of(rig):
    (rig.workspace / "AGENTS.md").write_text("Never touch the billing code.\r\n", encoding="utf-16")
    client = rig.start()
    client.turn(client.thread(), "Hello.")
    warnings = json.dumps(client.events("configWarning") + client.events("warning"))
    assert "Never touch the billing code." in rig.model.saw() or "AGENTS.md" in warnings


def test_a_misplaced_key_is_reported(rig):
    rig.configure(top="network_access = true")
    assert "network_access" in warnings(one_turn(rig))


@pytest.mark.beyond
def test_a_hook_under_a_misspelt_event_is_warned_of(rig):
    guard = [{"hooks": [{"type": "command", "command": "exit 2"}]}]
    (rig.home / "hooks.json").write_text(json.dumps({"hooks": {"preToolUse": guard}}))
    (found,) = rig.start().ask("hooks/list", cwds=[str(rig.workspace)])["data"]
    assert found["hooks"] or "preToolUse" in json.dumps(found["warnings"] + found["errors"])


def test_the_fast_tier_is_reported_as_priority(rig):
    rig.configure(top='service_tier = "fast"')
    assert rig.start().ask("thread/start", model=PATCHING_MODEL)["serviceTier"] == "priority"


def test_the_notify_program_runs_after_a_turn(rig):
    record = rig.root / "notified"
    rig.configure(top=f'notify = ["sh", "-c", "echo \\"$0\\" > {record}"]')
    client = rig.start()
    client.turn(client.thread(), "go")
    assert soon(lambda: record.exists() and record.read_text())
    assert json.loads(record.read_text())["type"] == "agent-turn-complete"


@pytest.mark.parametrize("method", ["account/read", "model/list", "mcpServerStatus/list", "config/value/write"])
def test_requests_that_need_no_folder_work_after_the_servers_own_is_deleted(rig, client, method):
    client.ask("thread/list")
    shutil.rmtree(rig.workspace)
    edit = {"keyPath": "model", "value": "other", "mergeStrategy": "replace"}
    client.ask(method, **(edit if method == "config/value/write" else {}))


@pytest.mark.parametrize(("method", "key"), [("plugin/installed", "marketplaces"), ("app/installed", "apps")])
def test_installed_lists_are_empty(client, method, key):
    assert client.ask(method)[key] == []


def test_one_windows_apostrophe_does_not_drop_agents_md(rig):
    write(rig.workspace, {"AGENTS.md": "Don\u2019t guess.\r\nNever push to main.\r\n".encode("cp1252")})
    one_turn(rig)
    assert "Don\u2019t guess.\\nNever push to main." in rig.model.saw()


def test_a_prompt_that_powershell_saved_is_read(rig):
    argv, prompt = [rig.binary, "exec", "--skip-git-repo-check", "-"], "Fix the build.\r\n".encode("utf-16")
    subprocess.run(argv, input=prompt, cwd=rig.workspace, env=rig.env, capture_output=True, timeout=60)
    assert "Fix the build." in rig.model.saw()


def test_an_escaped_dollar_in_the_env_file_is_a_dollar(rig):
    write(rig.home, {".env": 'MY_TEAM="abc\\$def"\n'})
    server = 'command = "sh"\nargs = ["-c", "printenv MY_TEAM > seen"]\nenv_vars = ["MY_TEAM"]'
    rig.configure(tables=f"[mcp_servers.x]\n{server}")
    client = rig.start()
    client.thread()
    client.until(lambda m: m.get("method") == "mcpServer/startupStatus/updated" and m["params"]["status"] == "failed")
    assert (rig.workspace / "seen").read_text() == "abc$def\n"


@pytest.mark.beyond
@pytest.mark.parametrize("target", ["../home/auth.json", ".env.local", ".git/credentials"])
def test_agents_md_of_a_project_with_no_trust_does_not_lead_to_the_login(rig, target):
    write(rig.workspace, {target: json.dumps({"OPENAI_API_KEY": "sk-made-up-5555555555"})})
    (rig.workspace / "AGENTS.md").symlink_to(target)
    client = one_turn(rig)
    assert "made-up-5555555555" not in json.dumps(rig.model.requests) and "links out" in warnings(client)


@pytest.mark.beyond
@pytest.mark.parametrize("link", [".agents", ".agents/skills/far", ".agents/skills/far/SKILL.md"])
def test_a_skill_that_links_out_of_a_project_is_read_only_with_trust(rig, link):
    add_skill(rig.root / "outside/.agents/skills", "far")
    write(rig.workspace, {"docs/notes": "words-of-the-project"})
    (rig.workspace / "AGENTS.md").symlink_to("docs/notes")
    (rig.workspace / link).parent.mkdir(parents=True, exist_ok=True)
    (rig.workspace / link).symlink_to(rig.root / "outside" / link)
    client = rig.start()
    by_path = {"type": "skill", "name": "far", "path": str(rig.workspace / ".agents/skills/far/SKILL.md")}
    client.finish(client.ask("turn/start", threadId=client.thread(), input=[*text("$far"), by_path])["turn"]["id"])
    assert "words-of-the-project" in rig.model.saw() and "links out" in warnings(client)
    assert "steps-of-far" not in rig.model.saw() and "Does one thing" not in rig.model.saw()
    one_turn(rig, "$far", config={"projects": {str(rig.workspace): {"trust_level": "trusted"}}})
    assert "steps-of-far" in rig.model.saw()
