"""A restriction in a request's `config` holds until a request lifts it by name."""

import json
import sys
import threading

import pytest

from tests.harness import tiny_mcp
from tests.harness.delegating import agent, first_child, play, spawn, wait
from tests.harness.hooking import hook
from tests.harness.rig import message, response, say
from tests.harness.setups import warnings
from tests.harness.steps import fork, function, hold, offered, refusal, restart, shell, talk
from tests.harness.tools import perform, with_env

pytestmark = pytest.mark.beyond
NO_SHELL = {"features.shell_tool": False}
GUARDED = {"hooks.PreToolUse": [hook("! grep -q forbidden || { echo no >&2; exit 2; }")], "bypass_hook_trust": True}


def tools(rig, client, thread):
    client.turn(thread, "go")
    return offered(rig.model.requests[-1])


def has_shell(rig, client, thread):
    return "exec_command" in tools(rig, client, thread)


def makes(rig, client, thread, name):
    perform(rig, client, thread, shell(f"touch {name}", login=False))
    return (rig.workspace / name).exists()


def test_a_fork_keeps_the_shell_switched_off(rig, client):
    thread, [first, _] = talk(client, "one", "two")
    client.ask("thread/resume", threadId=thread, config=NO_SHELL)
    assert not has_shell(rig, client, thread)
    assert not has_shell(rig, client, early := fork(client, thread, lastTurnId=first))
    client = restart(rig, client)
    assert not has_shell(rig, client, fork(client, early))
    assert has_shell(rig, client, fork(client, thread, config={"features": {"shell_tool": True}}))


def test_a_restart_keeps_a_variable_hidden(rig, monkeypatch):
    with_env(rig, monkeypatch, DEPLOY_HOST="made-up-7777777777", MASKED="made-up-7777777777")
    client = rig.start()
    thread = client.thread(config={"shell_environment_policy": {"exclude": ["DEPLOY_*"], "set": {"MASKED": ""}}})
    assert "made-up-7777777777" not in perform(rig, client, thread, shell("env"))
    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread, config={"model_verbosity": "low"})
    assert "made-up-7777777777" not in perform(rig, client, thread, shell("env"))
    client.ask("config/mcpServer/reload")
    assert "made-up-7777777777" not in perform(rig, client, thread, shell("env"))


def test_rejoining_with_the_same_model_keeps_the_shell_switched_off(rig, client):
    thread = client.thread(config=NO_SHELL)
    assert not has_shell(rig, client, thread)
    client.ask("thread/unsubscribe", threadId=thread)
    client.ask("thread/resume", threadId=thread, model="scripted")
    assert not has_shell(rig, client, thread)


def test_a_restriction_that_was_lifted_stays_lifted_and_widens_nothing(rig, client):
    thread, _ = talk(client, "hello", config=NO_SHELL | {"features.view_image": False})
    client.ask("thread/resume", threadId=thread, config={"features.shell_tool": True})
    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread)
    assert tools(rig, client, thread).keys() & {"exec_command", "view_image"} == {"exec_command"}
    client.close()
    client = rig.start("--disable", "shell_tool")
    client.ask("thread/resume", threadId=thread)
    assert not has_shell(rig, client, thread)


def test_limits_on_servers_and_spending_are_stored_and_no_secret_is(rig):
    args = json.dumps([tiny_mcp.__file__, str(rig.root / "mcp.log")])
    rig.configure(tables=f'[mcp_servers.tiny]\ncommand = "{sys.executable}"\nargs = {args}\nrequired = true')
    secret = "made-up-9999999999"
    config = {
        "mcp_servers.tiny": {"disabled_tools": ["change"], "env": {"TOKEN": secret}},
        "model_providers.scripted.http_headers.x-team": secret,
        "shell_environment_policy.set.TOKEN": secret,
        "permissions.mine.network.proxy_url": f"http://me:{secret}@127.0.0.1",
        "hooks.Stop": [hook(f"true {secret}")],
        "max_turn_requests": 1,
    }
    thread, _ = talk(client := rig.start(), "hello", config=config)
    client = restart(rig, client)
    assert not [path for path in rig.home.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
    client.ask("thread/resume", threadId=thread)
    rig.model.will(shell("true"))
    assert client.turn(thread, "go")["error"]["codexErrorInfo"] == "sessionBudgetExceeded"
    listed = json.dumps(rig.model.requests[-1]["tools"])
    assert "The echo tool" in listed and "The change tool" not in listed


def test_a_guard_from_a_request_follows_a_fork_and_after_a_restart_must_be_sent_again(rig, client):
    thread, _ = talk(client, "hello", config=GUARDED)
    copy = fork(client, thread)
    assert makes(rig, client, copy, "one") and not makes(rig, client, copy, "forbidden")
    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread)
    assert not makes(rig, client, thread, "forbidden") and "hooks.PreToolUse" in warnings(client)
    client.ask("thread/resume", threadId=thread, config=GUARDED)
    assert makes(rig, client, thread, "two") and not makes(rig, client, thread, "forbidden")
    client.ask("thread/resume", threadId=copy, config={"hooks.PreToolUse": []})
    assert makes(rig, client, copy, "forbidden")


def test_a_turn_that_the_reference_runs_lifts_nothing(rig, client, reference):
    thread, _ = talk(client, "hello", config=NO_SHELL)
    client.close()
    theirs = rig.start(binary=reference)
    theirs.ask("thread/resume", threadId=thread)
    theirs.turn(thread, "again", effort="high")
    client = restart(rig, theirs)
    client.ask("thread/resume", threadId=thread)
    assert not has_shell(rig, client, thread)


def test_a_refused_restriction_is_not_kept(rig, client):
    thread, _ = talk(client, "hello")
    refusal(client, "thread/resume", threadId=thread, config=NO_SHELL | {"max_turn_requests": "few"})
    assert has_shell(rig, client, thread)


def test_a_parent_that_lost_its_shell_cannot_use_its_childs(rig, client):
    def send(request):
        return agent("send_input", target=first_child(request), message="work")

    play(rig, delegate=[spawn("count"), wait], again=[send, wait], work=[shell("touch made")])
    parent, _ = talk(client, "delegate")
    client.ask("thread/resume", threadId=parent, config=NO_SHELL)
    client.turn(parent, "again")
    assert any('"work"' in rig.model.saw(index) for index in range(len(rig.model.requests)))
    assert not (rig.workspace / "made").exists()


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("thread/resume", {"config": NO_SHELL}),
        ("thread/resume", {"config": {"sandbox_mode": "read-only"}}),
        ("thread/resume", {"config": GUARDED}),
        ("thread/settings/update", {"sandboxPolicy": {"type": "readOnly"}}),
    ],
    ids=["tool", "sandbox", "guard", "settings"],
)
def test_a_restriction_reaches_a_child_in_the_middle_of_its_turn(rig, client, method, params):
    gate = threading.Event()
    slow = response(*message("Well,", gate), function("exec_command", {"cmd": "touch forbidden"}))
    play(rig, delegate=[spawn("work"), wait], work=[slow, say("done")])
    turn = client.begin(parent := client.thread(), "delegate")
    client.expect("item/agentMessage/delta")
    client.ask(method, threadId=parent, **params)
    gate.set()
    assert client.finish(turn["id"])["status"] == "completed"
    assert not (rig.workspace / "forbidden").exists()


@pytest.mark.parametrize("config", [{"agents.enabled": False}, {"features.multi_agent": False}])
def test_a_restriction_binds_the_turn_that_is_running(rig, client, config):
    turn, gate = hold(rig, client, thread := client.thread())
    client.ask("thread/resume", threadId=thread, config=config)
    assert client.begin(thread, "and this")["id"] == turn
    gate.set()
    client.finish(turn)
    first, last = (json.dumps(rig.model.requests[index]["tools"]) for index in (0, -1))
    assert "spawn_agent" in first and "spawn_agent" not in last
