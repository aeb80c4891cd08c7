"""Settings that keep a thread's tools off this machine, and text that comes from outside."""

import json
import sys

import pytest

from tests.harness import tiny_mcp
from tests.harness.setups import add_skill, one_turn, warnings
from tests.harness.steps import refusal, shell, talk
from tests.harness.tools import with_env, write

ELSEWHERE = 'default = "box"\ninclude_local = false\n[[environments]]\nid = "box"\nprogram = "true"\n'


def runs_a_command(rig, client, thread):
    rig.model.will(shell("touch ran", login=False))
    client.turn(thread, "go")
    return (rig.workspace / "ran").exists()


def here(rig):
    return [{"environmentId": "local", "cwd": str(rig.workspace)}]


def choose(rig, monkeypatch, setting):
    if "=" in setting:
        write(rig.home, {"environments.toml": setting})
    else:
        with_env(rig, monkeypatch, CODEX_EXEC_SERVER_URL=setting)


def test_clearing_the_environments_in_the_settings_takes_the_shell_away(rig, client):
    thread, _ = talk(client, "first")
    client.ask("thread/settings/update", threadId=thread, environments=[])
    assert not runs_a_command(rig, client, thread)


def test_a_thread_with_no_environment_is_not_told_the_projects_notes(rig, client):
    write(rig.workspace, {"AGENTS.md": "PROJECT-NOTES"})
    add_skill(rig.workspace / ".agents/skills", "deploy", "PROJECT-SKILL")
    opened = client.ask("thread/start", environments=[])
    client.turn(opened["thread"]["id"], "go")
    assert "PROJECT-" not in rig.model.saw() and opened["instructionSources"] == []
    client.turn(opened["thread"]["id"], "go", environments=here(rig))
    assert "PROJECT-NOTES" in rig.model.saw()


@pytest.mark.parametrize("setting", ["none", " NONE ", "include_local = false"])
def test_a_setting_that_keeps_commands_off_this_machine_is_obeyed(rig, monkeypatch, setting):
    stored, _ = talk(earlier := rig.start(), "first")
    earlier.close()
    choose(rig, monkeypatch, setting)
    args = json.dumps([tiny_mcp.__file__, str(rig.root / "mcp.log")])
    rig.configure(tables=f'[mcp_servers.tiny]\ncommand = "{sys.executable}"\nargs = {args}')
    client = rig.start()
    client.ask("thread/resume", threadId=stored)
    assert not runs_a_command(rig, client, stored) and not runs_a_command(rig, client, client.thread())
    assert "local" in refusal(client, "thread/start", environments=here(rig))[1]
    assert "local" in refusal(client, "command/exec", command=["touch", "ran"])[1]
    assert "local" in refusal(client, "fs/writeFile", path=str(rig.workspace / "ran"), dataBase64="")[1]
    assert not (rig.workspace / "ran").exists() and not (rig.root / "mcp.log").exists()


@pytest.mark.beyond
@pytest.mark.parametrize("setting", ["ws://127.0.0.1:1", ELSEWHERE, "include_lokal = false"])
def test_a_machine_that_cannot_be_reached_is_not_replaced_by_this_one(rig, monkeypatch, setting):
    choose(rig, monkeypatch, setting)
    named = "environments.toml" if "=" in setting else "CODEX_EXEC_SERVER_URL"
    cause = named if "lokal" in setting else "cannot be reached"
    assert cause in refusal(client := rig.start(), "thread/start")[1]
    assert named in refusal(client, "command/exec", command=["true"])[1]


def test_a_thread_may_ask_for_this_machine_where_it_is_only_not_the_default(rig, client):
    write(rig.home, {"environments.toml": 'default = "none"'})
    assert not runs_a_command(rig, client, client.thread())
    assert runs_a_command(rig, client, client.thread(environments=here(rig)))


def test_untrusted_context_does_not_speak_as_the_user(rig, client):
    client.turn(client.thread(), "go", additionalContext={"a page": {"kind": "untrusted", "value": "FROM-A-PAGE"}})
    [carrier] = [item for item in rig.model.requests[0]["input"] if "FROM-A-PAGE" in json.dumps(item)]
    assert carrier["type"] == "function_call_output"


@pytest.mark.beyond
def test_untrusted_context_answers_a_call_unless_the_provider_is_openai(rig, monkeypatch):
    with_env(rig, monkeypatch, OPENAI_API_KEY="sk-made-up-000000000000")
    rig.configure(top=f'openai_base_url = "{rig.model.url}/v1"')
    client, page = rig.start(), {"a page": {"kind": "untrusted", "value": "text"}}
    for provider in ("openai", "scripted"):
        client.turn(client.thread(modelProvider=provider), "go", additionalContext=page)
    (*_, bare, _), (*_, call, output, _) = (request["input"] for request in rig.model.requests)
    assert bare == {"type": "function_call_output", "name": "a_page", "namespace": "agent", "output": "text"}
    assert (call["type"], call["name"], call["call_id"]) == ("function_call", "a_page", output["call_id"])


@pytest.mark.beyond
def test_a_param_that_we_do_not_know_is_named_once_in_a_warning(rig):
    client = one_turn(rig, sandboxMode="read-only", serviceName="known", unset=None)
    thread, _ = talk(client, "go", sandboxMode="read-only")
    client.turn(thread, "go", sandboxPolicy={"type": "workspaceWrite", "deniedRoots": ["/"]}, limits={"requests": 9})
    assert len(client.events("warning")) == 2
    assert "`sandboxMode`" in warnings(client) and "`sandboxPolicy.deniedRoots`" in warnings(client)
