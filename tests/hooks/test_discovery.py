"""Where hooks come from, and what a fault in one place costs."""

import json

import pytest

from tests.harness.hooking import declare, hook, install, listed, runs
from tests.harness.steps import refusal

TOML = '[[hooks.Stop]]\nhooks = [{ type = "command", command = "echo toml" }]'


def entry(client):
    return client.ask("hooks/list")["data"][0]


def test_layers_add_up_in_order(rig):
    rig.configure(tables=f'{TOML}\n[projects."{rig.workspace}"]\ntrust_level = "trusted"')
    declare(rig.home, Stop=[hook("echo user")], PreToolUse=[hook("echo earlier event")])
    declare(rig.workspace / ".codex", Stop=[hook("echo project")])
    found = entry(rig.start("-c", 'hooks.Stop=[{hooks=[{type="command",command="echo flag"}]}]'))
    assert [(h["displayOrder"], h["source"], h["command"][5:]) for h in found["hooks"]] == [
        (0, "user", "earlier event"),
        (1, "user", "user"),
        (2, "user", "toml"),
        (3, "project", "project"),
        (4, "sessionFlags", "flag"),
    ]
    assert len(found["warnings"]) == 1


@pytest.mark.parametrize(
    "text",
    [
        b"{oops",
        b"[]",
        b'{"hook": {}}',
        b'{"hooks": 1}',
        b'{"hooks": {"Stop": [{"hooks": [{"type": "x"}]}]}}',
        b"\xff\xfe",
    ],
)
def test_a_broken_file_is_named_and_the_others_still_load(rig, text):
    rig.configure(tables=TOML)
    (rig.home / "hooks.json").write_bytes(text)
    client = rig.start()
    client.thread()
    assert str(rig.home / "hooks.json") in client.expect("warning")["params"]["message"]
    assert [h["command"] for h in listed(client)] == ["echo toml"]


def test_a_file_saved_on_windows_reads_like_a_clean_one(rig, client):
    declare(rig.home, Stop=[hook("true")])
    clean, path = entry(client), rig.home / "hooks.json"
    path.write_bytes(
        b"\xef\xbb\xbf\r\n" + json.dumps(json.loads(path.read_text()), indent=1).encode().replace(b"\n", b"\r\n")
    )
    assert entry(client) == clean and len(clean["hooks"]) == 1


def test_skipped_handlers_keep_their_place_in_the_keys(rig, client):
    handlers = [{"type": "prompt"}, {"type": "command", "command": " "}, {"type": "command", "command": "true"}]
    declare(rig.home, PreToolUse=[hook("true", "("), {"hooks": handlers}], Novel=[hook("true")])
    found = entry(client)
    assert [h["key"] for h in found["hooks"]] == [f"{rig.home}/hooks.json:pre_tool_use:1:2"]
    assert len(found["warnings"]) == 4


def test_a_broken_table_is_a_config_error(rig):
    rig.configure(tables=TOML.replace('"command",', '"comand",'))
    client = rig.start()
    assert "comand" in refusal(client, "thread/start")[1] and "comand" in entry(client)["errors"][0]["message"]


def test_a_hook_can_be_disabled_alone_or_with_all_the_others(rig):
    client = install(rig, Stop=[hook("true")])
    state = {listed(client)[0]["key"]: {"enabled": False}}
    client.turn(client.thread(config={"features.hooks": False}), "hi")
    client.ask("config/value/write", keyPath="hooks.state", value=state, mergeStrategy="upsert")
    client.turn(client.thread(), "hi")
    assert runs(client) == [] and [(h["enabled"], h["trustStatus"]) for h in listed(client)] == [(False, "trusted")]


def test_trust_can_be_bypassed_but_not_quietly(rig, client):
    declare(rig.home, Stop=[hook("true")])
    client.turn(client.thread(config={"bypass_hook_trust": True}), "hi")
    assert len(runs(client)) == len(client.events("warning")) == len(client.events("configWarning")) == 1


def test_a_loaded_thread_keeps_the_hooks_that_it_began_with(rig):
    client = install(rig, Stop=[hook("echo old")])
    thread = client.thread()
    declare(rig.home, Stop=[hook("echo new")])
    assert [listed(client, **p)[0]["command"] for p in ({"threadId": thread}, {})] == ["echo old", "echo new"]
