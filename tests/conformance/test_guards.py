"""A guard hook that fails, or cannot be read, lets nothing through."""

import json

import pytest

from tests.harness.hooking import declare, hook, install, listed, runs
from tests.harness.setups import warnings
from tests.harness.steps import shell, told

pytestmark = pytest.mark.beyond


def runs_a_command(rig, client, thread):
    (rig.workspace / "ran").unlink(missing_ok=True)
    rig.model.will(shell("touch ran", login=False))
    client.turn(thread, "go")
    return (rig.workspace / "ran").exists()


@pytest.mark.parametrize("command", ["exit 1", "sleep 5", "echo '{broken'"], ids=["crash", "time-out", "bad-json"])
def test_a_broken_guard_that_must_block_stops_the_command(rig, command):
    client = install(rig, PreToolUse=[hook(command, onFailure="block", timeout=1)])
    assert not runs_a_command(rig, client, client.thread())
    [run] = runs(client)
    assert (run["status"], [entry["kind"] for entry in run["entries"]]) == ("blocked", ["error", "feedback"])


@pytest.mark.parametrize("event", ["UserPromptSubmit", "SessionStart"])
def test_a_broken_guard_that_must_block_keeps_the_prompt_from_the_model(rig, event):
    client = install(rig, **{event: [hook("exit 1", onFailure="block")]})
    client.turn(client.thread(), "go")
    assert len(rig.model.requests) == 0


def test_a_broken_guard_that_must_block_withholds_a_tools_output(rig):
    client = install(rig, PostToolUse=[hook("cat >&2; exit 1", onFailure="block")])
    rig.model.will(shell("echo $((111 * 111))", login=False))
    client.turn(client.thread(), "go")
    assert "12321" not in rig.model.saw() and "PostToolUse hook failed" in told(rig)


def test_a_guard_that_was_trusted_in_the_newer_reference_still_runs(rig):
    declare(rig.home, PreToolUse=[hook("echo no >&2; exit 2", onFailure="block")])
    key = json.dumps(f"{rig.home}/hooks.json:pre_tool_use:0:0")
    digest = "sha256:c542867719f19c0f10bd1f449885b5ab2a7562e1e73b914e3baf462375216f07"
    rig.configure(tables=f'[hooks.state.{key}]\ntrusted_hash = "{digest}"')
    client = rig.start()
    assert not runs_a_command(rig, client, client.thread())


def test_a_hook_that_cannot_block_may_not_promise_to(rig, client):
    blocking = {"onFailure": "block"}
    declare(rig.home, PreToolUse=[hook("true", **blocking, **{"async": True})], SessionEnd=[hook("true", **blocking)])
    assert listed(client) == []


@pytest.mark.parametrize(
    "slip", [("}]}}", "}],}}"), ("PreToolUse", "PreTooluse"), ("Bash", "(Bash"), ('"continue"', '"blok"')], ids=str
)
def test_a_trusted_guard_is_not_dropped_for_a_stray_comma(rig, slip):
    client = install(rig, PreToolUse=[hook("true", "Bash", onFailure="continue")])
    whole = (file := rig.home / "hooks.json").read_text()
    file.write_text(whole.replace(*slip))
    assert not runs_a_command(rig, client, thread := client.thread())
    assert "No tool can run" in warnings(client) and str(file) in told(rig)
    file.write_text(whole)
    assert runs_a_command(rig, client, thread)


def test_a_broken_file_keeps_prompts_out_if_it_had_a_guard_for_them(rig):
    client = install(rig, UserPromptSubmit=[hook("true")])
    (rig.home / "hooks.json").write_text("{")
    client.turn(client.thread(), "go")
    assert not rig.model.requests and "No prompt is let in" in warnings(client)


def test_a_broken_file_that_had_no_trusted_guard_stops_nothing(rig):
    client = install(rig, Stop=[hook("true")])
    (rig.home / "hooks.json").write_text("{")
    assert runs_a_command(rig, client, client.thread())


def test_a_guard_that_has_changed_is_warned_of(rig):
    client = install(rig, PreToolUse=[hook("true")])
    declare(rig.home, PreToolUse=[hook("exit 2")])
    client.turn(client.thread(), "go")
    assert "has changed since it was trusted" in warnings(client)
