"""`appserver doctor`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.steps import install, talk
from tests.rollout.story import command, path_of, thaw


def troubles(rig, *words):
    """The exit status, and the findings that are not `ok`. Each must have a remedy."""
    ran = command(rig, "doctor", "--json", *words)
    found = [finding for finding in json.loads(ran.stdout) if finding["level"] != "ok"]
    assert all(finding["remedy"] for finding in found)
    return ran.returncode, [(finding["level"], finding["subject"], finding["message"]) for finding in found]


def test_a_sound_home_passes_whoever_wrote_it(rig, client):
    talk(client, "hello")
    for name in ("paginated", "legacy", "release-0.133.0"):
        install(rig, name)
    assert troubles(rig) == (0, [])
    assert "ok      threads      9 of 9 stored threads read whole\n" in command(rig, "doctor").stdout


@pytest.mark.parametrize(
    ("level", "said"), [(None, "is not trusted"), ("trusted", "is trusted"), ("untrusted", "is marked")]
)
def test_it_says_whether_the_project_is_trusted(rig, level, said):
    rig.configure(tables=f'[projects."{rig.workspace}"]\ntrust_level = "{level}"' if level else "")
    ran = subprocess.run([rig.binary, "doctor"], env=rig.env, cwd=rig.workspace, capture_output=True, text=True)
    assert f"{rig.workspace} {said}" in ran.stdout


def test_it_changes_nothing(rig):
    def snapshot():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in rig.root.rglob("*")}

    long = rig.home / thaw(rig)["paginated"]["thread"]["path"]
    long.write_text(long.read_text() + " " * (3 << 20) + "\n")  # Any other reader would leave a checkpoint.
    before = snapshot()
    assert troubles(rig)[0] == 1
    rig.home = rig.root / "absent"
    troubles(rig)
    assert snapshot() == before


def test_damage_is_a_fault_that_names_its_file_and_lines(rig, client):
    path = path_of(client, talk(client, "hello")[0])
    client.close()
    lines = path.read_text().splitlines(keepends=True)
    number = next(number for number, line in enumerate(lines, 1) if "AgentMessage" in line)
    lines[0], lines[number - 1] = "{torn\n", lines[number - 1].replace('"text":"ok"', '"text":7')
    path.write_text("".join(lines))
    assert troubles(rig) == (1, [("fault", "threads", f"{path} is damaged at lines 1, {number}")])


def test_a_missing_base_and_a_broken_archive_are_faults_and_leftovers_are_warnings(rig):
    threads = install(rig, "paginated")
    base = next(rig.home.rglob(f"*{threads['main']['id']}.jsonl"))
    base.with_name(".0123456789ab.tmp").touch()
    assert [finding[0] for finding in troubles(rig)[1]] == ["warning"] and troubles(rig)[0] == 0
    base.rename(base.with_name(base.name.replace(threads["main"]["id"][-4:], "0000") + ".zst"))
    status, found = troubles(rig)
    messages = " ".join(message for level, _, message in found if level == "fault")
    assert status == 1 and f"rollout {threads['main']['id']}, which is missing" in messages and ".zst: " in messages


@pytest.mark.parametrize(
    ("override", "subject", "words"),
    [
        ("model_provider=nobody", "config", "`nobody` not found"),
        ("model_providers.scripted.env_key=UNSET_KEY", "credentials", "no usable key"),
        ('mcp_servers.gone={command="no-such-program",required=true}', "mcp", "`gone` failed"),
    ],
)
def test_what_would_stop_a_turn_is_a_fault(rig, override, subject, words):
    status, [(level, about, message)] = troubles(rig, "-c", override)
    assert (status, level, about) == (1, "fault", subject) and words in message


def test_each_mcp_server_is_started(rig):
    tiny = json.dumps([str(Path(__file__).parent.parent / "harness" / "tiny_mcp.py"), str(rig.root / "mcp.log")])
    rig.configure(
        tables=f'[mcp_servers.good]\ncommand = "{sys.executable}"\nargs = {tiny}\n[mcp_servers.bad]\ncommand = "false"'
    )
    ran = command(rig, "doctor")
    assert ran.returncode == 0 and "ok      mcp          the server `good` started" in ran.stdout
    assert "warning mcp          MCP server `bad` failed" in ran.stdout


def test_a_broken_config_is_named_by_line_and_cannot_drive_the_terminal(rig):
    (rig.home / "config.toml").write_text('model = "m"\nmodel_provider = \n')
    status, [(_, _, message)] = troubles(rig)
    assert status == 1 and "config.toml" in message and ("line 2" in message or ":2" in message)
    rig.configure(top='"key\\u001b[2J" = 1')
    printed = command(rig, "doctor").stdout
    assert "key\\x1b[2J" in printed and "\x1b" not in printed


def test_a_missing_sandbox_is_a_fault_only_if_commands_are_to_be_sandboxed(rig, monkeypatch):
    monkeypatch.setattr(type(rig), "env", rig.env | {"PATH": str(rig.workspace)})
    for mode, status, level in (("danger-full-access", 0, "warning"), ("workspace-write", 1, "fault")):
        found = troubles(rig, "-c", f"sandbox_mode={mode}")
        assert (found[0], [finding[:2] for finding in found[1]]) == (status, [(level, "sandbox")])
