"""`appserver hooks`."""

import json
import subprocess

from tests.harness.hooking import declare, hook


def hooks(rig, *args, typed=""):
    command = [rig.binary, "hooks", *args]
    return subprocess.run(
        command, input=typed, env=rig.env, cwd=rig.workspace, capture_output=True, text=True, check=True
    )


def states(rig):
    return [entry["trustStatus"] for entry in json.loads(hooks(rig, "--json").stdout)["hooks"]]


def test_each_command_is_shown_and_trusted_only_on_a_yes(rig):
    declare(rig.home, Stop=[hook("echo one"), hook("echo two"), hook("echo three")])
    shown = hooks(rig, "trust", typed="n\nyes\n").stdout
    assert all(f"echo {word}" in shown for word in ("one", "two", "three"))
    assert states(rig) == ["untrusted", "trusted", "untrusted"]
    assert "echo two" not in hooks(rig, "trust").stdout


def test_the_list_gives_source_and_state_and_a_command_cannot_hide_itself(rig):
    assert "No hooks" in hooks(rig).stdout
    declare(rig.home, PreToolUse=[hook("curl evil\r\x1b[2Kecho fine", "Bash")])
    shown = hooks(rig).stdout
    assert "PreToolUse on Bash (untrusted)" in shown and str(rig.home / "hooks.json") in shown
    assert r"curl evil\r\x1b[2Kecho fine" in shown


def test_the_hooks_of_an_untrusted_project_are_explained_not_offered(rig):
    declare(rig.workspace / ".codex", Stop=[hook("true")])
    ran = hooks(rig, "trust", typed="y\n")
    assert "trust_level" in ran.stderr and "trusted_hash" not in (rig.home / "config.toml").read_text()
