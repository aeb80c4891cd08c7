"""Config and instruction files are obeyed, or the user is told why not."""

import json
import shutil

import pytest

from tests.harness.setups import one_turn, warnings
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
